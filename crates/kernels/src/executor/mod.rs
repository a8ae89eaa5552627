//! Runs a task's steps. Nothing here waits: [`Executor::advance`] does what can be done and says whether it
//! got anywhere, and the caller decides how to pass the time.
//!
//! All lanes of a machine call it together and get the same answer. The fast path only tells "ready" from
//! "not ready"; finding out why not is left to [`Executor::diagnose`].

mod diagnose;
mod steps;
mod turn;

pub use diagnose::Stall;
use turn::Turn;

use crate::{Address, Fabric, Layout, Machine, Step, Task, history};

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

impl Cursor {
    /// What was achieved since `earlier`, in the same turn, by a task that now has to wait.
    #[inline(always)]
    fn since(&self, earlier: Self) -> Progress {
        if (self.step, self.served) == (earlier.step, earlier.served) {
            Progress::Waiting
        } else {
            Progress::Moved
        }
    }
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

/// One channel of one rank's task.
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
    /// The task.
    pub task: &'a Task,
    /// What the task's [`Buffers::extents`](crate::Buffers::extents) is counted from.
    pub origin: Address,
    /// How many more times a line that has not arrived is polled before the step says that it has to wait.
    pub spins: u32,
}

impl<'a, M: Machine, F: Fabric> Executor<'a, M, F> {
    /// Runs the task from `cursor`, for at most one turn of its loop.
    ///
    /// # Safety
    /// The port's arenas and the task's buffers are mapped, the schedule was made for this port, and the
    /// cursor has been used with this task and channel only. Tasks that share a link run one after another.
    #[inline(always)]
    pub unsafe fn advance(&self, cursor: &mut Cursor) -> Progress {
        let shape = &self.task.schedule.shape;
        if self.channel >= shape.width() {
            return Progress::Done;
        }
        let entered = *cursor;
        // SAFETY: as this function's own.
        unsafe {
            self.open(cursor);
            while cursor.step < shape.steps {
                let turn = self.turn(cursor);
                if turn.is_due() && !turn.run(&mut cursor.served) {
                    return cursor.since(entered);
                }
                (cursor.step, cursor.served) = (cursor.step + 1, 0);
            }
            (cursor.turn, cursor.step) = (cursor.turn + 1, 0);
            if self.chunk(cursor.turn.saturating_sub(shape.lag.into())) < shape.chunks {
                return Progress::Moved;
            }
            self.close()
        }
    }

    /// [`Executor::advance`] for a task of one chunk whose steps, at most three, are known when the caller is
    /// compiled. The same code then becomes a straight line.
    ///
    /// # Safety
    /// As [`Executor::advance`]. The task has one chunk and these steps, and the channel is 0.
    #[inline(always)]
    pub unsafe fn advance_through(&self, steps: &'a [Step], cursor: &mut Cursor) -> Progress {
        let entered = *cursor;
        // SAFETY: as this function's own.
        unsafe {
            self.open(cursor);
            let done =
                self.pass(steps, 0, cursor) && self.pass(steps, 1, cursor) && self.pass(steps, 2, cursor);
            if done { self.close() } else { cursor.since(entered) }
        }
    }

    /// Gets the cursor past step `index` of `steps`, if there is one. False if that has to wait.
    #[inline(always)]
    unsafe fn pass(&self, steps: &'a [Step], index: u8, cursor: &mut Cursor) -> bool {
        if let Some(step) = steps.get(usize::from(index))
            && cursor.step == index
        {
            // SAFETY: the caller vouches for the task.
            if !unsafe { Turn::new(*self, step, 0) }.run(&mut cursor.served) {
                return false;
            }
            (cursor.step, cursor.served) = (index + 1, 0);
        }
        true
    }

    #[inline(always)]
    unsafe fn open(&self, cursor: &mut Cursor) {
        let shape = &self.task.schedule.shape;
        if !cursor.begun && shape.opens && self.channel == 0 {
            // SAFETY: the arena is mapped.
            unsafe { history::record(self.machine, self.port.arena, self.sequence(), shape.signature) };
        }
        cursor.begun = true;
    }

    #[inline(always)]
    unsafe fn close(&self) -> Progress {
        if self.task.schedule.shape.closes && self.channel == 0 {
            if self.machine.lane() == 0 {
                // SAFETY: the arena is mapped, and a barrier has ended the last step that read the word.
                unsafe { self.machine.store(self.port.arena + Layout::SEQUENCE, self.sequence()) };
            }
            self.machine.barrier();
        }
        Progress::Done
    }

    /// The chunk that this channel works on in its turn number `turn`.
    #[inline(always)]
    fn chunk(&self, turn: u64) -> u64 {
        u64::from(self.channel) + turn * u64::from(self.task.schedule.shape.channels)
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
    unsafe fn turn(&self, cursor: &Cursor) -> Turn<'a, M, F> {
        // SAFETY: the caller vouches for the task, and the cursor is at one of its steps.
        unsafe {
            let step = self.task.schedule.steps.get_unchecked(usize::from(cursor.step));
            let chunk = cursor.turn.checked_sub(step.lag.into()).map_or(u64::MAX, |turn| self.chunk(turn));
            Turn::new(*self, step, chunk)
        }
    }
}
