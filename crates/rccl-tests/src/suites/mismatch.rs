//! Calls that do not match are an error on every rank, promptly, and never a hang or a wrong result.

use std::time::Instant;

use crate::client::nccl::*;
use crate::client::{Buffer, Rank};
use crate::model::{Call, DataType, Kind, Operator, Placement};
use crate::rig::{Barrier, Job, PROMPTLY, assert_within, platform};

tests! {
    Everywhere: count, counts_on_different_tiers, data_type, operator, kind, root, roots_that_only_send,
        ranks_that_all_wait_for_another_root, send_and_receive, all_to_all_v, a_skipped_call;
}

/// Counts of floats for the tiers from smallest to largest. Each job is slow to start on a real GPU.
fn sizes() -> &'static [usize] {
    platform().by_cost(&[4, 3000, 60_000, 1_200_000], &[4, 3000, 300_000], &[3000])
}

/// Has the last of `ranks` make the call `odd` while the others make `usual`. Every rank's error must hold
/// `words` and name the odd rank.
fn diverge(ranks: usize, usual: Call, odd: Call, words: &[&str]) {
    let ready = Barrier::new(ranks);
    Job::processes(ranks).each(|rank| {
        Call::sum(1).run(rank);
        let call = if rank.index == ranks - 1 { odd } else { usual };
        expect_mismatch(rank, call, &ready, words);
    });
}

fn expect_mismatch(rank: &Rank, call: Call, ready: &Barrier, words: &[&str]) {
    let (staged, next) = (call.stage(rank), Call::sum(5).stage(rank));
    ready.wait();
    let start = Instant::now();
    let mut status = staged.complete();
    if status == SUCCESS {
        // A rank that needs nothing from the odd one may learn at its next call. What it got must be right.
        let needs_all =
            !matches!(call.kind, Kind::Broadcast | Kind::Scatter | Kind::Message | Kind::AlltoAllv);
        let only_sends = matches!(call.kind, Kind::Reduce | Kind::Gather) && rank.index != call.root;
        assert!(only_sends || !needs_all, "rank {} saw nothing wrong with {call:?}", rank.index);
        staged.check();
        status = next.complete();
    }
    status.fails_on(
        rank.comm(),
        INVALID_USAGE,
        &[words, &["EI0005", &format!("rank {}", rank.count - 1)]].concat(),
    );
    assert_within(PROMPTLY, start);

    assert_eq!(rank.comm().async_error(), INVALID_USAGE);
    next.issue().fails_on(rank.comm(), INVALID_USAGE, words);
    ready.wait();
    rank.abort();
}

fn count() {
    diverge(2, Call::sum(0), Call::sum(1), &["count", "0", "1"]);
    for &count in sizes() {
        let (usual, odd) = (count.to_string(), (count + 1).to_string());
        diverge(3, Call::sum(count), Call::sum(count + 1), &["count", &usual, &odd]);
    }
    let direct = |count| Call { placement: Placement::Library(u64::MAX), ..Call::sum(count) };
    diverge(2, direct(1_200_000), direct(1_300_000), &["count", "1200000", "1300000"]);
    let kinds = [
        Kind::Reduce,
        Kind::ReduceScatter,
        Kind::Broadcast,
        Kind::AllGather,
        Kind::Gather,
        Kind::Scatter,
        Kind::AlltoAll,
    ];
    for &kind in &kinds[..platform().by_cost(7, 7, 1)] {
        diverge(2, Call::new(kind, 256_000), Call::new(kind, 512_000), &["count", "256000", "512000"]);
    }
}

fn counts_on_different_tiers() {
    for &usual in sizes() {
        for odd in [5, 3001, 1_200_001] {
            diverge(2, Call::sum(usual), Call::sum(odd), &["count", &usual.to_string(), &odd.to_string()]);
        }
    }
}

fn data_type() {
    for &count in sizes() {
        let odd = Call { data_type: DataType::Int32, ..Call::sum(count) };
        diverge(3, Call::sum(count), odd, &["type", "ncclFloat32", "ncclInt32"]);
    }
}

fn operator() {
    for &count in sizes() {
        let odd = Call { operator: Operator::Max, ..Call::sum(count) };
        diverge(3, Call::sum(count), odd, &["operator", "ncclSum", "ncclMax"]);
    }
}

fn kind() {
    for &count in sizes() {
        diverge(3, Call::sum(count), Call::new(Kind::AllGather, count), &["AllReduce", "AllGather"]);
        diverge(
            2,
            Call::new(Kind::AlltoAll, count),
            Call::new(Kind::AllGather, count),
            &["AlltoAll", "AllGather"],
        );
    }
}

fn with_roots(ranks: usize, kind: Kind, usual: usize, odd: usize) {
    for &count in sizes() {
        let call = |root| Call { root, ..Call::new(kind, count) };
        diverge(ranks, call(usual), call(odd), &["root"]);
    }
}

fn root() {
    with_roots(3, Kind::Broadcast, 0, 1);
    with_roots(3, Kind::Reduce, 0, 1);
}

/// Neither rank receives anything, so no signature is ever compared on arrival.
fn roots_that_only_send() {
    with_roots(2, Kind::Broadcast, 0, 1);
    with_roots(2, Kind::Gather, 1, 0);
}

/// Neither rank sends anything.
fn ranks_that_all_wait_for_another_root() {
    with_roots(2, Kind::Broadcast, 1, 0);
    with_roots(2, Kind::Reduce, 0, 1);
}

fn send_and_receive() {
    let message = |count| Call::new(Kind::Message, count);
    let pairs =
        [(8, 9), (1_000_000, 7), (9, 8), (0, 3), (7, 1_000_000), (256_000, 512_000), (512_000, 256_000)];
    for &(sent, received) in &pairs[..platform().by_cost(7, 7, 2)] {
        diverge(2, message(sent), message(received), &[&sent.to_string(), &received.to_string()]);
    }
    diverge(2, message(8), Call { data_type: DataType::Int32, ..message(8) }, &["ncclFloat32", "ncclInt32"]);
}

fn all_to_all_v() {
    let ready = Barrier::new(2);
    Job::processes(2).each(|rank| {
        let buffer = Buffer::holding(rank, &[0; 1024]);
        let (from, to, offsets) = (buffer.address, buffer.address + 512, [0, 64]);
        let (sent, received) = ([17, 17], if rank.index == 0 { [17, 17] } else { [23, 17] });
        let (comm, stream, next) = (rank.comm(), rank.stream(), Call::sum(1).stage(rank));
        ready.wait();
        let start = Instant::now();
        let offsets = offsets.as_ptr();
        let status =
            ncclAlltoAllv(from, sent.as_ptr(), offsets, to, received.as_ptr(), offsets, FLOAT, comm, stream);
        let status = status.and_then(|| rank.finish());
        assert!(rank.index == 0 || status != SUCCESS);
        status.and_then(|| next.complete()).fails_on(comm, INVALID_USAGE, &["17", "23"]);
        assert_within(PROMPTLY, start);
        ready.wait();
        rank.abort();
    });
}

/// One rank misses a call that moves no data, and goes on to the next.
fn a_skipped_call() {
    diverge(4, Call::new(Kind::AllGather, 0), Call::sum(5), &["AllGather", "AllReduce"]);
}
