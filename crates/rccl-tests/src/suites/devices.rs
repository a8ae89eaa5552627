//! The choice of back end and device, and machines that are unusual or broken.

use std::ptr;

use crate::client::nccl::*;
use crate::client::{Rank, gpu};
use crate::model::{Batch, Call, Mix};
use crate::rig::{Backend, Job, Processes, Slot, platform};

tests! {
    Everywhere: queries_describe_the_rank;
    Gpu: auto_takes_the_gpu, the_current_device_is_left_alone, a_thread_may_choose_the_host;
    Simulated: all_ranks_on_one_device, a_device_for_each_rank, few_multiprocessors, a_limit_on_blocks,
        no_peer_access, an_unusable_driver_is_an_error, auto_takes_the_host_without_a_gpu,
        a_missing_device_is_refused, ranks_must_share_a_back_end;
}

fn backend_of(comm: Comm) -> i32 {
    answer(|backend| rcclCommGetBackend(comm, backend))
}

/// Makes a communicator of one rank, without this program's touching the driver.
fn init_alone() -> (Status, Comm) {
    let mut comm = Comm::NULL;
    (ncclCommInitAll(&mut comm, 1, ptr::null()), comm)
}

fn queries_describe_the_rank() {
    Job::shaped(2, 1, 2).drive(|ranks| {
        for rank in ranks {
            assert_eq!(answer(|count| ncclCommCount(rank.comm(), count)), 4);
            assert_eq!(answer(|index| ncclCommUserRank(rank.comm(), index)), rank.index as i32);
            assert_eq!(backend_of(rank.comm()), platform().backend as i32);
            if platform().is_gpu() {
                assert_eq!(
                    answer(|device| ncclCommCuDevice(rank.comm(), device)),
                    gpu::device_of(rank.index)
                );
            }
        }
    });
}

fn auto_takes(backend: Backend, processes: Processes) {
    processes.variable("RCCL_BACKEND", "auto").run(|_| {
        let (status, comm) = init_alone();
        status.succeeds();
        assert_eq!(backend_of(comm), backend as i32);
    });
}

fn auto_takes_the_gpu() {
    auto_takes(platform().backend, Processes::new(1));
}

fn auto_takes_the_host_without_a_gpu() {
    auto_takes(Backend::Host, Processes::new(1).variable("RCCL_SIM_DEVICES", 0));
}

fn the_current_device_is_left_alone() {
    Job::init_all(2).drive(|ranks| {
        assert_eq!(gpu::current_device(), gpu::device_of(1));
        let batch = Batch::of(Call::sum(100));
        let staged = batch.stage(ranks);
        gpu::select(0);
        batch.issue(&staged);
        ranks.iter().for_each(Rank::tear_down);
        assert_eq!(gpu::current_device(), gpu::device_of(0));
    });
}

fn a_thread_may_choose_the_host() {
    Job::processes(1).each(|rank| {
        rcclSetBackend(Backend::Host as i32).succeeds();
        let (status, comm) = init_alone();
        status.succeeds();
        let (input, mut output) = (7f32, 0f32);
        ncclAllReduce(&raw const input as usize, &raw mut output as usize, 1, FLOAT, SUM, comm, 0).succeeds();
        assert_eq!((output, backend_of(comm)), (7.0, Backend::Host as i32));
        Call::sum(100).run(rank);

        let elsewhere = std::thread::spawn(|| backend_of(init_alone().1)).join().unwrap();
        rcclSetBackend(0).succeeds();
        assert_eq!([elsewhere, backend_of(init_alone().1)], [platform().backend as i32; 2]);
    });
}

#[track_caller]
fn on_machine(variables: &[(&str, usize)]) {
    for job in [Job::processes(3), Job::threads(3), Job::init_all(4)] {
        let job = variables.iter().fold(job, |job, (name, value)| job.variable(name, value));
        Mix::everything().fewer(5).check(&job);
    }
}

fn all_ranks_on_one_device() {
    on_machine(&[("RCCL_SIM_DEVICES", 1)]);
}

fn a_device_for_each_rank() {
    on_machine(&[("RCCL_SIM_DEVICES", 8)]);
}

/// Blocks that wait for blocks that cannot start would never end.
fn few_multiprocessors() {
    on_machine(&[("RCCL_SIM_DEVICES", 1), ("RCCL_SIM_MULTIPROCESSORS", 4)]);
}

fn a_limit_on_blocks() {
    on_machine(&[("NCCL_MAX_CTAS", 1)]);
}

fn no_peer_access() {
    on_machine(&[("RCCL_SIM_NO_PEER_ACCESS", 1)]);
}

fn an_unusable_driver_is_an_error() {
    const DRIVER_MISMATCH: i32 = 803;
    for choice in ["auto".to_owned(), platform().backend.name()] {
        let processes = Processes::new(1).variable("RCCL_SIM_INIT_ERROR", DRIVER_MISMATCH);
        processes.variable("RCCL_BACKEND", choice).run(|_| init_alone().0.fails(DEVICE_ERROR, &["803"]));
    }
}

fn a_missing_device_is_refused() {
    Processes::new(1).variable("RCCL_SIM_DEVICES", 2).run(|_| {
        let mut comms = [Comm::NULL; 3];
        ncclCommInitAll(comms.as_mut_ptr(), 2, [0, 7].as_ptr()).fails(INVALID_ARGUMENT, &["device", "7"]);
        ncclCommInitAll(comms.as_mut_ptr(), 2, [0, -1].as_ptr()).fails(INVALID_ARGUMENT, &["-1"]);
        ncclCommInitAll(comms.as_mut_ptr(), 3, ptr::null()).fails(INVALID_ARGUMENT, &["device", "2"]);
    });
}

fn ranks_must_share_a_back_end() {
    let id = Slot::new();
    Processes::new(2).run(|index| {
        let mut rank = Rank::unconnected(index, 2);
        rcclSetBackend(index as i32 * Backend::Host as i32).succeeds();
        rank.join(share_id(&id, index == 0)).fails(INVALID_USAGE, &["host", &platform().backend.name()]);
    });
}
