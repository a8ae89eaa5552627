//! Chooses the algorithm for an operation, and cuts its buffers into blocks and chunks.
//!
//! A choice depends only on what all ranks agree on: the operation, the layout and the tuning.

use kernels::{Extent, Kind, Layout, Route, Schedule, Shape};

use crate::Operation;
use crate::algorithms::{self, Steps};

/// Blocks and chunks begin on multiples of this, which keeps whole elements together and vectors aligned.
const GRAIN: u64 = 128;

/// The sizes, in bytes, at which choices change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// One-shot is used while no rank takes in more than this.
    pub one_shot: u64,
    /// A block is cut into this many chunks a channel, so that sender and receiver work at the same time,
    pub pieces: u64,
    /// unless that would make them smaller than this,
    pub least_chunk: u64,
    /// or make those of all peers together larger than this.
    pub turn: u64,
    /// An output of this size or more is written past the caches.
    pub streaming: u64,
}

impl Tuning {
    /// For CPUs. Measured with 2 and 8 ranks on two AMD EPYC cores.
    pub const HOST: Self =
        Self { one_shot: 64 << 10, pieces: 2, least_chunk: 32 << 10, turn: 512 << 10, streaming: 16 << 20 };

    /// For GPUs. Reasoned from block sizes, not measured.
    pub const GPU: Self =
        Self { one_shot: 1 << 20, pieces: 1, least_chunk: 8 << 10, turn: u64::MAX, streaming: u64::MAX };
}

/// Makes one rank's schedules.
#[derive(Clone, Copy, Debug)]
pub struct Planner {
    /// The rank.
    pub rank: u32,
    /// The node's arenas.
    pub layout: Layout,
    /// The thresholds.
    pub tuning: Tuning,
}

/// How a buffer is cut into blocks.
#[derive(Clone, Copy)]
enum Blocks {
    /// It is one block.
    Whole,
    /// The count is for each rank's block.
    Each,
    /// The count is shared out among the ranks.
    Shared,
}

impl Planner {
    /// The schedule of a collective other than AlltoAllv.
    pub fn collective(&self, operation: &Operation) -> Schedule {
        use {Blocks::*, algorithms::*};
        let peers = u64::from(self.layout.ranks - 1);
        let is_root = self.rank == operation.root;
        let small = operation.bytes().saturating_mul(peers) <= self.tuning.one_shot;
        // With one peer, a rooted two-shot would only add a hop.
        let direct = small || peers == 1;
        let (steps, blocks) = match operation.kind {
            Kind::AllReduce | Kind::AllReduceWithBias | Kind::Reduce | Kind::ReduceScatter if peers == 0 => {
                (local_reduce(), Whole)
            }
            _ if peers == 0 => (local_copy(), Whole),
            Kind::AllReduce if !small => (all_reduce_two_shot(), Shared),
            // Each rank has its own bias, which must join before the one rounding.
            Kind::AllReduce | Kind::AllReduceWithBias => (all_reduce_one_shot(), Whole),
            Kind::Reduce if direct => (reduce_one_shot(is_root), Whole),
            Kind::Reduce => (reduce_two_shot(is_root), Shared),
            Kind::Broadcast if direct => (broadcast_one_shot(is_root), Whole),
            Kind::Broadcast => (broadcast_two_shot(is_root), Shared),
            Kind::AllGather => (all_gather(), Each),
            Kind::ReduceScatter => (reduce_scatter(), Each),
            Kind::AlltoAll => (all_to_all(), Each),
            Kind::Gather => (gather(is_root), Each),
            Kind::Scatter => (scatter(is_root), Each),
            Kind::AlltoAllv | Kind::SendRecv => unreachable!("these have planners of their own"),
        };
        self.schedule(operation, steps, blocks, Route::Collective)
    }

    /// The schedule of an AlltoAllv. Ranks know only their own extents, so the chunk cannot depend on them.
    pub fn all_to_all_v(&self, operation: &Operation, extents: &[Extent]) -> Schedule {
        let longest =
            extents.iter().map(|extent| extent.input_bytes.max(extent.output_bytes)).max().unwrap_or(0);
        let output = extents.iter().fold(0, |sum: u64, extent| sum.saturating_add(extent.output_bytes));
        let chunk = self.largest_chunk(Route::Collective);
        let shape = self.shape(operation, Route::Collective, (longest, output), chunk);
        finish(shape, algorithms::all_to_all_v())
    }

