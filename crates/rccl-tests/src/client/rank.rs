//! What one rank of a test owns: communicators, streams and memory.

use std::cell::Cell;

use super::gpu;
use super::memory::Pool;
use super::nccl::*;
use crate::rig::{platform, poll};

/// One rank. Most tests use only its first communicator and its first stream.
pub(crate) struct Rank {
    pub index: usize,
    /// The number of ranks.
    pub count: usize,
    /// Whether its 8-bit floats are FNUZ.
    pub fnuz: bool,
    pub(super) pool: Pool,
    comms: Vec<Cell<Comm>>,
    streams: Vec<usize>,
}

impl Rank {
    /// A rank with no communicator yet. Its device is left current.
    pub(crate) fn new(index: usize, count: usize, streams: usize) -> Self {
        gpu::select(index);
        let stream = |_| if platform().is_gpu() { gpu::new_stream() } else { answer(rcclHostStreamCreate) };
        Self {
            index,
            count,
            fnuz: gpu::is_gfx942(index),
            pool: Pool::new(if count <= 8 { 256 << 20 } else { 32 << 20 }),
            comms: Vec::new(),
            streams: if streams == 0 { vec![0] } else { (0..streams).map(stream).collect() },
        }
    }

    /// A rank with the usual streams and no communicator yet.
    pub(crate) fn unconnected(index: usize, count: usize) -> Self {
        Self::new(index, count, platform().is_gpu().into())
    }

    /// Calls `ncclCommInitRank`. A communicator that it makes replaces any that has ended.
    pub(crate) fn join(&mut self, id: UniqueId) -> Status {
        let mut comm = Comm::NULL;
        ncclCommInitRank(&mut comm, self.count as i32, id, self.index as i32).and_then(|| {
            self.adopt(comm);
            SUCCESS
        })
    }

    pub(crate) fn adopt(&mut self, comm: Comm) {
        self.comms.retain(|comm| comm.get() != Comm::NULL);
        self.comms.push(Cell::new(comm));
    }

    pub(crate) fn comm(&self) -> Comm {
        self.nth_comm(0)
    }

    /// Communicator `n`, counting round and round.
    pub(crate) fn nth_comm(&self, n: usize) -> Comm {
        self.comms[n % self.comms.len()].get()
    }

    pub(crate) fn stream(&self) -> usize {
        self.nth_stream(0)
    }

    /// Stream `n`, counting round and round.
    pub(crate) fn nth_stream(&self, n: usize) -> usize {
        self.streams[n % self.streams.len()]
    }

    /// Whether nothing is queued on any of its streams.
    pub(crate) fn is_idle(&self) -> bool {
        gpu::select(self.index);
        self.streams.iter().all(|&stream| match platform().is_gpu() {
            true => gpu::is_idle(stream),
            false => stream == 0 || rcclHostStreamQuery(stream) != IN_PROGRESS,
        })
    }

    /// Waits, as a careful program does, until its work is complete or a communicator has failed.
    pub(crate) fn finish(&self) -> Status {
        let failure =
            || self.comms.iter().map(|comm| comm.get().async_error()).find(|&error| error != SUCCESS);
        poll(|| if self.is_idle() { Some(self.synchronize()) } else { failure() })
    }

    /// Waits for its streams, without looking at its communicators.
    pub(crate) fn synchronize(&self) -> Status {
        gpu::select(self.index);
        self.streams.iter().fold(SUCCESS, |status, &stream| {
            if platform().is_gpu() {
                gpu::synchronize(stream);
            } else if stream != 0 {
                return status.and_then(|| rcclHostStreamSynchronize(stream));
            }
            status
        })
    }

    /// Takes its first communicator, which the caller must end.
    pub(crate) fn release(&self) -> Comm {
        self.comms[0].replace(Comm::NULL)
    }

    /// Aborts its first communicator, and sees that this lets its streams drain.
    pub(crate) fn abort(&self) {
        ncclCommAbort(self.release()).succeeds();
        let _reported_earlier = self.synchronize();
    }

    /// Destroys the communicators that it still has.
    pub(crate) fn tear_down(&self) {
        for comm in self.comms.iter().map(|comm| comm.replace(Comm::NULL)).filter(|&comm| comm != Comm::NULL)
        {
            ncclCommDestroy(comm).succeeds();
        }
    }
}
