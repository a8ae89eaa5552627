//! A job: ranks spread over processes and threads, each with its communicators made and ready.

use std::ptr;

use super::{Processes, Slot, platform};
use crate::client::nccl::*;
use crate::client::{Rank, gpu};

/// How many ranks there are, and who drives them.
#[derive(Clone)]
pub(crate) struct Job {
    processes: Processes,
    threads_per_process: usize,
    ranks_per_thread: usize,
    ranks: usize,
    init_all: bool,
    communicators: usize,
    streams: usize,
}

impl Job {
    /// Each of `processes` has `threads`, and each of those drives `ranks` ranks, in groups.
    pub(crate) fn shaped(processes: usize, threads: usize, ranks: usize) -> Self {
        Self {
            processes: Processes::new(processes),
            threads_per_process: threads,
            ranks_per_thread: ranks,
            ranks: processes * threads * ranks,
            init_all: false,
            communicators: 1,
            streams: platform().is_gpu().into(),
        }
    }

    /// A process for each rank.
    pub(crate) fn processes(ranks: usize) -> Self {
        Self::shaped(ranks, 1, 1)
    }

    /// One process, with a thread for each rank.
    pub(crate) fn threads(ranks: usize) -> Self {
        Self::shaped(1, ranks, 1)
    }

    /// One thread, which makes every rank with `ncclCommInitAll`.
    pub(crate) fn init_all(ranks: usize) -> Self {
        Self { init_all: true, ..Self::shaped(1, 1, ranks) }
    }

    /// Gives each rank this many communicators, all over the same ranks.
    pub(crate) fn communicators(self, communicators: usize) -> Self {
        Self { communicators, ..self }
    }

    /// Gives each rank this many streams. With none, which is the host's default, calls take the null stream.
    pub(crate) fn streams(self, streams: usize) -> Self {
        Self { streams, ..self }
    }

    /// See [`Processes::variable`].
    pub(crate) fn variable(self, name: &str, value: impl ToString) -> Self {
        Self { processes: self.processes.variable(name, value), ..self }
    }

    /// See [`Processes::victim`].
    pub(crate) fn victim(self, index: usize) -> Self {
        Self { processes: self.processes.victim(index), ..self }
    }

    pub(crate) fn ranks(&self) -> usize {
        self.ranks
    }

    /// Runs `body` for each rank, which must have a thread to itself, and gives what the job printed.
    pub(crate) fn each(&self, body: impl Fn(&Rank) + Sync) -> String {
        assert_eq!(self.ranks_per_thread, 1);
        self.drive(|ranks| body(&ranks[0]))
    }

    /// Runs `body` in each thread, given that thread's ranks, and then destroys their communicators.
    pub(crate) fn drive(&self, body: impl Fn(&[Rank]) + Sync) -> String {
        self.try_drive(body).unwrap_or_else(|report| panic!("{report}"))
    }

    /// [`Self::drive`], with a failure as a value.
    pub(crate) fn try_drive(&self, body: impl Fn(&[Rank]) + Sync) -> Result<String, String> {
        let ids: Vec<_> = (0..self.communicators).map(|_| Slot::new()).collect();
        let work = |thread: usize| {
            let first = thread * self.ranks_per_thread;
            let indices = first..first + self.ranks_per_thread;
            let mut ranks: Vec<_> = indices.map(|index| Rank::new(index, self.ranks, self.streams)).collect();
            ids.iter().for_each(|id| self.connect(&mut ranks, id));
            body(&ranks);
            ranks.iter().for_each(Rank::tear_down);
        };
        self.processes.try_run(|process| {
            let first = process * self.threads_per_process;
            std::thread::scope(|scope| {
                for thread in first + 1..first + self.threads_per_process {
                    scope.spawn(move || work(thread));
                }
                work(first);
            });
        })
    }

    fn connect(&self, ranks: &mut [Rank], id: &Slot<UniqueId>) {
        let mut comms = vec![Comm::NULL; ranks.len()];
        if self.init_all {
            let devices: Vec<_> = ranks.iter().map(|rank| gpu::device_of(rank.index)).collect();
            let list = if platform().is_gpu() { devices.as_ptr() } else { ptr::null() };
            ncclCommInitAll(comms.as_mut_ptr(), self.ranks as i32, list).succeeds();
        } else {
            let id = share_id(id, ranks[0].index == 0);
            group_if(ranks.len() > 1, || {
                for (rank, comm) in ranks.iter().zip(&mut comms) {
                    gpu::select(rank.index);
                    ncclCommInitRank(comm, self.ranks as i32, id, rank.index as i32).succeeds();
                }
            })
            .succeeds();
        }
        ranks.iter_mut().zip(comms).for_each(|(rank, comm)| rank.adopt(comm));
    }
}
