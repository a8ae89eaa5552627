//! A peer that has gone fails those who need it, by name, and nobody else. A slow peer fails nobody.

use std::time::Instant;

use rustix::process::{Signal, getpid, kill_process};

use crate::client::nccl::*;
use crate::client::{Buffer, Rank, gpu};
use crate::model::{Call, Kind, Placement};
use crate::rig::{Barrier, Job, PROMPTLY, Slot, assert_within, die, pause, platform};

tests! {
    Everywhere: a_killed_peer_fails_every_waiting_rank, a_peer_killed_in_mid_call, a_peer_that_leaves_early,
        ranks_that_wait_on_a_survivor_name_the_first_failure, a_departure_is_no_fault_until_the_peer_is_needed,
        a_stopped_peer_is_not_a_failure;
    Host: what_a_killed_peer_delivered_outlives_it;
    Gpu: a_failure_holds_the_stream;
}

/// Sees `status` blame `culprit`, promptly after it went, and then aborts.
#[track_caller]
fn expect_loss(rank: &Rank, status: Status, culprit: usize, gone: &Slot<Instant>) {
    status.fails_on(rank.comm(), REMOTE_ERROR, &["EI0013", &format!("culprit: rank {culprit}")]);
    assert_within(PROMPTLY, gone.get().expect("the error came before its cause"));
    assert_eq!(rank.comm().async_error(), REMOTE_ERROR);
    rank.abort();
}

/// Has `culprit` go by `leave` once the other ranks are waiting in the call that `call` gives each.
fn lose(job: Job, culprit: usize, call: impl Fn(usize) -> Call + Sync, leave: impl Fn(&Rank) + Sync) {
    let (ready, gone) = (Barrier::new(job.ranks()), Slot::new());
    job.each(|rank| {
        Call::sum(1).run(rank);
        let staged = call(rank.index).stage(rank);
        ready.wait();
        if rank.index == culprit {
            pause(100);
            gone.set(Instant::now());
            return leave(rank);
        }
        expect_loss(rank, staged.complete(), culprit, &gone);
    });
}

fn a_killed_peer_fails_every_waiting_rank() {
    // Rank 0 also made the id, so it is where the ranks met.
    for (victim, count) in [(2, 1), (0, 20_000), (1, 2_000_000)] {
        lose(Job::processes(4).victim(victim), victim, |_| Call::sum(count), |_| die());
    }
}

fn a_peer_killed_in_mid_call() {
    let direct = Call { placement: Placement::Library(u64::MAX), ..Call::sum(2_000_000) };
    for call in [Call::sum(3), Call::new(Kind::AlltoAll, 300_000), direct] {
        let gone = Slot::new();
        Job::processes(3).victim(1).each(|rank| {
            let staged = call.stage(rank);
            staged.complete().succeeds();
            std::thread::scope(|scope| {
                if rank.index == 1 {
                    scope.spawn(|| {
                        pause(50);
                        gone.set(Instant::now());
                        die()
                    });
                }
                let status = loop {
                    match staged.complete() {
                        SUCCESS => staged.check(),
                        failure => break failure,
                    }
                };
                expect_loss(rank, status, 1, &gone);
            });
        });
    }
}

fn a_peer_that_leaves_early() {
    let ways: [fn(&Rank); 3] = [Rank::tear_down, Rank::abort, |_| std::process::exit(0)];
    for leave in ways {
        lose(Job::processes(3), 1, |_| Call::sum(1000), leave);
    }
    lose(Job::threads(3), 1, |_| Call::sum(1000), Rank::tear_down);
}

/// Rank 0 sends to the rank that goes, and rank 2 receives from it. Rank 3 waits only for rank 2.
fn ranks_that_wait_on_a_survivor_name_the_first_failure() {
    let call = |rank: usize| {
        let (root, peer) = if rank == 0 { (0, 1) } else { (rank - 1, rank) };
        Call { root, peer, ..Call::new(Kind::Message, 8_000_000) }
    };
    lose(Job::processes(4), 1, call, |_| std::process::exit(0));
}

/// Rank 0 sends and goes before its peers have made any call.
fn outlive(job: Job, leave: impl Fn(&Rank) + Sync) {
    let (gone, done) = (Slot::new(), Barrier::new(2));
    job.each(|rank| {
        if rank.index != 0 {
            gone.wait();
            pause(300);
            assert_eq!(rank.comm().async_error(), SUCCESS);
        }
        Call::new(Kind::Broadcast, 10).run(rank);
        Call::new(Kind::Message, 10).run(rank);
        if rank.index == 0 {
            gone.set(());
            return leave(rank);
        }
        Call { root: 1, peer: 2, ..Call::new(Kind::Message, 500_000) }.run(rank);
        assert_eq!(rank.comm().async_error(), SUCCESS);
        let needing = Call::sum(10).stage(rank);
        done.wait();
        needing.complete().fails_on(rank.comm(), REMOTE_ERROR, &["culprit: rank 0"]);
        rank.abort();
    });
}

fn a_departure_is_no_fault_until_the_peer_is_needed() {
    outlive(Job::processes(3), Rank::tear_down);
    outlive(Job::processes(3), |_| std::process::exit(0));
}

fn what_a_killed_peer_delivered_outlives_it() {
    outlive(Job::processes(3).victim(0), |_| die());
}

fn a_stopped_peer_is_not_a_failure() {
    let (ready, stopped) = (Barrier::new(3), Slot::new());
    Job::processes(3).each(|rank| {
        let staged = Call::sum(platform().by_cost(500_000, 50_000, 500_000)).stage(rank);
        ready.wait();
        std::thread::scope(|scope| {
            if rank.index == 0 {
                stopped.set(getpid());
                kill_process(getpid(), Signal::STOP).unwrap();
            } else if rank.index == 1 {
                scope.spawn(|| {
                    let pid = stopped.wait();
                    pause(2500);
                    kill_process(pid, Signal::CONT).unwrap();
                });
            }
            staged.complete().succeeds();
        });
        staged.check();
    });
}

/// The client never asks for errors. The work that it queued behind the call must not run.
fn a_failure_holds_the_stream() {
    for peer_dies in [true, false] {
        let ready = Barrier::new(2);
        let job = if peer_dies { Job::processes(2).victim(1) } else { Job::processes(2) };
        let printed = job.each(|rank| {
            let (marker, other_stream) = (Buffer::holding(rank, &[0]), gpu::new_stream());
            let staged = Call::sum(100_000 + rank.index).stage(rank);
            ready.wait();
            if rank.index == 1 {
                pause(100);
                if peer_dies {
                    die();
                }
            }
            staged.issue().succeeds();
            gpu::fill(marker.address, 1, 1, rank.stream());
            pause(1500);
            assert!(!rank.is_idle());
            assert_eq!(gpu::read(marker.address, 1, other_stream), [0]);
            assert_eq!(rank.comm().async_error(), if peer_dies { REMOTE_ERROR } else { INVALID_USAGE });
            rank.abort();
            assert_eq!(marker.read(), [1]);
        });
        assert!(printed.contains(if peer_dies { "EI0013" } else { "EI0005" }), "{printed:?}");
    }
}
