//! A bad argument is refused with a message that names it, and does no harm to the communicator.

use std::ptr::{null, null_mut};

use crate::client::nccl::*;
use crate::client::{Buffer, Rank};
use crate::model::{Call, DataType};
use crate::rig::{Job, Processes};

tests! {
    Everywhere: bad_handles, bad_types_and_operators, bad_roots_and_peers, overflowing_counts, null_buffers,
        misplaced_buffers, null_results, bad_created_operators, a_lone_send_to_self;
    Host: version_and_result_names, bad_allocations, bad_host_streams, launch_info_needs_a_launcher;
}

/// The arguments of every data call. Each call takes those that it has.
#[derive(Clone, Copy)]
struct Arguments {
    from: usize,
    to: usize,
    count: usize,
    data_type: i32,
    operator: i32,
    root: i32,
    comm: Comm,
    stream: usize,
}

impl Arguments {
    fn pass_to(self, function: &str) -> Status {
        let Self { from, to, count, data_type, operator, root, comm, stream } = self;
        let (counts, offsets) = ([count; 2], [0, count]);
        let (counts, offsets) = (counts.as_ptr(), offsets.as_ptr());
        match function {
            "AllReduce" => ncclAllReduce(from, to, count, data_type, operator, comm, stream),
            "AllReduceWithBias" => {
                ncclAllReduceWithBias(from, to, count, data_type, operator, comm, stream, from)
            }
            "ReduceScatter" => ncclReduceScatter(from, to, count, data_type, operator, comm, stream),
            "Reduce" => ncclReduce(from, to, count, data_type, operator, root, comm, stream),
            "Broadcast" => ncclBroadcast(from, to, count, data_type, root, comm, stream),
            "Gather" => ncclGather(from, to, count, data_type, root, comm, stream),
            "Scatter" => ncclScatter(from, to, count, data_type, root, comm, stream),
            "Bcast" => ncclBcast(to, count, data_type, root, comm, stream),
            "AllGather" => ncclAllGather(from, to, count, data_type, comm, stream),
            "AlltoAll" => ncclAlltoAll(from, to, count, data_type, comm, stream),
            "AlltoAllv" => ncclAlltoAllv(from, counts, offsets, to, counts, offsets, data_type, comm, stream),
            "Send" => ncclSend(from, count, data_type, root ^ 1, comm, stream),
            "Recv" => ncclRecv(to, count, data_type, root ^ 1, comm, stream),
            _ => unreachable!("{function}"),
        }
    }

    #[track_caller]
    fn refused_by(self, functions: &[&str], words: &[&str]) {
        for function in functions {
            eprintln!("{function}");
            self.pass_to(function).fails(INVALID_ARGUMENT, &[words, &["EI0003"]].concat());
        }
    }
}

const REDUCING: &[&str] = &["AllReduce", "AllReduceWithBias", "ReduceScatter", "Reduce"];
const ROOTED: &[&str] = &["Reduce", "Broadcast", "Gather", "Scatter", "Bcast"];
const BLOCKED: &[&str] = &["ReduceScatter", "Gather", "Scatter", "AllGather", "AlltoAll", "AlltoAllv"];
const PAIRED: &[&str] = &["Send", "Recv"];

fn every_function() -> Vec<&'static str> {
    [REDUCING, ROOTED, BLOCKED, PAIRED].concat()
}

/// Gives `body` good arguments on rank 0. Rank 1 makes no call meanwhile, yet the two must stay in step.
fn on_one_rank(body: impl Fn(&Rank, Arguments) + Sync) {
    Job::threads(2).communicators(2).each(|rank| {
        if rank.index == 0 {
            let buffer = Buffer::holding(rank, &[0; 256]);
            let (from, to, comm, stream) = (buffer.address, buffer.address + 128, rank.comm(), rank.stream());
            body(
                rank,
                Arguments { from, to, count: 4, data_type: FLOAT, operator: SUM, root: 0, comm, stream },
            );
        }
        assert_eq!(rank.comm().async_error(), SUCCESS);
        Call::sum(100).run(rank);
    });
}

