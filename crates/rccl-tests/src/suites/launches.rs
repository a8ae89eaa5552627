//! What is particular to launching on a GPU: streams that ranks share, long groups, and memory that cannot be
//! freed while kernels run.

use std::time::Instant;

use super::resources::Holdings;
use crate::client::gpu::{self, CaptureMode};
use crate::client::nccl::*;
use crate::model::{Batch, Call, Kind, Mix, Staged};
use crate::rig::{Backend, Job, PROMPTLY, Processes, assert_within, pause, platform, poll};

tests! {
    Gpu: ranks_of_one_gpu_share_the_null_stream, communicators_on_one_stream_in_either_order,
        a_group_outgrows_its_staging_memory, a_group_must_not_straddle_a_capture,
        communicators_come_and_go_beside_a_capture, ends_do_not_wait_for_another_communicators_kernel;
    Simulated: a_crashed_kernel_fails_its_peers, more_ranks_than_a_gpu_runs_are_refused,
        too_old_a_gpu_is_an_error;
}

/// Launched one behind the other, the first would wait for the second for ever.
fn ranks_of_one_gpu_share_the_null_stream() {
    Mix::everything().fewer(6).check(&Job::init_all(3).streams(0).variable("RCCL_SIM_DEVICES", 1));
}

fn communicators_on_one_stream_in_either_order() {
    Job::processes(2).communicators(2).each(|rank| {
        let call = |communicator| Call { communicator, ..Call::sum(1000) }.stage(rank);
        let parts = [call(rank.index), call(1 - rank.index)];
        gpu::begin_capture(rank.stream(), CaptureMode::Global);
        group(|| parts.iter().for_each(|part| part.issue().succeeds())).succeeds();
        gpu::launch(gpu::end_captures(&[rank.stream()])[0], rank.stream());
        rank.finish().succeeds();
        parts.iter().for_each(Staged::check);
    });
}

/// The graph must keep the memory that it was captured with.
fn a_group_outgrows_its_staging_memory() {
    Job::processes(2).drive(|ranks| {
        let batch = |calls| Batch { calls: (0..calls).map(|at| Call::sum(at % 9)).collect(), grouped: true };
        let (stream, short) = (ranks[0].stream(), batch(20));
        let staged = short.stage(ranks);
        gpu::begin_capture(stream, CaptureMode::Global);
        short.issue(&staged);
        let graph = gpu::end_captures(&[stream])[0];
        batch(2000).run(ranks);
        gpu::launch(graph, stream);
        ranks[0].finish().succeeds();
        staged.iter().flatten().for_each(Staged::check);
    });
}

fn a_group_must_not_straddle_a_capture() {
    Job::processes(1).streams(2).each(|rank| {
        let parts = [0, 1].map(|stream| Call { stream, ..Call::sum(10) }.stage(rank));
        gpu::begin_capture(rank.stream(), CaptureMode::Global);
        group(|| parts.iter().for_each(|part| part.issue().succeeds())).fails(INVALID_USAGE, &["capture"]);
        gpu::end_captures(&[rank.stream()]);
    });
}

fn come_and_go() {
    let mut comm = Comm::NULL;
    ncclCommInitAll(&mut comm, 1, std::ptr::null()).succeeds();
    ncclCommDestroy(comm).succeeds();
}

/// In the global mode, any thread's allocation or wait would ruin the capture.
fn communicators_come_and_go_beside_a_capture() {
    Job::processes(1).each(|rank| {
        let staged = Call::sum(100).stage(rank);
        gpu::begin_capture(rank.stream(), CaptureMode::Global);
        std::thread::spawn(|| (0..20).for_each(|_| come_and_go())).join().unwrap();
        staged.issue().succeeds();
        gpu::launch(gpu::end_captures(&[rank.stream()])[0], rank.stream());
        rank.finish().succeeds();
        staged.check();
    });
}

/// Freeing waits for the whole GPU, and so for a receive that nobody sends to. Yet nothing may be lost.
fn ends_do_not_wait_for_another_communicators_kernel() {
    Job::init_all(2).drive(|ranks| {
        let before = Holdings::now().descriptors;
        let waiting = Call { root: 1, peer: 0, ..Call::new(Kind::Message, 10) }.stage(&ranks[0]);
        waiting.issue().succeeds();
        pause(20);
        for _ in 0..20 {
            let start = Instant::now();
            come_and_go();
            assert_within(PROMPTLY, start);
        }
        ranks[0].abort();
        ranks[1].tear_down();
        poll(|| (Holdings::now().descriptors < before).then_some(()));
    });
}

fn a_crashed_kernel_fails_its_peers() {
    let outcome = Job::processes(2).try_drive(|ranks| {
        let rank = &ranks[0];
        if rank.index == 0 {
            let mut on_host = [0f32; 4];
            let at = on_host.as_mut_ptr() as usize;
            let call = || ncclAllReduce(at, at, 4, FLOAT, SUM, rank.comm(), rank.stream());
            // On CUDA the library must notice by itself. HIP would end the process, which is not simulated.
            let next =
                || if platform().backend == Backend::Cuda { rank.comm().async_error() } else { call() };
            let status = call().and_then(|| poll(|| Some(next()).filter(|&status| status != SUCCESS)));
            status.fails_on(rank.comm(), DEVICE_ERROR, &["(700)"]);
        } else {
            Call::sum(4).stage(rank).complete().fails_on(rank.comm(), DEVICE_ERROR, &["(700)", "rank 0"]);
        }
        ncclCommAbort(rank.release()).succeeds();
    });
    // The simulated driver's complaint about the pointer is all that went wrong.
    let report = outcome.unwrap_err();
    assert!(
        report.starts_with("the driver was misused") && report.contains("no live allocation"),
        "{report}"
    );
}

#[track_caller]
fn init_fails(variable: (&str, &str), status: Status, words: &[&str]) {
    Processes::new(1).variable(variable.0, variable.1).run(|_| {
        let mut comms = [Comm::NULL; 3];
        ncclCommInitAll(comms.as_mut_ptr(), 3, [0; 3].as_ptr()).fails(status, words);
    });
}

fn more_ranks_than_a_gpu_runs_are_refused() {
    init_fails(("RCCL_SIM_MULTIPROCESSORS", "2"), INVALID_USAGE, &["at most 2 ranks", "ranks 0-2"]);
}

fn too_old_a_gpu_is_an_error() {
    let architecture = if platform().backend == Backend::Cuda { "sm_75" } else { "gfx906" };
    init_fails(("RCCL_SIM_ARCH", architecture), INVALID_USAGE, &[architecture, "RCCL_BACKEND=host"]);
}
