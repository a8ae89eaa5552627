//! Calls captured in a graph give the right bits at every replay, whatever runs between replays.

use crate::client::Rank;
use crate::client::gpu::{self, CaptureMode};
use crate::model::{Batch, Call, Kind, Mix, Staged};
use crate::rig::{Barrier, Job};

tests! {
    Gpu: replays_between_processes, replays_between_threads, replays_of_one_thread_for_all_ranks,
        graphs_replay_in_any_order, a_replay_matches_an_eager_call;
}

/// A batch, captured on each rank's stream.
struct Graph<'rank> {
    ranks: &'rank [Rank],
    staged: Vec<Vec<Staged<'rank>>>,
    executables: Vec<usize>,
}

impl<'rank> Graph<'rank> {
    fn capture(batch: &Batch, ranks: &'rank [Rank], mode: CaptureMode) -> Self {
        let staged = batch.stage(ranks);
        let streams: Vec<_> = ranks.iter().map(Rank::stream).collect();
        streams.iter().for_each(|&stream| gpu::begin_capture(stream, mode));
        batch.issue(&staged);
        Self { ranks, staged, executables: gpu::end_captures(&streams) }
    }

    fn launch(&self) {
        for (rank, &executable) in self.ranks.iter().zip(&self.executables) {
            gpu::select(rank.index);
            gpu::launch(executable, rank.stream());
        }
    }

    /// Waits for the replays and checks them, and then puts new data in the buffers.
    fn check(&mut self) {
        self.ranks.iter().for_each(|rank| rank.finish().succeeds());
        self.staged.iter().flatten().for_each(Staged::check);
        self.staged.iter_mut().flatten().for_each(Staged::reload);
    }
}

/// The first batch is captured before any call has run, so links cannot rely on a warm-up.
#[track_caller]
fn replay_random_batches(job: &Job, mode: CaptureMode) {
    Mix { sizes: 0.0..22.0, ..Mix::everything().fewer(3) }.check_with(job, |batch, ranks| {
        let mut graph = Graph::capture(batch, ranks, mode);
        for replay in 0..3 {
            graph.launch();
            if replay == 1 {
                Batch::of(Call { seed: 1, ..batch.calls[0] }).run(ranks);
            }
            graph.check();
        }
    });
}

fn replays_between_processes() {
    replay_random_batches(&Job::processes(2), CaptureMode::Global);
}

fn replays_between_threads() {
    replay_random_batches(&Job::threads(3), CaptureMode::ThreadLocal);
}

fn replays_of_one_thread_for_all_ranks() {
    replay_random_batches(&Job::init_all(3), CaptureMode::Global);
}

fn graphs_replay_in_any_order() {
    let calls =
        [Call::sum(10), Call::new(Kind::Shift, 3000), Call::sum(200_000), Call::new(Kind::Broadcast, 50)];
    Job::init_all(2).drive(|ranks| {
        let mut graphs = calls.map(|call| Graph::capture(&Batch::of(call), ranks, CaptureMode::Global));
        for turn in 0..60usize {
            let graph = &mut graphs[turn * turn / 5 % calls.len()];
            // None of these calls is in place, so replays in a row must give the same result.
            (0..=turn % 4).for_each(|_| graph.launch());
            graph.check();
        }
    });
}

/// Capturing is not calling: ranks agree on what runs, not on how it was queued.
fn a_replay_matches_an_eager_call() {
    let captured = Barrier::new(2);
    Job::processes(2).drive(|ranks| {
        for count in [10, 300_000] {
            let batch = Batch::of(Call::sum(count));
            let graph = (ranks[0].index == 0).then(|| Graph::capture(&batch, ranks, CaptureMode::Global));
            captured.wait();
            match graph {
                Some(mut graph) => {
                    graph.launch();
                    graph.check();
                }
                None => batch.run(ranks),
            }
        }
    });
}
