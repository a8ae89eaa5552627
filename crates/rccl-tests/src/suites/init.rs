//! Init: the handshake of `ncclConfig_t`, bad settings, and ranks that are absent, die or disagree.

use std::ptr;
use std::time::{Duration, Instant};

use crate::client::nccl::*;
use crate::client::{Buffer, Rank, Source, gpu};
use crate::model::Call;
use crate::rig::{Barrier, PROMPTLY, Processes, Slot, assert_within, die, pause};

tests! {
    Everywhere: configs_of_every_age_are_accepted, bad_configs_are_refused, bad_settings_are_refused,
        bad_ranks_and_ids_are_refused;
    Host: absent_ranks_are_listed, a_rank_killed_while_it_waits, a_rank_killed_at_any_point_of_init,
        ranks_that_disagree, one_bad_setting_fails_every_rank, a_late_rank_is_awaited,
        an_id_whose_maker_has_gone, distinct_host_ids_are_refused;
}

const UNSET: i32 = i32::MIN;
const MAGIC: i32 = 0xcafe_beef_u32 as i32;
/// Fields of `ncclConfig_t`, as indices of its 32-bit words.
const BLOCKING: usize = 4;
const MIN_CTAS: usize = 6;
const MAX_CTAS: usize = 7;
pub(super) const GRAPH_USAGE_MODE: usize = 20;

/// The words of a config in which only `fields` are set.
pub(super) fn config(size: usize, version: i32, fields: &[(usize, i32)]) -> [i32; 40] {
    let mut words = [UNSET; 40];
    words[..4].copy_from_slice(&[size as i32, 0, MAGIC, version]);
    [8, 9, 12, 13].into_iter().for_each(|half_of_a_pointer| words[half_of_a_pointer] = 0);
    fields.iter().for_each(|&(field, value)| words[field] = value);
    words
}

/// Joins alone with a config of `size` bytes that ends where readable memory does.
fn init_with_config(size: usize, version: i32, fields: &[(usize, i32)]) -> Status {
    let words = config(size, version, fields);
    let rank = Rank::unconnected(0, 1);
    let config = Buffer::new(&rank, size, Source::BeforeFence);
    // SAFETY: a fenced buffer is host memory, and both ranges have `size` bytes.
    unsafe { ptr::copy_nonoverlapping(words.as_ptr().cast(), config.address as *mut u8, size) };
    let mut comm = Comm::NULL;
    ncclCommInitRankConfig(&mut comm, 1, new_id(), 0, config.address as _).and_then(|| ncclCommDestroy(comm))
}

fn configs_of_every_age_are_accepted() {
    Processes::new(1).run(|_| {
        for (size, version) in
            [(24, 21400), (40, 21700), (72, 22700), (112, 23102), (120, 23207), (160, 24000)]
        {
            init_with_config(size, version, &[(BLOCKING, 1)]).succeeds();
        }
        init_with_config(112, 23102, &[(BLOCKING, 0), (MIN_CTAS, 1), (MAX_CTAS, 4)]).succeeds();
        // These fields are newer than the caller's version, so what they hold is padding.
        init_with_config(112, 21400, &[(MIN_CTAS, -7), (MAX_CTAS, -7)]).succeeds();
        ncclCommInitRankConfig(&mut Comm(0), 1, new_id(), 0, ptr::null()).succeeds();
    });
}

fn bad_configs_are_refused() {
    Processes::new(1).run(|_| {
        init_with_config(112, 23102, &[(2, 0)]).fails(INVALID_ARGUMENT, &["NCCL_CONFIG_INITIALIZER"]);
        init_with_config(112, 23102, &[(BLOCKING, 2)]).fails(INVALID_ARGUMENT, &["blocking", "2"]);
        init_with_config(112, 23102, &[(GRAPH_USAGE_MODE, 3)])
            .fails(INVALID_ARGUMENT, &["graphUsageMode", "3"]);
        init_with_config(112, 23102, &[(MAX_CTAS, -3)]).fails(INVALID_ARGUMENT, &["maxCTAs", "-3"]);
        init_with_config(112, 23102, &[(MIN_CTAS, 8), (MAX_CTAS, 2)]).fails(INVALID_ARGUMENT, &["minCTAs"]);
    });
}

fn bad_settings_are_refused() {
    for (name, value, accepted) in [
        ("RCCL_BACKEND", "opencl", "host"),
        ("RCCL_CPU_FEATURES", "mmx", "avx2"),
        ("RCCL_CONNECT_TIMEOUT", "soon", "seconds"),
        ("RCCL_DESTROY_TIMEOUT", "-1", "seconds"),
        ("NCCL_SOCKET_IFNAME", "=nonesuch", "lo"),
    ] {
        Processes::new(1).variable(name, value).run(|_| {
            gpu::select(0);
            let mut id = UniqueId([0; 128]);
            let status = ncclGetUniqueId(&mut id).and_then(|| ncclCommInitRank(&mut Comm(0), 1, id, 0));
            status.fails(INVALID_ARGUMENT, &["EI0001", name, value.trim_start_matches('='), accepted]);
        });
    }
}

fn bad_ranks_and_ids_are_refused() {
    Processes::new(1).run(|_| {
        gpu::select(0);
        for (ranks, rank) in [(2, 2), (2, -1), (0, 0), (-1, 0), (i32::MAX, 0)] {
            ncclCommInitRank(&mut Comm(0), ranks, new_id(), rank).fails(INVALID_ARGUMENT, &["rank"]);
        }
        for ranks in [0, -1] {
            ncclCommInitAll(&mut Comm(0), ranks, ptr::null()).fails(INVALID_ARGUMENT, &[&ranks.to_string()]);
        }
        for byte in [0, 0xff] {
            ncclCommInitRank(&mut Comm(0), 2, UniqueId([byte; 128]), 0).fails(INVALID_ARGUMENT, &["id"]);
        }
        assert!(new_id() != new_id());
    });
}

