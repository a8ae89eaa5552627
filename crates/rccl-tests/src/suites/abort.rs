//! Abort and Destroy return in bounded time, whatever the rank waits for and whatever became of its peers.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::process::{Signal, getpid, kill_process};

use crate::client::Rank;
use crate::client::nccl::*;
use crate::model::{Call, Kind, Placement};
use crate::rig::{Barrier, Job, PROMPTLY, Processes, Slot, assert_within, pause, platform};

tests! {
    Everywhere: abort_from_another_thread, abort_with_a_stopped_peer, abort_of_ranks_that_share_a_thread,
        destroy_waits_for_queued_work, destroy_is_bounded, finalize_waits_for_queued_work;
    Host: abort_from_a_signal_handler;
    Gpu: destroy_reports_the_fault_that_it_releases;
}

/// Makes `call` again and again, while another thread aborts after `delay`.
fn abort_during(rank: &Rank, call: Call, delay: Duration) {
    let (staged, comm) = (call.stage(rank), rank.comm());
    let start = std::thread::scope(|scope| {
        let aborter = scope.spawn(move || {
            std::thread::sleep(delay);
            let start = Instant::now();
            ncclCommAbort(comm).succeeds();
            start
        });
        while staged.issue().and_then(|| rank.synchronize()) == SUCCESS {
            // A GPU's stream cannot say that its work was aborted.
            if !platform().is_gpu() {
                staged.check();
            }
        }
        aborter.join().unwrap()
    });
    let _aborted = (rank.release(), rank.synchronize());
    assert_within(PROMPTLY, start);
}

/// The aborts land at ever different points of calls on every tier, and of the peer's own abort.
fn abort_from_another_thread() {
    let ids: Vec<_> = (0..platform().by_cost(200, 30, 15)).map(|_| Slot::new()).collect();
    Processes::new(2).run(|index| {
        let mut rank = Rank::unconnected(index, 2);
        for (round, id) in ids.iter().enumerate() {
            rank.join(share_id(id, index == round % 2)).succeeds();
            let call = Call::new([Kind::AllReduce, Kind::Shift][round % 2], [1, 3000, 400_000][round % 3]);
            abort_during(&rank, call, Duration::from_micros(((round * 37 + index * 11) % 50 * 100) as u64));
        }
    });
}

/// Runs `body` on rank 1 while rank 0 is stopped, and then kills that.
fn beside_a_stopped_peer(job: Job, body: impl Fn(&Rank) + Sync) {
    let (ready, stopped) = (Barrier::new(2), Slot::new());
    job.victim(0).each(|rank| {
        ready.wait();
        if rank.index == 0 {
            stopped.set(getpid());
            kill_process(getpid(), Signal::STOP).unwrap();
            unreachable!("nobody continues it");
        }
        let peer = stopped.wait();
        pause(50);
        body(rank);
        kill_process(peer, Signal::KILL).unwrap();
    });
}

fn abort_with_a_stopped_peer() {
    let direct = Call { placement: Placement::Library(u64::MAX), ..Call::sum(1_200_000) };
    for call in [Call::sum(1), direct, Call::new(Kind::Shift, 1_000_000)] {
        beside_a_stopped_peer(Job::processes(2), |rank| abort_during(rank, call, Duration::from_millis(150)));
    }
}

/// Both ranks wait for a message that neither sends, and are aborted one after the other.
fn abort_of_ranks_that_share_a_thread() {
    Job::init_all(2).streams(1).drive(|ranks| {
        let receive = |peer| Call { root: 1 - peer, peer, ..Call::new(Kind::Message, 10) };
        let parts: Vec<_> = ranks.iter().map(|rank| receive(rank.index).stage(rank)).collect();
        group(|| parts.iter().for_each(|part| part.issue().succeeds())).succeeds();
        pause(20);
        let start = Instant::now();
        ranks.iter().for_each(|rank| ncclCommAbort(rank.release()).succeeds());
        ranks.iter().for_each(|rank| _ = rank.synchronize());
        assert_within(PROMPTLY, start);
    });
}

fn with_a_late_peer(end: impl Fn(&Rank) + Sync) {
    Job::processes(2).streams(1).each(|rank| {
        let staged = Call::sum(300_000).stage(rank);
        pause(200 * rank.index as u64);
        staged.issue().succeeds();
        end(rank);
        staged.check();
    });
}

fn destroy_waits_for_queued_work() {
    with_a_late_peer(Rank::tear_down);
}

fn finalize_waits_for_queued_work() {
    with_a_late_peer(|rank| {
        ncclCommFinalize(rank.comm()).succeeds();
        assert_eq!(rank.comm().async_error(), SUCCESS);
        assert_eq!(answer(|count| ncclCommCount(rank.comm(), count)), 2);
        Call::sum(1).stage(rank).issue().fails(INVALID_USAGE, &["inalize"]);
    });
}

fn destroy_is_bounded() {
    beside_a_stopped_peer(Job::processes(2), |rank| {
        let start = Instant::now();
        rank.tear_down();
        assert_within(PROMPTLY, start);
    });
    beside_a_stopped_peer(Job::processes(2).streams(1).variable("RCCL_DESTROY_TIMEOUT", 1), |rank| {
        let staged = Call::sum(1000).stage(rank);
        staged.issue().succeeds();
        let (start, timeout) = (Instant::now(), Duration::from_secs(1));
        ncclCommDestroy(rank.release()).fails(TIMEOUT, &["RCCL_DESTROY_TIMEOUT"]);
        let _aborted = rank.synchronize();
        assert!(start.elapsed() >= timeout);
        assert_within(timeout + PROMPTLY, start);
    });
}

/// The handler runs on the very thread that is waiting in the call.
fn abort_from_a_signal_handler() {
    static COMM: OnceLock<Comm> = OnceLock::new();
    extern "C" fn abort(_: i32) {
        ncclCommAbort(*COMM.wait()).succeeds();
    }
    beside_a_stopped_peer(Job::processes(2), |rank| {
        let staged = Call::sum(1).stage(rank);
        COMM.get_or_init(|| rank.comm());
        // SAFETY: the handler interrupts a thread that is asleep, and `alarm` has no conditions.
        unsafe {
            libc::signal(libc::SIGALRM, abort as *const () as usize);
            libc::alarm(1);
        }
        staged.issue().fails(INVALID_USAGE, &["aborted"]);
        rank.release();
    });
}

/// Destroy lets the stream go on past a partial result, so it is this program's last chance to hear of that.
fn destroy_reports_the_fault_that_it_releases() {
    let queued = Slot::new();
    Job::processes(2).each(|rank| {
        if rank.index == 1 {
            queued.wait();
            return rank.abort();
        }
        let staged = Call::sum(1000).stage(rank);
        staged.issue().succeeds();
        queued.set(());
        ncclCommDestroy(rank.release()).fails(REMOTE_ERROR, &["rank 1"]);
        let _released = rank.synchronize();
    });
}
