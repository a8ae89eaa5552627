//! The two GPU kernels, and the format of their arguments.
//!
//! [`run`] executes the *work* of one call or group. Work is position-independent: a [`Queue`] table, then
//! tasks and extents wherever the offsets say; a task's extents are counted from the task.
//! It rides in the kernel's argument when it fits. Otherwise
//! launches of [`stage`] first copy it, from their own arguments, into device memory; so no launch refers to
//! host memory that would have to outlive it, and any of them can be captured in a graph.
//!
//! A queue's tasks run in order, and queues run side by side. Each channel of a queue is a *strand*; strands are
//! dealt to the blocks in turn, and a block with several moves between them, so any grid size is free of deadlock.

use crate::{
    Address, Block, Cursor, Executor, Layout, PeerWrites, Port, Progress, SCRATCH_BYTES, Stall, Status, Task,
};

/// The threads of a block. The images accept no other number.
pub const LANES: u32 = 512;
/// The `u64`s in [`run`]'s argument: a [`Header`], then up to [`INLINE_WORK_BYTES`] of work.
pub const RUN_WORDS: usize = 128;
/// The `u64`s in [`stage`]'s argument: a device address, a number of words, and those words.
pub const STAGE_WORDS: usize = 500;
/// The most work that [`run`]'s argument holds.
pub const INLINE_WORK_BYTES: usize = 8 * RUN_WORDS - size_of::<Header>();
/// The most strands that one block can be dealt.
pub const MAX_STRANDS: u32 = 272;
/// The scratch memory that is left for the executor.
pub const EXECUTOR_SCRATCH_BYTES: u64 = SCRATCH_BYTES - EXECUTOR;

const STRANDS: u64 = 8 * RUN_WORDS as u64;
const EXECUTOR: u64 = STRANDS + MAX_STRANDS as u64 * size_of::<Strand>() as u64;

/// Polls of a line before its lane gives up, which costs a barrier and a trip round the strands.
const SPINS: u32 = 8;
/// Fruitless trips before a block starts to pause between them.
const EAGER_POLLS: u32 = 8;
/// Nanoseconds between looks at why a block is stalled, each of which reads host memory.
const DIAGNOSIS_INTERVAL: u64 = 2_000_000;

/// The start of [`run`]'s argument.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(16))]
pub struct Header {
    /// The rank.
    pub port: Port,
    /// Where the work was staged, aligned to 16 bytes; 0 if it follows this header.
    pub work: Address,
    /// The queues in the work.
    pub queues: u32,
    /// The blocks in the grid: at most [`Status::MAX_BLOCKS`], and no more than there are strands.
    pub blocks: u32,
}

/// Tasks that run one after another.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(16))]
pub struct Queue {
    /// The offset in the work of the first [`Task`].
    pub first: u32,
    /// The number of tasks; at least one.
    pub tasks: u32,
    /// The number of strands: the greatest [`Shape::width`](crate::Shape::width) among the tasks.
    pub width: u32,
}

/// One channel's place in a queue.
#[derive(Clone, Copy)]
#[repr(C)]
struct Strand {
    cursor: Cursor,
    /// The offsets in the work of the current task, and of the end of the queue.
    task: u32,
    end: u32,
    channel: u32,
}

/// Copies words from the argument to device memory.
///
/// # Safety
/// The argument is as [`STAGE_WORDS`] describes, and the destination is mapped.
#[inline(always)]
pub unsafe fn stage<B: Block>(block: B) {
    // SAFETY: the caller vouches for the argument.
    unsafe { copy_argument(block, 2, block.parameter(1) as u32, block.parameter(0)) }
}

#[inline(always)]
unsafe fn copy_argument<B: Block>(block: B, first: u32, words: u32, to: Address) {
    let mut word = block.lane();
    while word < words {
        // SAFETY: the argument has these words and `to` has room for them.
        unsafe { block.store(to + 8 * u64::from(word), block.parameter(first + word)) };
        word += block.lanes();
    }
}

/// Runs this block's share of the work. If that cannot be finished, it holds the stream until the host
/// releases it, so that nothing downstream reads a partial result.
///
/// # Safety
/// The argument is as [`RUN_WORDS`] describes, its tasks meet [`Executor::advance`]'s conditions, and no other
/// launch of this rank is running.
#[inline(always)]
pub unsafe fn run<B: Block>(block: B) {
    let scratch = block.scratch();
    // SAFETY: the caller vouches for the argument; the parts of scratch are apart, and barriers order their use.
    unsafe {
        copy_argument(block, 0, RUN_WORDS as u32, scratch);
        block.barrier();
        let header: &Header = block.borrow(scratch);
        let work = if header.work == 0 { scratch + size_of::<Header>() as u64 } else { header.work };
        let usable = block.load_flag(header.port.arena + Layout::ABANDONED) == 0;
        let strands = deal(block, header, work);
        if !(block.all(usable) && run_strands(block, work, strands)) {
            hold(block, &header.port);
        }
    }
}