    /// The schedule of a send to `operation.root`.
    pub fn send(&self, operation: &Operation) -> Schedule {
        self.schedule(operation, algorithms::send_to_root(), Blocks::Whole, Route::Outward)
    }

    /// The schedule of a receive from `operation.root`.
    pub fn receive(&self, operation: &Operation) -> Schedule {
        self.schedule(operation, algorithms::receive_from_root(), Blocks::Whole, Route::Inward)
    }

    /// The schedule of a rank's send to itself, together with the receive that matches it.
    pub fn send_to_self(&self, operation: &Operation) -> Schedule {
        self.schedule(operation, algorithms::local_copy(), Blocks::Whole, Route::Outward)
    }

    /// The schedule of an all-reduce in which every rank can reach every other's buffers. It has no messages, so
    /// the caller must put an exchange before it and after it.
    pub fn all_reduce_in_peers(&self, operation: &Operation) -> Schedule {
        self.schedule(operation, algorithms::all_reduce_in_peers(), Blocks::Shared, Route::Collective)
    }

    fn schedule(&self, operation: &Operation, steps: Steps, blocks: Blocks, route: Route) -> Schedule {
        let (bytes, ranks) = (operation.bytes(), u64::from(self.layout.ranks));
        let (block, total) = match blocks {
            Blocks::Whole => (bytes, bytes),
            Blocks::Each => (bytes, bytes * ranks),
            Blocks::Shared => (bytes.div_ceil(ranks).next_multiple_of(GRAIN), bytes),
        };
        finish(self.shape(operation, route, (block, total), self.chunk(block, route)), steps)
    }

    fn channels(&self, route: Route) -> u32 {
        if route == Route::Collective { self.layout.channels } else { self.layout.pair_channels }
    }

    fn largest_chunk(&self, route: Route) -> u64 {
        let (slot, peers) = match route {
            Route::Collective => (self.layout.slot, (self.layout.ranks - 1).max(1)),
            Route::Outward | Route::Inward => (self.layout.pair_slot, 1),
        };
        let share = (self.tuning.turn / u64::from(peers)).max(self.tuning.least_chunk);
        u64::from(slot).min(share / GRAIN * GRAIN)
    }

    fn chunk(&self, block: u64, route: Route) -> u64 {
        let (channels, inline) = (u64::from(self.channels(route)), u64::from(self.layout.inline));
        if inline > 0 && block <= inline * channels {
            return inline;
        }
        let wanted = block.div_ceil(channels * self.tuning.pieces).max(self.tuning.least_chunk);
        // Chunks are equal: a short one would leave the rest of its slot in the wrong rank's cache.
        let chunks = block.div_ceil(wanted.min(self.largest_chunk(route))).max(1);
        block.div_ceil(chunks).next_multiple_of(GRAIN).max(GRAIN)
    }

    fn shape(&self, operation: &Operation, route: Route, (block, total): (u64, u64), chunk: u64) -> Shape {
        Shape {
            signature: operation.signature(),
            block,
            total,
            chunks: block.div_ceil(chunk).max(1),
            chunk: chunk as u32,
            root: operation.root,
            channels: self.channels(route),
            steps: 0,
            lag: 0,
            route,
            data_type: operation.data_type,
            operator: operation.operator,
            streaming: total >= self.tuning.streaming,
            rereads: !matches!(operation.kind, Kind::Broadcast | Kind::AllGather | Kind::Gather),
            opens: route == Route::Collective,
            closes: route == Route::Collective,
        }
    }
}

fn finish(mut shape: Shape, body: Steps) -> Schedule {
    let Steps { steps, len } =
        if shape.chunks <= u64::from(shape.channels) { body.without_lags() } else { body };
    shape.steps = len;
    shape.lag = steps.iter().map(|step| step.lag).max().unwrap_or(0);
    Schedule { shape, steps }
}