/// Runs `body` in each of `count` processes, which start together and share an id. None ends before all have.
fn with_id(processes: Processes, count: usize, body: impl Fn(usize, UniqueId)) {
    let (id, together) = (Slot::new(), Barrier::new(count));
    processes.run(|index| {
        let id = share_id(&id, index == 0);
        together.wait();
        body(index, id);
        together.wait();
    });
}

fn absent_ranks_are_listed() {
    with_id(Processes::new(3).variable("RCCL_CONNECT_TIMEOUT", 1), 3, |index, id| {
        let start = Instant::now();
        Rank::unconnected([0, 1, 5][index], 7).join(id).fails(TIMEOUT, &["EI0015", "ranks 2-4,6"]);
        assert_within(Duration::from_secs(1) + PROMPTLY, start);
    });
}

/// Rank 3 never comes, so the others are still waiting when one of them dies.
fn a_rank_killed_while_it_waits() {
    for victim in [0, 2] {
        let (id, together, gone) = (Slot::new(), Barrier::new(3), Slot::new());
        Processes::new(3).victim(victim).run(|index| {
            let (mut rank, id) = (Rank::unconnected(index, 4), share_id(&id, index == 0));
            together.wait();
            std::thread::scope(|scope| {
                if index == victim {
                    scope.spawn(|| {
                        pause(300);
                        gone.set(Instant::now());
                        die()
                    });
                }
                rank.join(id).fails(REMOTE_ERROR, &[&format!("culprit: rank {victim}")]);
                assert_within(PROMPTLY, gone.wait());
            });
        });
    }
}

/// Wherever it dies, each survivor is told, by init or by its first call. If it never arrived, that takes
/// the timeout.
fn a_rank_killed_at_any_point_of_init() {
    for step in 1..=24u64 {
        let (id, together, told) = (Slot::new(), Barrier::new(3), Barrier::new(2));
        let victim = 1 + step as usize % 2;
        Processes::new(3).victim(victim).variable("RCCL_CONNECT_TIMEOUT", 1).run(|index| {
            let (mut rank, id) = (Rank::unconnected(index, 3), share_id(&id, index == 0));
            ncclGetVersion(&mut 0).succeeds();
            together.wait();
            if index == victim {
                std::thread::spawn(move || {
                    std::thread::sleep(Duration::from_micros(200 + 8 * step * step));
                    die()
                });
                let _killed = rank.join(id);
                return pause(5000);
            }
            let start = Instant::now();
            let status = rank.join(id).and_then(|| Call::sum(1).stage(&rank).complete());
            status.fails(
                if status == TIMEOUT { TIMEOUT } else { REMOTE_ERROR },
                &[&format!("culprit: rank {victim}")],
            );
            assert_within(Duration::from_secs(1) + PROMPTLY, start);
            told.wait();
        });
    }
}

fn ranks_that_disagree() {
    with_id(Processes::new(2), 2, |index, id| {
        Rank::unconnected(index, 2 + index).join(id).fails(INVALID_USAGE, &["2", "3"]);
    });
    with_id(Processes::new(2), 2, |_, id| Rank::unconnected(1, 2).join(id).fails(INVALID_USAGE, &["rank 1"]));
}

fn a_late_rank_is_awaited() {
    with_id(Processes::new(3), 3, |index, id| {
        let mut rank = Rank::unconnected(index, 3);
        pause(if index == 0 { 1200 } else { 0 });
        rank.join(id).succeeds();
        Call::sum(10).run(&rank);
    });
}

fn an_id_whose_maker_has_gone() {
    let id = Slot::new();
    Processes::new(1).run(|_| id.set(new_id()));
    Processes::new(1).variable("RCCL_CONNECT_TIMEOUT", 1).run(|_| {
        let start = Instant::now();
        assert_ne!(Rank::unconnected(0, 2).join(id.wait()), SUCCESS);
        assert!(Comm::NULL.last_error().contains("127.0.0.1"), "{}", Comm::NULL.last_error());
        assert_within(Duration::from_secs(1) + PROMPTLY, start);
    });
}

/// There is no network transport yet, so ranks on different nodes cannot be served.
fn distinct_host_ids_are_refused() {
    let id = Slot::new();
    Processes::new(2).run(|index| {
        // SAFETY: the process has one thread until it loads the library.
        unsafe { std::env::set_var("NCCL_HOSTID", format!("node-{index}")) };
        Rank::unconnected(index, 2).join(share_id(&id, index == 0)).fails(INVALID_USAGE, &["node"]);
    });
}

fn one_bad_setting_fails_every_rank() {
    for (name, value) in [("RCCL_BACKEND", "opencl"), ("RCCL_CONNECT_TIMEOUT", "soon")] {
        with_id(Processes::new(3), 3, |index, id| {
            let start = Instant::now();
            if index == 1 {
                // SAFETY: this rank has not loaded the library yet, so the process has one thread.
                unsafe { std::env::set_var(name, value) };
            }
            let code = if index == 1 { INVALID_ARGUMENT } else { REMOTE_ERROR };
            ncclCommInitRank(&mut Comm(0), 3, id, index as i32).fails(code, &["EI0001", name, value]);
            assert_within(PROMPTLY, start);
        });
    }
}
