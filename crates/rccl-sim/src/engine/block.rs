//! One resident block: its lanes are coroutines, resumed in random order for random stretches.
//!
//! Only barriers keep lanes in step, so code that lacks one reads stale data here.

use super::lane::{Hardware, Lane, LaneState, Shared, Site, Stop};
use super::{Fault, Launch};
use crate::settings::Ordinal;
use crate::status::Status;
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult};
use fastrand::Rng;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

const STACK_BYTES: usize = 256 << 10;

/// A lane is interrupted after at most 2 to this power accesses. Short stretches are as likely as long ones.
const LONGEST_STRETCH_BITS: u32 = 12;

/// The most stretches in a turn, for each lane.
const STRETCHES_PER_LANE: usize = 16;

/// How much longer a waiting block's turn may be, so that it gets from one pause to the next.
const WAITING_ALLOWANCE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Working,
    /// It has paused since it last wrote outside its scratch, and that was before this turn.
    Waiting,
    Finished,
}

pub(super) struct Block {
    shared: Rc<Shared>,
    lanes: Vec<Coroutine<(), Stop, ()>>,
    /// Each lane that has not returned is in one of these three.
    runnable: Vec<usize>,
    paused: Vec<usize>,
    arrived: Vec<usize>,
    /// The barrier that `arrived` are at, and whether all of them voted true.
    barrier: Option<(Site, bool)>,
    waiting: bool,
}

impl Block {
    pub(super) fn new(
        hardware: Rc<Hardware>,
        launch: Arc<Launch>,
        device: Ordinal,
        index: u32,
        stacks: &mut Vec<DefaultStack>,
    ) -> Result<Self, Fault> {
        let shared = Rc::new(Shared::new(hardware, launch, device, index));
        let start = |index| {
            let stack =
                stacks.pop().map_or_else(|| DefaultStack::new(STACK_BYTES), Ok).map_err(|error| Fault {
                    status: Status::OUT_OF_RESOURCES,
                    cause: format!("no stack for another lane ({error}); lower RCCL_SIM_LANES"),
                })?;
            let pointer = Rc::as_ptr(&shared);
            Ok(Coroutine::with_stack(stack, move |yielder, ()| {
                // SAFETY: only `take_turn` resumes a lane, while its block holds `shared`.
                let block = unsafe { &*pointer };
                (block.launch.kernel.entry)(Lane(&LaneState { block, yielder, index }));
            }))
        };
        let lanes = (0..shared.launch.lanes).map(start).collect::<Result<Vec<_>, _>>()?;
        let runnable = (0..lanes.len()).collect();
        Ok(Self {
            shared,
            lanes,
            runnable,
            paused: Vec::new(),
            arrived: Vec::new(),
            barrier: None,
            waiting: false,
        })
    }

    /// Abandons the lanes wherever they are.
    pub(super) fn into_stacks(self) -> impl Iterator<Item = DefaultStack> {
        self.lanes.into_iter().map(|mut lane| {
            // SAFETY: nothing on a lane's stack has a destructor or is borrowed from outside.
            unsafe { lane.force_reset() };
            lane.into_stack()
        })
    }

    fn fault(&self, status: Status, lane: usize, cause: &str) -> Fault {
        let (kernel, block) = (self.shared.launch.kernel.name, self.shared.index);
        Fault { status, cause: format!("{kernel}, block {block}, lane {lane}: {cause}") }
    }

    /// Runs for a while, or until every lane has paused or waits for one that has.
    pub(super) fn take_turn(&mut self, random: &mut Rng) -> Result<Turn, Fault> {
        self.runnable.append(&mut self.paused);
        let mut budget = random.usize(1..=STRETCHES_PER_LANE * self.lanes.len()) * WAITING_ALLOWANCE;
        let mut wrote = false;
        while budget > 0 && !self.runnable.is_empty() {
            let lane = self.runnable.swap_remove(random.usize(..self.runnable.len()));
            let longest = 1 << random.u32(..=LONGEST_STRETCH_BITS);
            self.shared.accesses_left.set(random.u32(..longest));
            self.resume(lane)?;
            wrote |= self.shared.wrote.take();
            budget = budget.saturating_sub(if self.waiting { 1 } else { WAITING_ALLOWANCE });
            if self.runnable.is_empty() && self.paused.is_empty() {
                let Some((site, verdict)) = self.barrier.take() else { return Ok(Turn::Finished) };
                if self.arrived.len() < self.lanes.len() {
                    let cause = format!("waits at the barrier at {site}, but other lanes have returned");
                    return Err(self.fault(Status::LAUNCH_FAILED, self.arrived[0], &cause));
                }
                self.shared.verdict.set(verdict);
                self.runnable.append(&mut self.arrived);
            }
        }
        Ok(if self.waiting && !wrote { Turn::Waiting } else { Turn::Working })
    }

    /// Runs one lane until it stops, and files it by the reason.
    fn resume(&mut self, lane: usize) -> Result<(), Fault> {
        let stopped = catch_unwind(AssertUnwindSafe(|| self.lanes[lane].resume(())));
        self.waiting &= !self.shared.wrote.get();
        match stopped.map_err(|_| self.fault(Status::LAUNCH_FAILED, lane, "panicked"))? {
            CoroutineResult::Return(()) => {}
            CoroutineResult::Yield(Stop::Interrupted) => self.runnable.push(lane),
            CoroutineResult::Yield(Stop::Paused) => {
                self.waiting = true;
                self.paused.push(lane);
            }
            CoroutineResult::Yield(Stop::Barrier(site, vote)) => {
                let (first, so_far) = self.barrier.unwrap_or((site, true));
                if first != site {
                    let cause =
                        format!("waits at the barrier at {site}, but lane {} at {first}", self.arrived[0]);
                    return Err(self.fault(Status::LAUNCH_FAILED, lane, &cause));
                }
                self.barrier = Some((site, so_far && vote));
                self.arrived.push(lane);
            }
            CoroutineResult::Yield(Stop::Violated) => {
                return Err(self.fault(Status::ILLEGAL_ADDRESS, lane, &self.shared.violation.take()));
            }
        }
        Ok(())
    }
}
