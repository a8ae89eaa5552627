//! Drives a host rank's executor: one call straight through, or a group's queues in turn.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use kernels::{Address, Cpu, Cursor, Executor, Kind, Port, Progress, Stall, Task};
use rccl_algo::Planner;
use rccl_device::host::SharedMemory;

use super::arena::{self, ANY_SENDER, SharedCaches};
use super::direct::{self, Direct};
use super::engine::Running;
use super::wait::Patience;
use crate::health::Health;
use crate::work::{self, Work};
use crate::{Call, Result};

/// All that running a task needs.
pub(super) struct Lane {
    _arenas: SharedMemory,
    port: Port,
    cpu: Cpu,
    scratch: Vec<CacheLine>,
    crowded: bool,
    pub(super) planner: Planner,
    pub(super) health: Arc<Health>,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "the executor reaches it by address")] [u8; 64]);

impl Lane {
    #[inline(always)]
    fn executor(&mut self) -> Executor<'_, Cpu, SharedCaches> {
        let scratch = self.scratch.as_mut_ptr() as Address;
        Executor { machine: self.cpu, fabric: SharedCaches, port: &self.port, scratch, channel: 0 }
    }

    #[inline(always)]
    fn doorbell(&self) -> &AtomicU32 {
        // SAFETY: the arena is mapped for as long as `self` lives.
        unsafe { arena::doorbell(self.port.arena) }
    }

    #[inline(never)]
    unsafe fn advance(&mut self, task: &Task, cursor: &mut Cursor) -> Progress {
        // SAFETY: the caller vouches for the task, and has the rank to itself.
        unsafe { self.executor().advance(std::ptr::from_ref(task) as Address, cursor) }
    }

    /// The peer that a waiting task needs, if it still needs one; or the reason to stop waiting.
    #[cold]
    unsafe fn diagnose(&mut self, task: &Task, cursor: &Cursor) -> Result<Option<u32>> {
        self.health.check()?;
        // SAFETY: the caller vouches for the task, which is waiting.
        match unsafe { self.executor().diagnose(std::ptr::from_ref(task) as Address, cursor) } {
            Stall::Over => Ok(None),
            Stall::On(peer) => Ok(Some(peer)),
            Stall::Fault(fault) => Err(self.health.found(fault)),
        }
    }

    /// Runs one task to its end.
    ///
    /// # Safety
    /// The task was planned for this rank, and its buffers are valid.
    #[inline(always)]
    pub(super) unsafe fn complete(&mut self, task: &Task) -> Result<()> {
        let (mut cursor, mut patience) = (Cursor::default(), Patience::new(self.crowded));
        // SAFETY: as this function's own.
        let outcome = unsafe {
            loop {
                match self.advance(task, &mut cursor) {
                    Progress::Done => break Ok(()),
                    Progress::Moved => {
                        patience.reset(self.doorbell());
                        self.health.check()?;
                    }
                    Progress::Waiting if patience.pause() => {}
                    Progress::Waiting => match self.diagnose(task, &cursor) {
                        Ok(Some(peer)) => patience.sleep(self.doorbell(), peer + 1, true),
                        Ok(None) => {}
                        Err(error) => break Err(error),
                    },
                }
            }
        };
        patience.reset(self.doorbell());
        outcome
    }
}

/// The schedules of recent calls, each in the task that last ran it.
struct Plans([Option<Task>; Self::SIZE]);

impl Plans {
    const SIZE: usize = 64;

    #[inline(always)]
    fn task(&mut self, planner: &Planner, call: &Call) -> &Task {
        let (signature, root) = (call.operation.signature(), call.operation.root);
        let key = signature.call ^ signature.count << 20 ^ u64::from(root) << 4 ^ (call.route as u64) << 14;
        let place =
            &mut self.0[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - Self::SIZE.ilog2())) as usize];
        // An AlltoAllv's schedule depends on its extents.
        let known = place.as_ref().is_some_and(|Task { schedule, .. }| {
            let shape = &schedule.shape;
            shape.signature == signature && shape.root == root && shape.route == call.route
        }) && call.operation.kind != Kind::AlltoAllv;
        if !known {
            *place = None;
        }
        let task = place.get_or_insert_with(|| work::task(planner, call));
        task.buffers = call.buffers;
        point_at(task, call.extents.as_ptr() as Address);
        task
    }
}

/// Tells a task, which must then stay where it is, the address of its extents.
#[inline(always)]
pub(super) fn point_at(task: &mut Task, extents: Address) {
    task.buffers.extents = extents.wrapping_sub(std::ptr::from_ref(task) as Address);
}

/// A queue's tasks that have yet to end, as indices into the work.
struct Strand {
    task: usize,
    end: usize,
    cursor: Cursor,
}

/// A host rank's data plane.
pub(super) struct Runner {
    lane: Lane,
    plans: Plans,
    direct: Direct,
    work: Work,
    strands: Vec<Strand>,
}

