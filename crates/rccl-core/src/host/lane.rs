//! A host rank's memory, and the loop that runs one task on it to its end.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use kernels::{Address, Cpu, Cursor, Port, Progress, Stall, Task};
use rccl_algo::Planner;
use rccl_device::host::SharedMemory;

use super::code::{Code, Context};
use super::crowding::Crowding;
use super::fabric;
use super::wait::Patience;
use crate::Result;
use crate::health::Health;

/// How often a step polls before it returns to the caller's loop: a few microseconds, which covers most waits.
const SPINS: u32 = 128;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "the executor reaches it by address")] [u8; 64]);

/// All that running a task needs. In its tasks, extents are given by their addresses.
pub(super) struct Lane {
    context: Context,
    pub(super) crowded: bool,
    crowding: Crowding,
    pub(super) planner: Planner,
    pub(super) health: Arc<Health>,
    _memory: (SharedMemory, Vec<CacheLine>),
}

impl Lane {
    pub(super) fn new(
        arenas: SharedMemory,
        port: Port,
        planner: Planner,
        cpu: Cpu,
        crowding: Crowding,
        health: Arc<Health>,
    ) -> Self {
        let mut scratch = vec![CacheLine([0; 64]); port.layout.scratch_bytes().div_ceil(64) as usize];
        let paths = vec![Cell::default(); port.layout.ranks as usize].into();
        let context = Context { port, cpu, scratch: scratch.as_mut_ptr() as Address, paths };
        Self { context, crowded: crowding.alone, crowding, planner, health, _memory: (arenas, scratch) }
    }

    /// Notes that the program runs this rank's calls on streams, as its peers probably do.
    pub(super) fn count_stream_threads(&mut self) {
        self.crowded = self.crowding.with_streams;
    }

    #[inline(always)]
    pub(super) fn doorbell(&self) -> &AtomicU32 {
        // SAFETY: the arena is mapped for as long as `self` lives.
        unsafe { fabric::doorbell(self.context.port.arena) }
    }

    /// Does what can be done of a task without waiting.
    ///
    /// # Safety
    /// The task and its code were planned for this rank, its buffers are valid, and the cursor is its own.
    #[inline(always)]
    pub(super) unsafe fn advance(&mut self, task: &Task, code: Code, cursor: &mut Cursor) -> Progress {
        // SAFETY: as this function's own.
        unsafe { code.0(&self.context, task, cursor, 0) }
    }

    /// The peer that a waiting task needs, if it still needs one; or the reason to stop waiting.
    ///
    /// # Safety
    /// As [`Lane::advance`], which has just answered `Waiting`.
    #[cold]
    pub(super) unsafe fn diagnose(&mut self, task: &Task, cursor: &Cursor) -> Result<Option<u32>> {
        self.health.check()?;
        // SAFETY: as this function's own.
        match unsafe { self.context.executor(task, 0).diagnose(cursor) } {
            Stall::Over => Ok(None),
            Stall::On(peer) => Ok(Some(peer)),
            Stall::Fault(fault) => Err(self.health.found(fault)),
        }
    }

    /// Runs one task to its end.
    ///
    /// # Safety
    /// The task and its code were planned for this rank, and its buffers are valid.
    #[inline(always)]
    pub(super) unsafe fn complete(&mut self, task: &Task, code: Code) -> Result<()> {
        let (mut cursor, spins) = (Cursor::default(), if self.crowded { 0 } else { SPINS });
        // SAFETY: as this function's own.
        unsafe {
            match code.0(&self.context, task, &mut cursor, spins) {
                Progress::Done => Ok(()),
                progress => self.persevere(task, code, cursor, spins, progress),
            }
        }
    }

    #[inline(never)]
    unsafe fn persevere(
        &mut self,
        task: &Task,
        code: Code,
        mut cursor: Cursor,
        spins: u32,
        mut progress: Progress,
    ) -> Result<()> {
        let mut patience = Patience::new(self.crowded);
        let outcome = loop {
            match progress {
                Progress::Done => break Ok(()),
                Progress::Moved => {
                    patience.reset(self.doorbell());
                    self.health.check()?;
                }
                Progress::Waiting if patience.pause(spins) => {}
                // SAFETY: the caller vouches for the task, which is waiting.
                Progress::Waiting => match unsafe { self.diagnose(task, &cursor) } {
                    Ok(Some(peer)) => patience.sleep(self.doorbell(), peer + 1, true),
                    Ok(None) => {}
                    Err(error) => break Err(error),
                },
            }
            // SAFETY: the caller vouches for the task.
            progress = unsafe { code.0(&self.context, task, &mut cursor, spins) };
        };
        patience.reset(self.doorbell());
        outcome
    }
}
