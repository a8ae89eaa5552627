//! A node in one thread: the real executor runs every rank's channels, in an order that the test picks.

use kernels::{
    Address, Budget, Cpu, Cursor, Executor, Fabric, Layout, Machine, Port, Progress, Simd, Stall, Status,
    Task,
};
use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;
use rccl_algo::{Planner, Tuning};

/// As between CPUs, with a shallow ring so that it wraps often.
#[derive(Clone, Copy)]
pub(crate) struct Alternating;

impl Fabric for Alternating {
    const LINE_DEPTH: u64 = 5;
    const ALTERNATES: bool = true;
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "reached by address")] [u8; 64]);

pub(crate) struct Node<F> {
    pub(crate) fabric: F,
    pub(crate) ports: Vec<Port>,
    scratch: Address,
    _memory: Vec<CacheLine>,
}

/// One channel of a rank's tasks, which run in order.
pub(crate) struct Strand<'a> {
    pub(crate) rank: u32,
    pub(crate) channel: u32,
    pub(crate) tasks: &'a [Task],
    pub(crate) cursor: Cursor,
}

impl<F: Fabric> Node<F> {
    /// Slots are tiny, so that a few kilobytes fill the pipeline.
    pub(crate) fn new(fabric: F, ranks: u32, channels: u32) -> Self {
        let budget = Budget {
            ranks,
            channels,
            pair_channels: channels,
            arena: 1 << 20,
            inline: 96,
            slot: 256,
            scratch: u64::MAX,
        };
        let layout = Layout::new::<F>(&budget, Cpu::LINE_BYTES, 7).unwrap();
        let stride = (u64::from(layout.bytes) + Status::bytes(ranks)).next_multiple_of(64);
        let arenas = stride * u64::from(ranks);
        let mut memory = vec![CacheLine([0; 64]); (arenas + layout.scratch_bytes()).div_ceil(64) as usize];
        let start = memory.as_mut_ptr() as Address;
        let arena = |rank: u32| start + stride * u64::from(rank);
        let ports = (0..ranks).map(|rank| {
            for peer in 0..ranks {
                // SAFETY: the table is within `memory`.
                unsafe { cpu().store(arena(rank) + Layout::ARENAS + 8 * u64::from(peer), arena(peer)) };
            }
            Port { arena: arena(rank), status: arena(rank) + u64::from(layout.bytes), rank, layout }
        });
        Self { fabric, ports: ports.collect(), scratch: start + arenas, _memory: memory }
    }

    pub(crate) fn planner(&self, rank: u32) -> Planner {
        let tuning = Tuning { one_shot: 512, least_chunk: 128, streaming: 2048, ..Tuning::HOST };
        Planner { rank, layout: self.ports[0].layout, tuning }
    }

    /// Every channel of `tasks` on `rank`.
    pub(crate) fn strands<'a>(
        &self,
        rank: u32,
        tasks: &'a [Task],
    ) -> impl Iterator<Item = Strand<'a>> + use<'a, F> {
        (0..self.ports[0].layout.channels).map(move |channel| Strand {
            rank,
            channel,
            tasks,
            cursor: Cursor::default(),
        })
    }

    /// Tells every rank that `rank` has left.
    pub(crate) fn depart(&self, rank: u32) {
        for port in &self.ports {
            // SAFETY: the status words are within `memory`.
            unsafe { cpu().store_flag(port.status + Status::departed(rank), 1) };
        }
    }

    fn executor<'a>(&'a self, strand: &Strand<'a>) -> Executor<'a, Cpu, F> {
        let (port, task) = (&self.ports[strand.rank as usize], &strand.tasks[0]);
        let Self { fabric, scratch, .. } = *self;
        Executor { machine: cpu(), fabric, port, scratch, channel: strand.channel, task, origin: 0, spins: 0 }
    }

    /// Runs the strands until none can move, and returns the rank and the diagnosis of each that is left.
    ///
    /// # Safety
    /// The tasks' buffers are valid.
    pub(crate) unsafe fn run(&self, mut strands: Vec<Strand>, random: &mut TestRng) -> Vec<(u32, Stall)> {
        strands.retain(|strand| !strand.tasks.is_empty());
        // Those from `awake` on have answered `Waiting` since anything last moved.
        let mut awake = strands.len();
        while awake > 0 {
            let index = random.random_range(0..awake);
            // Bursts let one rank run as far ahead as the protocol allows.
            for _ in 0..random.random_range(1..20) {
                let strand = &mut strands[index];
                // SAFETY: as this function's own.
                match unsafe { self.executor(strand).advance(&mut strand.cursor) } {
                    Progress::Waiting => {
                        awake -= 1;
                        strands.swap(index, awake);
                        break;
                    }
                    Progress::Moved => {}
                    Progress::Done => (strand.tasks, strand.cursor) = (&strand.tasks[1..], Cursor::default()),
                }
                let finished = strand.tasks.is_empty();
                if finished {
                    strands.swap_remove(index);
                }
                awake = strands.len();
                if finished {
                    break;
                }
            }
        }
        // SAFETY: the same, and each strand is waiting.
        let diagnose = |strand| unsafe { self.executor(strand).diagnose(&strand.cursor) };
        strands.iter().map(|strand| (strand.rank, diagnose(strand))).collect()
    }
}

pub(crate) fn cpu() -> Cpu {
    Cpu::new(Simd::Avx2)
}
