//! Runs a host rank's calls: one straight through, or a group's queues in turn.

use std::sync::Arc;

use kernels::{Address, Cursor, Progress, Route};

use super::code::Code;
use super::direct::{self, Direct};
use super::engine::Running;
use super::fabric::ANY_SENDER;
use super::lane::Lane;
use super::plans::Plans;
use super::wait::Patience;
use crate::health::Health;
use crate::work::Work;
use crate::{Call, Result};

/// A queue's tasks that have yet to end, as indices into the work.
struct Strand {
    task: usize,
    end: usize,
    cursor: Cursor,
}

/// A host rank's data plane.
pub(super) struct Runner {
    pub(super) lane: Lane,
    plans: Plans,
    direct: Direct,
    work: Work,
    strands: Vec<Strand>,
}

impl Runner {
    pub(super) fn new(lane: Lane) -> Self {
        let direct = Direct::new(lane.planner.layout.ranks);
        Self { lane, plans: Plans::EMPTY, direct, work: Work::default(), strands: Vec::new() }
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
            let (task, code) = self.plans.get(&self.lane.planner, call);
            self.lane.complete(task, code)
        }
    }

    /// If `calls` are two, of which one is a send that can leave whole at once, makes it and returns the other.
    /// That takes the commonest group, an exchange, past the queues.
    ///
    /// # Safety
    /// The calls have been admitted, and their buffers are valid.
    #[inline(always)]
    pub(super) unsafe fn send_ahead<'a>(&mut self, calls: &'a [Call]) -> Option<&'a Call> {
        let [first, second] = calls else { return None };
        let (send, other) = if first.route == Route::Outward { (first, second) } else { (second, first) };
        if send.route != Route::Outward || send.is_with_self(self.lane.planner.rank) {
            return None;
        }
        let (task, code) = self.plans.get(&self.lane.planner, send);
        let whole = task.schedule.shape.chunks == 1;
        // SAFETY: as this function's own. A send of one chunk that has to wait has done nothing.
        (whole && unsafe { self.lane.advance(task, code, &mut Cursor::default()) } == Progress::Done)
            .then_some(other)
    }

    /// Makes `calls` the work that [`run_together`] runs.
    pub(super) fn load(&mut self, calls: &[Call]) {
        let Self { lane, plans, direct, work, strands } = self;
        work.build(&lane.planner, calls, |call, tasks| {
            if direct::applies(call, &lane.planner) {
                tasks.extend(direct.declining(&lane.planner, call));
            } else {
                tasks.push(*plans.get(&lane.planner, call).0);
            }
        });
        for task in &mut work.tasks {
            task.buffers.extents =
                work.extents.as_ptr().wrapping_add(task.buffers.extents as usize) as Address;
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
            match unsafe { lane.advance(&work.tasks[strand.task], Code::GENERAL, &mut strand.cursor) } {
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
            stalled = !patience.pause(0);
        }
    }
    outcome
}
