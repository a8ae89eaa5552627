//! Sends and receives, and groups of every size and make-up.

use std::slice;

use crate::client::nccl::*;
use crate::model::{Batch, Call, Kind, Mix, Staged};
use crate::rig::{Job, platform};

tests! {
    Everywhere: messages, large_groups, groups_nest, order_in_a_group_is_free_between_peers,
        communicators_and_streams_mix, a_refused_call_does_not_leave_the_group_open;
}

fn messages() {
    let mix = Mix { kinds: &[Kind::Message, Kind::Shift], calls: 12, ..Mix::everything().fewer(4) };
    mix.check(&Job::processes(2));
    mix.check(&Job::shaped(2, 1, 2));
}

fn large_groups() {
    let kinds = [Kind::Shift, Kind::Message, Kind::AllReduce, Kind::Shift, Kind::Broadcast, Kind::AlltoAllv];
    for job in [Job::processes(2), Job::init_all(3)] {
        job.drive(|ranks| {
            for length in [1, 10, 100, 1000] {
                let call = |at: usize| Call {
                    root: at / 7,
                    peer: at / 5,
                    ..Call::new(kinds[at % 6], at * at % 1500)
                };
                Batch { calls: (0..length).map(call).collect(), grouped: true }.run(ranks);
            }
            let to_one_peer = (0..1000).map(|count| Call::new(Kind::Message, count));
            Batch { calls: to_one_peer.collect(), grouped: true }.run(ranks);
        });
    }
}

/// Only the outermost end may start the work: the first rank's call cannot complete without the second's.
fn groups_nest() {
    Job::init_all(2).drive(|ranks| {
        group(|| ()).succeeds();
        let parts: Vec<_> = ranks.iter().map(|rank| Call::sum(100_000).stage(rank)).collect();
        let nested = |part: &Staged| group(|| group(|| part.issue().succeeds()).succeeds()).succeeds();
        group(|| parts.iter().for_each(nested)).succeeds();
        ranks.iter().for_each(|rank| rank.finish().succeeds());
        parts.iter().for_each(Staged::check);
    });
}

/// Every rank lists all its sends first, or all its receives, and starts at a different peer. The messages
/// are larger than any link's buffer, so a group that ran in its listed order would never end.
fn order_in_a_group_is_free_between_peers() {
    Job::processes(3).each(|rank| {
        for sends_first in [true, false] {
            let message = |root, peer| Call { root, peer, ..Call::new(Kind::Message, 1_500_000) }.stage(rank);
            let peers = (1..rank.count).map(|step| (rank.index + step) % rank.count);
            let sends = peers.clone().map(|peer| message(rank.index, peer));
            let mut parts: Vec<_> = sends.chain(peers.map(|peer| message(peer, rank.index))).collect();
            if !sends_first {
                parts.reverse();
            }
            group(|| parts.iter().for_each(|part| part.issue().succeeds())).succeeds();
            rank.finish().succeeds();
            parts.iter().for_each(Staged::check);
        }
    });
}

fn communicators_and_streams_mix() {
    let mix = Mix { calls: 8, sizes: 0.0..21.0, ..Mix::everything().fewer(4) };
    mix.check(&Job::processes(2).communicators(3).streams(platform().is_gpu().into()));
    mix.check(&Job::processes(3).communicators(2).streams(3));
    mix.check(&Job::init_all(2).communicators(2).streams(3));
}

/// As in NCCL, the group's end repeats the error, and none of the group's calls is made.
fn a_refused_call_does_not_leave_the_group_open() {
    Job::processes(2).each(|rank| {
        let dropped = Call::sum(10 + rank.index).stage(rank);
        let end = group(|| {
            dropped.issue().succeeds();
            ncclSend(0, 0, FLOAT, 2, rank.comm(), rank.stream()).fails(INVALID_ARGUMENT, &["peer"]);
        });
        end.fails(INVALID_ARGUMENT, &["peer"]);
        ncclGroupEnd().fails(INVALID_USAGE, &["group"]);
        Batch::of(Call::sum(10)).run(slice::from_ref(rank));
    });
}
