//! Collectives on `u32`, their buffers on each rank, and what the outputs must be.

use kernels::{Address, Buffers, DataType, Extent, Kind, Operator, Task};
use proptest::prelude::*;
use rccl_algo::{Operation, Planner};

/// A call that any rank count can make.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Collective {
    pub(crate) kind: Kind,
    pub(crate) count: usize,
    pub(crate) root: u32,
}

pub(crate) fn collective() -> impl Strategy<Value = Collective> {
    let count = prop_oneof![0..30usize, 0..200usize, 0..2000usize];
    (prop::sample::select(&Kind::ALL[..10]), count, 0..64u32).prop_map(|(kind, count, root)| Collective {
        kind,
        count,
        root,
    })
}

fn value(rank: usize, index: usize) -> u32 {
    (rank as u32 + 1).wrapping_mul(0x9e37_79b9) ^ (index as u32).wrapping_mul(0x85eb_ca6b)
}

const UNTOUCHED: u32 = 0xdead_beef;

/// One rank's memory for one call.
pub(crate) struct Part {
    operation: Operation,
    input: Vec<u32>,
    pub(crate) output: Vec<u32>,
    pub(crate) expected: Vec<u32>,
    extents: Vec<Extent>,
}

impl Collective {
    pub(crate) fn operation(self, ranks: u32) -> Operation {
        let rooted = matches!(self.kind, Kind::Reduce | Kind::Broadcast | Kind::Gather | Kind::Scatter);
        Operation {
            kind: self.kind,
            data_type: DataType::U32,
            operator: Operator::Sum,
            root: if rooted { self.root % ranks } else { 0 },
            count: if self.kind == Kind::AlltoAllv { 0 } else { self.count as u64 },
        }
    }

    /// Both buffers have a block for every rank, whatever the call uses.
    pub(crate) fn part(self, rank: usize, ranks: usize) -> Part {
        let (operation, count) = (self.operation(ranks as u32), self.count);
        let root = operation.root as usize;
        let sum = |index| (0..ranks).fold(0u32, |sum, rank| sum.wrapping_add(value(rank, index)));
        let uneven = |from: usize, to: usize| count * ((from * 3 + to * 5 + self.root as usize) % 4) / 3;
        let expected = (0..count * ranks).map(|index| {
            let (block, offset) = (index / count, index % count);
            match self.kind {
                Kind::AllReduce if block == 0 => sum(offset),
                Kind::AllReduceWithBias if block == 0 => sum(offset).wrapping_add(value(rank, offset)),
                Kind::Reduce if block == 0 && rank == root => sum(offset),
                Kind::ReduceScatter if block == 0 => sum(rank * count + offset),
                Kind::Broadcast if block == 0 => value(root, offset),
                Kind::Scatter if block == 0 => value(root, rank * count + offset),
                Kind::AllGather => value(block, offset),
                Kind::Gather if rank == root => value(block, offset),
                Kind::AlltoAll => value(block, rank * count + offset),
                Kind::AlltoAllv if offset < uneven(block, rank) => value(block, rank * count + offset),
                _ => UNTOUCHED,
            }
        });
        let input: Vec<_> = (0..count * ranks).map(|index| value(rank, index)).collect();
        let mut output = vec![UNTOUCHED; count * ranks];
        let extents = (0..ranks).map(|peer| Extent {
            input: input.as_ptr().wrapping_add(peer * count) as Address,
            input_bytes: 4 * uneven(rank, peer) as u64,
            output: output.as_mut_ptr().wrapping_add(peer * count) as Address,
            output_bytes: 4 * uneven(peer, rank) as u64,
        });
        Part { operation, expected: expected.collect(), extents: extents.collect(), input, output }
    }
}

/// A rank's tasks. They point into `parts`.
pub(crate) fn tasks(planner: &Planner, parts: &mut [Part]) -> Vec<Task> {
    let task = |part: &mut Part| {
        let (input, output) = (part.input.as_ptr() as Address, part.output.as_mut_ptr() as Address);
        let bias = if part.operation.kind == Kind::AllReduceWithBias { input } else { 0 };
        let schedule = match part.operation.kind {
            Kind::AlltoAllv => planner.all_to_all_v(&part.operation, &part.extents),
            _ => planner.collective(&part.operation),
        };
        Task {
            schedule,
            buffers: Buffers {
                input,
                output,
                bias,
                extents: part.extents.as_ptr() as Address,
                ..Buffers::default()
            },
        }
    };
    parts.iter_mut().map(task).collect()
}
