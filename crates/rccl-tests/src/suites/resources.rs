//! What the library costs while it waits, what it holds, and that it gives everything back.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::client::Rank;
use crate::client::nccl::*;
use crate::model::{Call, Kind};
use crate::rig::{Barrier, Job, Processes, Slot, pause, platform, poll};

tests! {
    Everywhere: cycles_return_to_the_baseline;
    Host: a_waiting_rank_sleeps, failures_return_to_the_baseline, running_out_of_descriptors_is_an_error,
        communicators_share_threads_and_cost_little, an_all_to_all_of_64_ranks_stays_in_its_budget;
}

/// The first word of a field of a file in `/proc/self`.
pub(super) fn status_field(file: &str, field: &str) -> String {
    let text = fs::read_to_string(format!("/proc/self/{file}")).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    value.split_whitespace().next().unwrap().to_owned()
}

/// What this process holds of the kernel's.
#[derive(Debug)]
pub(super) struct Holdings {
    pub threads: usize,
    pub descriptors: usize,
    shared_mappings: usize,
}

impl Holdings {
    pub(super) fn now() -> Self {
        let entries = |folder| fs::read_dir(folder).unwrap().count();
        Self {
            threads: entries("/proc/self/task"),
            descriptors: entries("/proc/self/fd"),
            shared_mappings: fs::read_to_string("/proc/self/maps").unwrap().matches("/memfd:").count(),
        }
    }

    /// Fails unless the process soon holds no more than it did. Threads may take a moment to end.
    fn regain(&self) {
        let start = Instant::now();
        poll(|| {
            let now = Self::now();
            let regained = now.threads <= self.threads
                && now.descriptors <= self.descriptors
                && now.shared_mappings <= self.shared_mappings;
            assert!(regained || start.elapsed() < Duration::from_secs(3), "{now:?}, from {self:?}");
            regained.then_some(())
        });
    }
}

fn limit_descriptors(limit: usize) {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: Some(limit as u64), maximum }).unwrap();
}

/// Runs `cycle` on two ranks, each time with a new id. The first may start what lasts as long as the process.
fn cycle(cycles: usize, cycle: impl Fn(&mut Rank, UniqueId, usize)) {
    let ids: Vec<_> = (0..cycles).map(|_| Slot::new()).collect();
    Processes::new(2).run(|index| {
        let (mut rank, mut baseline) = (Rank::unconnected(index, 2), None);
        limit_descriptors(platform().by_cost(48, 128, 256));
        for (number, id) in ids.iter().enumerate() {
            cycle(&mut rank, share_id(id, index == number % 2), number);
            if number == 1 {
                baseline = Some(Holdings::now());
            }
        }
        baseline.unwrap().regain();
    });
}

fn cycles_return_to_the_baseline() {
    let done = Barrier::new(2);
    cycle(platform().by_cost(1000, 150, 20), |rank, id, number| {
        rank.join(id).succeeds();
        Call::new([Kind::Shift, Kind::AllReduce][number / 2 % 2], 100).run(rank);
        if number % 3 == 0 {
            done.wait();
            rank.abort();
        } else {
            rank.tear_down();
        }
    });
}

fn failures_return_to_the_baseline() {
    cycle(60, |rank, id, number| {
        if number % 4 < 2 {
            let (ranks, index) = (2 + rank.index as i32, rank.index as i32);
            assert_eq!(ncclCommInitRank(&mut Comm(0), ranks, id, index), INVALID_USAGE);
        } else {
            rank.join(id).succeeds();
            assert_eq!(Call::sum(1 + rank.index).stage(rank).complete(), INVALID_USAGE);
            let _failed = ncclCommDestroy(rank.release());
        }
    });
}

/// Init is given ever more descriptors until it works, so each one that it opens is refused once.
fn running_out_of_descriptors_is_an_error() {
    Processes::new(1).variable("RCCL_CONNECT_TIMEOUT", 2).run(|_| {
        ncclGetVersion(&mut 0).succeeds();
        let (mut comms, open) = ([Comm::NULL; 2], Holdings::now().descriptors - 1);
        let enough = (open..open + 64).find(|&limit| {
            limit_descriptors(limit);
            let status = ncclCommInitAll(comms.as_mut_ptr(), 2, std::ptr::null());
            assert!(status == SUCCESS || !Comm::NULL.last_error().is_empty());
            status == SUCCESS
        });
        assert!(enough.is_some_and(|limit| limit > open), "{enough:?}: {}", Comm::NULL.last_error());
    });
}

fn a_waiting_rank_sleeps() {
    let processor_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    // Rank 0 waits in a blocking call, rank 1 for a host stream, and rank 2 in init.
    let ids = [Slot::new(), Slot::new()];
    Processes::new(4).run(|index| {
        let mut rank = Rank::new(index, 3, (index == 1).into());
        let mut pair = Rank::unconnected(index % 2, 2);
        let id = share_id(&ids[0], index == 0);
        if index < 3 {
            rank.join(id).succeeds();
        }
        let (start, used) = (Instant::now(), processor_time());
        if index == 3 {
            pause(2500);
        }
        if index >= 2 {
            pair.join(share_id(&ids[1], index == 2)).succeeds();
        }
        if index < 3 {
            let staged = Call::sum(100).stage(&rank);
            staged.issue().and_then(|| rank.synchronize()).succeeds();
            let (waited, used) = (start.elapsed(), processor_time() - used);
            assert!(waited > Duration::from_secs(2) && used < waited / 20, "it used {used:?} in {waited:?}");
        }
    });
}

/// This process's share of the memory that it has touched, in KiB.
fn memory(field: &str) -> usize {
    status_field("smaps_rollup", field).parse().unwrap()
}

fn communicators_share_threads_and_cost_little() {
    let figures = [1, 10, 100].map(|communicators| {
        let slot = Slot::new();
        Job::processes(2).communicators(communicators).each(|rank| {
            (0..communicators).for_each(|communicator| Call { communicator, ..Call::sum(100) }.run(rank));
            if rank.index == 0 {
                slot.set((Holdings::now().threads, memory("Pss_Shmem") + memory("Pss_Anon")));
            }
            Call::sum(1).run(rank);
        });
        slot.wait()
    });
    let [(threads, least), .., (most_threads, most)] = figures;
    let each = most.saturating_sub(least) / 99;
    print!("({each} KiB a communicator) ");
    assert!(most_threads == threads && each < 1024, "threads and KiB: {figures:?}");
}

fn an_all_to_all_of_64_ranks_stays_in_its_budget() {
    let (together, shares) = (Barrier::new(64), [(); 64].map(|()| Slot::new()));
    Job::processes(64).each(|rank| {
        Call::new(Kind::AlltoAll, 50_000).run(rank);
        together.wait();
        shares[rank.index].set(memory("Pss_Shmem"));
        together.wait();
    });
    let mean = shares.iter().map(Slot::wait).sum::<usize>() / 64;
    print!("({mean} KiB of shared memory a rank) ");
    assert!(mean <= 16 << 10);
}
