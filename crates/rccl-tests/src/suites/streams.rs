//! Calls on a stream return without waiting, and take their place in its order.

use std::sync::Mutex;

use crate::client::nccl::*;
use crate::client::{Buffer, Source, gpu};
use crate::model::{Call, DataType, Kind, Mix, Staged};
use crate::rig::{Job, Slot, pause, poll};

tests! {
    Everywhere: calls_do_not_wait_for_peers, a_call_sees_the_one_before;
    Gpu: a_call_sees_earlier_work_on_its_stream, the_null_stream_serves;
    Host: random_calls_on_host_streams, callbacks_run_in_order, work_outlives_its_host_stream,
        a_host_stream_reports_a_failure, a_failed_result_is_not_passed_on;
}

/// Rank 1 makes no call until rank 0 has returned from all of its own, first uses of each link included.
fn calls_do_not_wait_for_peers() {
    let queued = Slot::new();
    Job::processes(2).streams(1).each(|rank| {
        let calls = Kind::ALL.iter().flat_map(|&kind| [10, 500_000].map(|count| Call::new(kind, count)));
        let parts: Vec<_> = calls.map(|call| call.stage(rank)).collect();
        if rank.index == 1 {
            queued.wait();
        }
        parts.iter().for_each(|part| part.issue().succeeds());
        if rank.index == 0 {
            assert!(!rank.is_idle());
            queued.set(());
        }
        rank.finish().succeeds();
        parts.iter().for_each(Staged::check);
    });
}

const INT: i32 = DataType::Int32 as i32;

fn a_call_sees_the_one_before() {
    Job::processes(3).streams(1).communicators(2).each(|rank| {
        for count in [5, 100_000] {
            let buffer = Buffer::holding(rank, &1i32.to_le_bytes().repeat(count));
            let at = buffer.address;
            for step in 0..12 {
                ncclAllReduce(at, at, count, INT, SUM, rank.nth_comm(step / 2), rank.stream()).succeeds();
            }
            rank.synchronize().succeeds();
            assert!(buffer.read() == 3i32.pow(12).to_le_bytes().repeat(count));
        }
    });
}

fn sum_of_fills(stream: Option<usize>) {
    const COUNT: usize = 100_000;
    Job::processes(2).each(|rank| {
        let (buffer, stream) =
            (Buffer::new(rank, 4 * COUNT, Source::Ordinary), stream.unwrap_or(rank.stream()));
        let at = buffer.address;
        for value in 1..=8 {
            gpu::fill(at, value, buffer.length, stream);
            ncclAllReduce(at, at, COUNT, INT, SUM, rank.comm(), stream).succeeds();
            assert!(gpu::read(at, buffer.length, stream).iter().all(|&byte| byte == 2 * value));
        }
    });
}

fn a_call_sees_earlier_work_on_its_stream() {
    sum_of_fills(None);
}

fn the_null_stream_serves() {
    sum_of_fills(Some(0));
}

fn random_calls_on_host_streams() {
    let mix = Mix { calls: 8, sizes: 0.0..22.0, ..Mix::everything().fewer(4) };
    mix.check(&Job::processes(3).streams(1));
    mix.check(&Job::init_all(2).streams(1));
}

static CALLED: Mutex<Vec<(usize, Status)>> = Mutex::new(Vec::new());

extern "C" fn record(data: usize, status: Status) {
    CALLED.lock().unwrap().push((data, status));
}

fn called() -> Vec<(usize, Status)> {
    CALLED.lock().unwrap().clone()
}

fn callbacks_run_in_order() {
    let checked = Slot::new();
    Job::processes(2).streams(1).each(|rank| {
        let staged = Call::sum(1000).stage(rank);
        if rank.index == 1 {
            checked.wait();
        }
        rcclHostStreamAddCallback(rank.stream(), Some(record), 1).succeeds();
        staged.issue().succeeds();
        (2..=3).for_each(|data| rcclHostStreamAddCallback(rank.stream(), Some(record), data).succeeds());
        if rank.index == 0 {
            let _first = poll(|| called().pop());
            pause(50);
            assert_eq!((called().len(), rcclHostStreamQuery(rank.stream())), (1, IN_PROGRESS));
            checked.set(());
        }
        rank.synchronize().succeeds();
        assert_eq!(called(), [(1, SUCCESS), (2, SUCCESS), (3, SUCCESS)]);
        rcclHostStreamQuery(rank.stream()).succeeds();
        staged.check();
    });
}

fn work_outlives_its_host_stream() {
    let destroyed = Slot::new();
    Job::processes(2).streams(1).each(|rank| {
        let staged = Call::sum(100_000).stage(rank);
        if rank.index == 1 {
            destroyed.wait();
        }
        staged.issue().succeeds();
        rcclHostStreamAddCallback(rank.stream(), Some(record), 0).succeeds();
        rcclHostStreamDestroy(rank.stream()).succeeds();
        if rank.index == 0 {
            destroyed.set(());
        }
        assert_eq!(poll(|| called().pop()), (0, SUCCESS));
        staged.check();
        rcclHostStreamQuery(rank.stream()).fails(INVALID_ARGUMENT, &["stream"]);
    });
}

fn a_host_stream_reports_a_failure() {
    Job::processes(2).streams(1).each(|rank| {
        let staged = Call::sum(1 + rank.index).stage(rank);
        // The rank that calls second may already know.
        let queued = staged.issue();
        rcclHostStreamAddCallback(rank.stream(), Some(record), 0).succeeds();
        queued.and_then(|| rank.synchronize()).fails(INVALID_USAGE, &["count"]);
        if queued == SUCCESS {
            assert_eq!(called(), [(0, INVALID_USAGE)]);
        }
        assert_eq!(rank.comm().async_error(), INVALID_USAGE);
        rank.synchronize().succeeds();
        rank.abort();
    });
}

/// Rank 0's second call would send whatever its first left behind, to a peer that knows of no failure.
fn a_failed_result_is_not_passed_on() {
    let queued = Slot::new();
    Job::processes(2).streams(1).communicators(2).each(|rank| {
        let buffer = Buffer::holding(rank, &[1; 8]);
        let sum =
            |count, comm| ncclAllReduce(buffer.address, buffer.address, count, INT, SUM, comm, rank.stream());
        if rank.index == 0 {
            sum(2, rank.nth_comm(0)).succeeds();
            sum(2, rank.nth_comm(1)).succeeds();
            queued.set(());
            rank.synchronize().fails(REMOTE_ERROR, &["rank 1"]);
        } else {
            queued.wait();
            ncclCommAbort(rank.release()).succeeds();
            let status = sum(2, rank.nth_comm(1)).and_then(|| rank.synchronize());
            status.fails(REMOTE_ERROR, &["rank 0 did not run a call"]);
        }
    });
}