fn bad_handles() {
    on_one_rank(|_, good| {
        let ended = [ncclCommDestroy, ncclCommAbort].map(|end| {
            let mut comm = Comm::NULL;
            ncclCommInitAll(&mut comm, 1, null()).succeeds();
            end(comm).succeeds();
            comm
        });
        // A new communicator must not bring an old handle back to life.
        let mut newer = Comm::NULL;
        ncclCommInitAll(&mut newer, 1, null()).succeeds();
        for comm in [Comm::NULL, ended[0], ended[1], Comm(0x5eed_0000)] {
            Arguments { comm, ..good }.refused_by(&every_function(), &["comm"]);
            for query in [ncclCommCount, ncclCommUserRank, ncclCommCuDevice, rcclCommGetBackend] {
                query(comm, &mut 0).fails(INVALID_ARGUMENT, &["comm"]);
            }
            ncclCommGetAsyncError(comm, &mut Status(0)).fails(INVALID_ARGUMENT, &["comm"]);
            ncclRedOpCreatePreMulSum(&mut 0, good.from, FLOAT, 0, comm).fails(INVALID_ARGUMENT, &["comm"]);
            for end in [ncclCommFinalize, ncclCommDestroy, ncclCommAbort] {
                // NCCL lets a program end a null communicator.
                if comm == Comm::NULL {
                    end(comm).succeeds()
                } else {
                    end(comm).fails(INVALID_ARGUMENT, &["comm"])
                }
            }
        }
        ncclCommDestroy(newer).succeeds();
    });
}

fn bad_types_and_operators() {
    on_one_rank(|_, good| {
        for data_type in [12, -1, 256 + FLOAT] {
            Arguments { data_type, ..good }.refused_by(&every_function(), &["type", &data_type.to_string()]);
        }
        for operator in [5, -1, 256, i32::MAX] {
            Arguments { operator, ..good }.refused_by(REDUCING, &["op", &operator.to_string()]);
        }
    });
}

fn bad_roots_and_peers() {
    on_one_rank(|_, good| {
        for root in [2, -1, 65536] {
            Arguments { root, ..good }.refused_by(ROOTED, &["root", &root.to_string()]);
            Arguments { root: root ^ 1, ..good }.refused_by(PAIRED, &["peer", &root.to_string()]);
        }
    });
}

fn overflowing_counts() {
    on_one_rank(|_, good| {
        for count in [usize::MAX, 1 << 62] {
            Arguments { count, ..good }.refused_by(&every_function(), &["count"]);
        }
        // These bytes overflow only when there is a block for each rank.
        Arguments { count: 1 << 61, ..good }.refused_by(BLOCKED, &["count"]);
    });
}

fn null_buffers() {
    on_one_rank(|_, good| {
        let both = [REDUCING, &ROOTED[..4], BLOCKED].concat();
        Arguments { from: 0, ..good }.refused_by(&[&both[..], &["Send"]].concat(), &["null"]);
        Arguments { to: 0, ..good }.refused_by(&[&both[..], &["Recv", "Bcast"]].concat(), &["null"]);
        let Arguments { from, to, comm, stream, .. } = good;
        ncclAllReduceWithBias(from, to, 4, FLOAT, SUM, comm, stream, 0)
            .fails(INVALID_ARGUMENT, &["bias", "null"]);
        ncclAlltoAllv(from, null(), null(), to, null(), null(), FLOAT, comm, stream)
            .fails(INVALID_ARGUMENT, &["null"]);
    });
}

fn misplaced_buffers() {
    on_one_rank(|_, good| {
        Arguments { from: good.from + 1, ..good }.refused_by(REDUCING, &["aligned"]);
        let separate = [REDUCING, &ROOTED[..4], BLOCKED].concat();
        Arguments { to: good.from + 4, ..good }.refused_by(&separate, &["overlap"]);
    });
}

fn null_results() {
    on_one_rank(|_, Arguments { comm, from, .. }| {
        let calls: [&dyn Fn() -> Status; 12] = [
            &|| ncclGetVersion(null_mut()),
            &|| ncclGetUniqueId(null_mut()),
            &|| ncclCommInitRank(null_mut(), 1, new_id(), 0),
            &|| ncclCommInitAll(null_mut(), 1, null()),
            &|| ncclCommCount(comm, null_mut()),
            &|| ncclCommUserRank(comm, null_mut()),
            &|| ncclCommCuDevice(comm, null_mut()),
            &|| ncclCommGetAsyncError(comm, null_mut()),
            &|| ncclMemAlloc(null_mut(), 8),
            &|| ncclRedOpCreatePreMulSum(null_mut(), from, FLOAT, 0, comm),
            &|| rcclCommGetBackend(comm, null_mut()),
            &|| rcclHostStreamCreate(null_mut()),
        ];
        for call in calls {
            // This leaves a last error that the next call must replace.
            rcclSetBackend(4).fails(INVALID_ARGUMENT, &["4"]);
            call().fails(INVALID_ARGUMENT, &["null"]);
        }
    });
}

