//! Replays take their place among a communicator's launches, whatever the streams, and its end waits for them.
//!
//! Calls differ in their counts, so ranks that ran them in different orders would report a mismatch.

use std::time::Instant;

use crate::client::Rank;
use crate::client::gpu::{self, CaptureMode};
use crate::client::nccl::*;
use crate::model::{Call, Staged};
use crate::rig::{Backend, Barrier, Job, PROMPTLY, Processes, assert_within, platform};

tests! {
    Gpu: launches_keep_their_order_across_streams, a_replay_is_awaited_to_its_last_call,
        order_outlives_the_stream_of_a_call, interleaved_captures_stay_apart, ends_wait_for_a_replay,
        destroy_gives_up_on_a_replay, abort_keeps_memory_for_a_queued_replay,
        a_graph_pays_for_order_once_unless_it_opts_out;
}

/// Long enough for a launch that is not held back to overtake one that is.
const HELD: u64 = 60;

fn sum(rank: &Rank, count: usize, stream: usize) -> Staged<'_> {
    Call { stream, ..Call::sum(count) }.stage(rank)
}

fn capture(stream: usize, work: impl FnOnce()) -> usize {
    gpu::begin_capture(stream, CaptureMode::Global);
    work();
    gpu::end_captures(&[stream])[0]
}

fn graph_of(part: &Staged, stream: usize) -> usize {
    capture(stream, || part.issue().succeeds())
}

/// Holds back the first stream of rank 0 alone.
fn hold_back(rank: &Rank) {
    if rank.index == 0 {
        gpu::delay(rank.stream(), HELD);
    }
}

fn check(rank: &Rank, parts: &[Staged]) {
    rank.finish().succeeds();
    parts.iter().for_each(Staged::check);
}

fn launches_keep_their_order_across_streams() {
    Job::processes(2).streams(2).each(|rank| {
        for replayed in [[true, false], [false, true], [true, true]] {
            let parts = [sum(rank, 10, 0), sum(rank, 3000, 1)];
            let graphs = [0, 1].map(|at| replayed[at].then(|| graph_of(&parts[at], rank.nth_stream(at))));
            hold_back(rank);
            for (at, graph) in graphs.into_iter().enumerate() {
                match graph {
                    Some(graph) => gpu::launch(graph, rank.nth_stream(at)),
                    None => parts[at].issue().succeeds(),
                }
            }
            check(rank, &parts);
        }
    });
}

fn a_replay_is_awaited_to_its_last_call() {
    Job::processes(2).streams(2).each(|rank| {
        let parts = [sum(rank, 10, 0), sum(rank, 20, 0), sum(rank, 30, 0), sum(rank, 40, 1)];
        let graph = capture(rank.stream(), || {
            parts[..2].iter().for_each(|part| part.issue().succeeds());
            hold_back(rank);
            parts[2].issue().succeeds();
        });
        gpu::launch(graph, rank.stream());
        parts[3].issue().succeeds();
        check(rank, &parts);
    });
}

/// HIP skips the wait for an event whose stream is gone.
fn order_outlives_the_stream_of_a_call() {
    Job::processes(2).streams(2).each(|rank| {
        let (parts, passing) = ([sum(rank, 10, 0), sum(rank, 3000, 1)], gpu::new_stream());
        ncclAllReduce(0, 0, 0, FLOAT, SUM, rank.comm(), passing).succeeds();
        gpu::synchronize(passing);
        gpu::destroy_stream(passing);
        let graph = graph_of(&parts[0], rank.stream());
        hold_back(rank);
        gpu::launch(graph, rank.stream());
        parts[1].issue().succeeds();
        check(rank, &parts);
    });
}

/// One capture forks, and returns to the communicator on its other branch after a second capture has used it.
fn interleaved_captures_stay_apart() {
    Job::processes(2).streams(3).each(|rank| {
        let parts = [sum(rank, 10, 0), sum(rank, 20, 2), sum(rank, 30, 1)];
        let streams = [rank.stream(), rank.nth_stream(2)];
        streams.iter().for_each(|&stream| gpu::begin_capture(stream, CaptureMode::Global));
        gpu::order(rank.stream(), rank.nth_stream(1));
        hold_back(rank);
        parts.iter().for_each(|part| part.issue().succeeds());
        gpu::order(rank.nth_stream(1), rank.stream());
        gpu::end_captures(&streams).into_iter().zip(streams).for_each(|(graph, on)| gpu::launch(graph, on));
        check(rank, &parts);
    });
}

fn ends_wait_for_a_replay() {
    let finalize = |rank: &Rank| ncclCommFinalize(rank.comm()).succeeds();
    for end in [Rank::tear_down, finalize] {
        Job::processes(2).streams(2).each(|rank| {
            let part = sum(rank, 3000, 0);
            let graph = graph_of(&part, rank.stream());
            // The check reads through the first stream, so only the end waits for this one.
            gpu::delay(rank.nth_stream(1), 4 * HELD);
            gpu::launch(graph, rank.nth_stream(1));
            end(rank);
            part.check();
        });
    }
}

/// Rank 0 replays a call that rank 1 never makes, and ends.
fn replay_alone(job: &Job, end: impl Fn(&Rank) + Sync) {
    let ended = Barrier::new(2);
    job.each(|rank| {
        if rank.index == 1 {
            return ended.wait();
        }
        let part = sum(rank, 10, 0);
        let graph = graph_of(&part, rank.stream());
        gpu::delay(rank.stream(), HELD);
        gpu::launch(graph, rank.stream());
        let start = Instant::now();
        end(rank);
        rank.synchronize().succeeds();
        assert_within(PROMPTLY, start);
        ended.wait();
    });
}

fn destroy_gives_up_on_a_replay() {
    replay_alone(&Job::processes(2).variable("RCCL_DESTROY_TIMEOUT", 0.1), |rank| {
        ncclCommDestroy(rank.release()).fails(TIMEOUT, &["RCCL_DESTROY_TIMEOUT"]);
    });
}

/// The replay starts after the abort, and would crash if its memory had gone.
fn abort_keeps_memory_for_a_queued_replay() {
    replay_alone(&Job::processes(2), Rank::abort);
}

fn a_graph_pays_for_order_once_unless_it_opts_out() {
    const CALLS: usize = 5;
    let nodes = if platform().backend == Backend::Cuda { 2 } else { 3 };
    for (setting, mode, added) in
        [("", i32::MIN, nodes), ("", 2, nodes), ("", 1, 0), ("", 0, 0), ("0", 2, 0), ("1", 0, nodes)]
    {
        Processes::new(1).variable("NCCL_GRAPH_MIXING_SUPPORT", setting).run(|_| {
            let (mut rank, mut comm) = (Rank::unconnected(0, 1), Comm::NULL);
            let config = super::init::config(112, 23102, &[(super::init::GRAPH_USAGE_MODE, mode)]);
            ncclCommInitRankConfig(&mut comm, 1, new_id(), 0, config.as_ptr().cast()).succeeds();
            rank.adopt(comm);
            let part = sum(&rank, 10, 0);
            gpu::begin_capture(rank.stream(), CaptureMode::Global);
            (0..CALLS).for_each(|_| part.issue().succeeds());
            // A chain has one edge fewer than it has nodes.
            assert_eq!(gpu::count_captured_edges(rank.stream()), CALLS + added - 1, "{setting:?}, {mode}");
            rank.tear_down();
        });
    }
}
