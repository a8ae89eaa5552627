//! Runs a task's steps. Nothing here waits: [`Executor::advance`] does what can be done and says whether it
//! got anywhere, and the caller decides how to pass the time.
//!
//! All lanes of a machine call it together and get the same answer. The fast path only tells "ready" from
//! "not ready"; finding out why not is left to [`Executor::diagnose`].

mod diagnose;
mod steps;
mod turn;

use core::mem::offset_of;

pub use diagnose::Stall;
use turn::Turn;

use crate::{Address, Fabric, Layout, Machine, Schedule, Shape, Step, Task, history};

/// What one rank knows of its node.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Port {
    /// This rank's arena.
    pub arena: Address,
    /// This rank's [`Status`](crate::Status) words.
    pub status: Address,
    /// This rank.
    pub rank: u32,
    /// The layout of every arena.
    pub layout: Layout,
}

/// How far one channel has come in a task. The default is the start.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Cursor {
    /// Finished turns of the loop.
    turn: u64,
    /// Peers that the current step has served.
    served: u32,
    step: u8,
    begun: bool,
}

/// What [`Executor::advance`] achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// This channel's part of the task is complete.
    Done,
    /// Something was done, and more remains.
    Moved,
    /// Nothing can be done until a peer posts.
    Waiting,
}

/// One channel of one rank.
#[derive(Clone, Copy)]
pub struct Executor<'a, M, F> {
    /// The lanes.
    pub machine: M,
    /// The memory between ranks.
    pub fabric: F,
    /// The rank.
    pub port: &'a Port,
    /// [`Layout::scratch_bytes`] that the lanes share, aligned to 16 bytes. Nothing in it outlives a call.
    pub scratch: Address,
    /// The channel.
    pub channel: u32,
}

impl<'a, M: Machine, F: Fabric> Executor<'a, M, F> {
    /// Runs the [`Task`] at `task` from `cursor`, for at most one turn of its loop.
    ///
    /// # Safety
    /// The port's arenas and the task's buffers are mapped, the schedule was made for this port, and the
    /// cursor has been used with this task and channel only. Tasks that share a link run one after another.
    #[inline(always)]
    pub unsafe fn advance(&self, task: Address, cursor: &mut Cursor) -> Progress {
        // SAFETY: the caller vouches for the task, the arenas and the buffers.
        unsafe {
            let shape = self.shape(task);
            if self.channel >= shape.width() {
                return Progress::Done;
            }
            if !cursor.begun && shape.opens && self.channel == 0 {
                history::record(self.machine, self.port.arena, self.sequence(), shape.signature);
            }
            cursor.begun = true;

            let entered = (cursor.step, cursor.served);
            while cursor.step < shape.steps {
                let turn = self.turn(task, cursor);
                if turn.is_due() && !turn.run(&mut cursor.served) {
                    let stuck = entered == (cursor.step, cursor.served);
                    return if stuck { Progress::Waiting } else { Progress::Moved };
                }
                cursor.step += 1;
                cursor.served = 0;
            }
            cursor.step = 0;
            cursor.turn += 1;
            if self.chunk(shape, cursor.turn.saturating_sub(shape.lag.into())) < shape.chunks {
                return Progress::Moved;
            }
            if shape.closes && self.channel == 0 {
                if self.machine.lane() == 0 {
                    self.machine.store(self.port.arena + Layout::SEQUENCE, self.sequence());
                }
                self.machine.barrier();
            }
            Progress::Done
        }
    }

    #[inline(always)]
    unsafe fn shape(&self, task: Address) -> &'a Shape {
        // SAFETY: the caller vouches for the task.
        unsafe {
            self.machine.borrow(task + (offset_of!(Task, schedule) + offset_of!(Schedule, shape)) as u64)
        }
    }

    /// The chunk that this channel works on in its turn number `turn`.
    #[inline(always)]
    fn chunk(&self, shape: &Shape, turn: u64) -> u64 {
        u64::from(self.channel) + turn * u64::from(shape.channels)
    }

    /// The number of the collective that is running, or is next. Only channel 0 counts: it takes part in every
    /// collective, and a launch ends only when all its channels have.
    #[inline(always)]
    unsafe fn sequence(&self) -> u64 {
        // SAFETY: the word is in this rank's arena, and changes only between barriers.
        unsafe { self.machine.load::<u64>(self.port.arena + Layout::SEQUENCE) + 1 }
    }

    /// The step at `cursor`. It is no `Option`, whose niche would force the executor into a GPU's local memory.
    #[inline(always)]
    unsafe fn turn(&self, task: Address, cursor: &Cursor) -> Turn<'_, 'a, M, F> {
        let steps = task + (offset_of!(Task, schedule) + offset_of!(Schedule, steps)) as u64;
        // SAFETY: the caller vouches for the task, and the cursor is at one of its steps.
        unsafe {
            let shape = self.shape(task);
            let step: &Step = self.machine.borrow(steps + u64::from(cursor.step) * size_of::<Step>() as u64);
            let chunk =
                cursor.turn.checked_sub(step.lag.into()).map_or(u64::MAX, |turn| self.chunk(shape, turn));
            Turn::new(self, task, shape, step, chunk)
        }
    }
}