#[inline(always)]
fn strand_at<B: Block>(block: B, index: u32) -> Address {
    block.scratch() + STRANDS + u64::from(index) * size_of::<Strand>() as u64
}

/// Writes this block's strands into scratch, and returns their number.
#[inline(always)]
unsafe fn deal<B: Block>(block: B, header: &Header, work: Address) -> u32 {
    let (mut strands, mut channel) = (0, block.index());
    for index in 0..header.queues {
        // SAFETY: the work begins with its queues.
        let queue: Queue = unsafe { block.load(work + u64::from(index) * size_of::<Queue>() as u64) };
        while channel < queue.width {
            if block.lane() == 0 {
                let end = queue.first + queue.tasks * size_of::<Task>() as u32;
                let strand = Strand { cursor: Cursor::default(), task: queue.first, end, channel };
                // SAFETY: the host sizes the grid so that no block has more than `MAX_STRANDS`.
                unsafe { block.store(strand_at(block, strands), strand) };
            }
            strands += 1;
            channel += header.blocks;
        }
        channel -= queue.width;
    }
    strands
}

/// Runs the strands to their ends. False if they must be given up.
#[inline(always)]
unsafe fn run_strands<B: Block>(block: B, work: Address, strands: u32) -> bool {
    let (mut unfinished, mut idle_sweeps, mut diagnosed_at) = (strands, 0, 0);
    while unfinished > 0 {
        let mut due = false;
        if idle_sweeps >= EAGER_POLLS {
            block.pause();
            let now = block.clock();
            if idle_sweeps == EAGER_POLLS {
                diagnosed_at = now;
            }
            // Lanes read different times, so they vote.
            due = block.all(now.wrapping_sub(diagnosed_at) > DIAGNOSIS_INTERVAL);
            if due {
                diagnosed_at = now;
            }
        }
        idle_sweeps = idle_sweeps.saturating_add(1);
        for index in 0..strands {
            // SAFETY: the caller vouches for the work. A strand is stored between barriers, by one lane.
            unsafe {
                let Strand { mut cursor, task, end, channel } = block.load(strand_at(block, index));
                if task == end {
                    continue;
                }
                let port = &block.borrow::<Header>(block.scratch()).port;
                let origin = work + u64::from(task);
                let executor = Executor {
                    machine: block,
                    fabric: PeerWrites,
                    port,
                    scratch: block.scratch() + EXECUTOR,
                    channel,
                    task: block.borrow(origin),
                    origin,
                    spins: SPINS,
                };
                let progress = executor.advance(&mut cursor);
                // Read again, to leave the executor more registers.
                let mut strand = Strand { cursor, ..block.load(strand_at(block, index)) };
                match progress {
                    Progress::Waiting => {
                        if due && !block.all(block.lane() != 0 || may_wait(&executor, &cursor)) {
                            return false;
                        }
                    }
                    Progress::Moved => idle_sweeps = 0,
                    Progress::Done => {
                        idle_sweeps = 0;
                        strand.cursor = Cursor::default();
                        strand.task += size_of::<Task>() as u32;
                        unfinished -= u32::from(strand.task == strand.end);
                    }
                }
                block.barrier();
                if block.lane() == 0 {
                    block.store(strand_at(block, index), strand);
                }
                block.barrier();
            }
        }
    }
    true
}

/// Whether a stalled strand should go on waiting. Reports the fault, if it finds one.
///
/// It is left for the compiler to inline, late, which keeps its variables out of the caller's loops.
unsafe fn may_wait<B: Block>(executor: &Executor<'_, B, PeerWrites>, cursor: &Cursor) -> bool {
    let (block, status) = (executor.machine, executor.port.status);
    // SAFETY: the status words are mapped, and the strand has just answered `Waiting`.
    unsafe {
        if block.load_flag(status + Status::STOP) != 0 {
            return false;
        }
        let Stall::Fault(fault) = executor.diagnose(cursor) else { return true };
        fault.write(block, status + Status::fault(block.index()));
        block.fence();
        block.store_flag(status + Status::RAISED, 1);
        block.fence();
        false
    }
}

/// Keeps the launch alive until the host releases it, and makes every later launch of this rank do the same.
#[inline(always)]
unsafe fn hold<B: Block>(block: B, port: &Port) {
    // SAFETY: the arena and the status words are mapped.
    unsafe {
        if block.lane() == 0 {
            block.store_flag(port.arena + Layout::ABANDONED, 1);
        }
        while block.all(block.lane() != 0 || block.load_flag(port.status + Status::RELEASE) == 0) {
            block.pause();
        }
    }
}