impl Runner {
    pub(super) fn new(
        arenas: SharedMemory,
        port: Port,
        planner: Planner,
        cpu: Cpu,
        crowded: bool,
        health: Arc<Health>,
    ) -> Self {
        let scratch = vec![CacheLine([0; 64]); port.layout.scratch_bytes().div_ceil(64) as usize];
        Self {
            lane: Lane { _arenas: arenas, port, cpu, scratch, crowded, planner, health },
            plans: Plans([None; _]),
            direct: Direct::new(port.layout.ranks),
            work: Work::default(),
            strands: Vec::new(),
        }
    }

    pub(super) fn health(&self) -> &Arc<Health> {
        &self.lane.health
    }

    /// Runs one call to its end.
    ///
    /// # Safety
    /// The call has been admitted and is not with the rank itself, and its buffers are valid.
    #[inline(always)]
    pub(super) unsafe fn run(&mut self, call: &Call) -> Result<()> {
        // SAFETY: as this function's own.
        unsafe {
            if direct::applies(call, &self.lane.planner) {
                return self.direct.all_reduce(&mut self.lane, call);
            }
            self.lane.complete(self.plans.task(&self.lane.planner, call))
        }
    }

    /// Makes `calls` the work that [`run_together`] runs.
    pub(super) fn load(&mut self, calls: &[Call]) {
        let Self { lane, plans, direct, work, strands } = self;
        work.build(&lane.planner, calls, |call, tasks| {
            if direct::applies(call, &lane.planner) {
                tasks.extend(direct.declining(&lane.planner, call));
            } else {
                tasks.push(*plans.task(&lane.planner, call));
            }
        });
        for task in &mut work.tasks {
            point_at(task, work.extents.as_ptr().wrapping_add(task.buffers.extents as usize) as Address);
        }
        strands.clear();
        strands.extend(work.queues.iter().map(|queue| Strand {
            task: queue.first as usize,
            end: (queue.first + queue.tasks) as usize,
            cursor: Cursor::default(),
        }));
    }

    /// Gives every unfinished queue a turn.
    unsafe fn sweep(&mut self) -> Result<Progress> {
        let Self { lane, work, strands, .. } = self;
        let mut progress = Progress::Waiting;
        strands.retain_mut(|strand| {
            // SAFETY: the caller vouches for the loaded calls.
            match unsafe { lane.advance(&work.tasks[strand.task], &mut strand.cursor) } {
                Progress::Waiting => return true,
                Progress::Moved => {}
                Progress::Done => (strand.task, strand.cursor) = (strand.task + 1, Cursor::default()),
            }
            progress = Progress::Moved;
            strand.task < strand.end
        });
        if strands.is_empty() { Ok(Progress::Done) } else { lane.health.check().map(|()| progress) }
    }

    /// Fails if any queue, all of which are waiting, can never finish.
    unsafe fn diagnose(&mut self) -> Result<()> {
        let Self { lane, work, strands, .. } = self;
        strands.iter().try_for_each(|strand| {
            // SAFETY: the caller vouches for the loaded calls.
            unsafe { lane.diagnose(&work.tasks[strand.task], &strand.cursor) }.map(drop)
        })
    }
}

/// Runs the loaded work of several ranks on this thread. Each rank is let go as soon as it has finished or failed.
/// Returns the first error.
///
/// # Safety
/// The loaded calls have been admitted, and their buffers are valid.
pub(super) unsafe fn run_together(ranks: &mut [Option<Running<'_>>]) -> Result<()> {
    let mut outcome = Ok(());
    let crowded = ranks.iter_mut().flatten().any(|rank| rank.runner().lane.crowded);
    let (mut patience, mut stalled) = (Patience::new(crowded), false);
    // The thread sleeps on the doorbell of the first unfinished rank.
    while let Some(first) = ranks.iter().position(Option::is_some) {
        let (mut moved, mut unfinished) = (false, 0);
        for (index, place) in ranks.iter_mut().enumerate().skip(first) {
            let Some(runner) = place.as_mut().map(Running::runner) else { continue };
            // SAFETY: as this function's own.
            let progress = match unsafe { runner.sweep() } {
                // SAFETY: the same.
                Ok(Progress::Waiting) if stalled => unsafe { runner.diagnose() }.map(|()| Progress::Waiting),
                other => other,
            };
            moved |= progress != Ok(Progress::Waiting);
            if let Ok(Progress::Waiting | Progress::Moved) = progress {
                unfinished += 1;
                continue;
            }
            if index == first {
                patience.reset(runner.lane.doorbell());
            }
            outcome = outcome.and(progress.map(drop));
            *place = None;
        }
        let Some(doorbell) = ranks[first].as_mut().map(|rank| rank.runner().lane.doorbell()) else {
            continue;
        };
        if moved {
            patience.reset(doorbell);
            stalled = false;
        } else if stalled {
            patience.sleep(doorbell, ANY_SENDER, unfinished == 1);
        } else {
            stalled = !patience.pause();
        }
    }
    outcome
}