fn bad_created_operators() {
    on_one_rank(|rank, good| {
        let (scalar, comm) = (good.from, good.comm);
        ncclRedOpCreatePreMulSum(&mut 0, 0, FLOAT, 1, comm).fails(INVALID_ARGUMENT, &["scalar", "null"]);
        ncclRedOpCreatePreMulSum(&mut 0, scalar, 12, 0, comm).fails(INVALID_ARGUMENT, &["type", "12"]);
        ncclRedOpCreatePreMulSum(&mut 0, scalar, FLOAT, 2, comm).fails(INVALID_ARGUMENT, &["residence", "2"]);
        ncclRedOpDestroy(SUM, comm).fails(INVALID_ARGUMENT, &["op"]);

        let operator = answer(|operator| ncclRedOpCreatePreMulSum(operator, scalar, FLOAT, 0, comm));
        assert!(operator >= 5);
        Arguments { operator, data_type: DataType::Int32 as i32, ..good }
            .refused_by(REDUCING, &["ncclInt32"]);
        Arguments { operator, comm: rank.nth_comm(1), ..good }.refused_by(REDUCING, &["op"]);
        ncclRedOpDestroy(operator, comm).succeeds();
        Arguments { operator, ..good }.refused_by(REDUCING, &["op"]);
        ncclRedOpDestroy(operator, comm).fails(INVALID_ARGUMENT, &["op"]);
    });
}

/// Nothing could ever match it, so it must not wait.
fn a_lone_send_to_self() {
    Job::processes(1).each(|rank| {
        let buffer = Buffer::holding(rank, &[0; 4]);
        ncclSend(buffer.address, 1, FLOAT, 0, rank.comm(), rank.stream()).fails(INVALID_USAGE, &["itself"]);
        rank.abort();
    });
}

fn version_and_result_names() {
    Processes::new(1).run(|_| {
        assert_eq!(answer(ncclGetVersion), 23102);
        assert_eq!(Comm::NULL.last_error(), "");
        let names: std::collections::HashSet<_> =
            (0..=9).map(|code| text(ncclGetErrorString(Status(code)))).collect();
        assert_eq!(names.len(), 10, "{names:?}");
        assert!(!text(ncclGetErrorString(Status(-1))).is_empty());
    });
}

fn bad_allocations() {
    Processes::new(1).run(|_| {
        ncclMemFree(0).succeeds();
        ncclMemFree(answer(|address| ncclMemAlloc(address, 0))).succeeds();
        for bytes in [1 << 60, usize::MAX] {
            assert!([SYSTEM_ERROR, INVALID_ARGUMENT].contains(&ncclMemAlloc(&mut 0, bytes)));
        }
        let address = answer(|address| ncclMemAlloc(address, 10_000));
        ncclMemFree(address + 4096).fails(INVALID_ARGUMENT, &["ncclMemAlloc"]);
        ncclMemFree(address).succeeds();
        ncclMemFree(address).fails(INVALID_ARGUMENT, &["ncclMemAlloc"]);
    });
}

fn bad_host_streams() {
    on_one_rank(|_, good| {
        let destroyed = answer(rcclHostStreamCreate);
        rcclHostStreamAddCallback(destroyed, None, 0).fails(INVALID_ARGUMENT, &["callback"]);
        rcclHostStreamDestroy(destroyed).succeeds();
        for stream in [destroyed, 0x5eed_0000] {
            Arguments { stream, ..good }.refused_by(&every_function(), &["stream"]);
            for function in [rcclHostStreamSynchronize, rcclHostStreamQuery, rcclHostStreamDestroy] {
                function(stream).fails(INVALID_ARGUMENT, &["stream"]);
            }
        }
    });
}

fn launch_info_needs_a_launcher() {
    Processes::new(1).run(|_| {
        rcclGetLaunchInfo(&mut UniqueId([0; 128]), &mut 0, &mut 0).fails(INVALID_USAGE, &["rccl run"])
    });
}
