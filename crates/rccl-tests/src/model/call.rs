//! One call of the library, described the same on every rank, and the bytes that go in and come out.

use std::ops::Range;

use super::random::hash;
use super::{Arithmetic, DataType, Operator};

/// Inputs repeat after this many elements, so that the reference costs little at any size. It is a prime, so
/// data that lands a chunk, a slot or a vector away from its place is still seen to be wrong.
const PERIOD: usize = 1021;

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    AllReduce,
    AllReduceWithBias,
    Reduce,
    ReduceScatter,
    Broadcast,
    Bcast,
    AllGather,
    Gather,
    Scatter,
    AlltoAll,
    /// Each pair's count is at most the call's. Blocks lie in reverse order, with gaps.
    AlltoAllv,
    /// The root sends to the peer, which may be itself.
    Message,
    /// Each rank sends to the one that is `peer` places further round a ring.
    Shift,
}

use Kind::*;

impl Kind {
    pub(crate) const ALL: &[Self] = &[
        AllReduce,
        AllReduceWithBias,
        Reduce,
        ReduceScatter,
        Broadcast,
        Bcast,
        AllGather,
        Gather,
        Scatter,
        AlltoAll,
        AlltoAllv,
        Message,
        Shift,
    ];
    pub(crate) const REDUCTIONS: &[Self] = Self::ALL.split_at(4).0;

    /// Whether a buffer holds `count` elements for each rank.
    pub(crate) fn has_blocks(self) -> bool {
        matches!(self, ReduceScatter | AllGather | Gather | Scatter | AlltoAll | AlltoAllv)
    }
}

/// Where a call's buffers are.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Placement {
    /// In ordinary memory, between guard bytes.
    Ordinary,
    /// From `ncclMemAlloc` if this has the buffer's bit set: three bits a rank, round and round.
    Library(u64),
    /// In host memory, hard against a page that cannot be touched.
    Fenced,
}

/// A call. Ranks, communicators and streams are counted round and round, so any number is one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub kind: Kind,
    pub data_type: DataType,
    pub operator: Operator,
    pub count: usize,
    pub root: usize,
    pub peer: usize,
    pub in_place: bool,
    /// Unless zero, chooses how many elements past an aligned address each buffer of each rank begins.
    pub skew: u8,
    pub placement: Placement,
    pub communicator: usize,
    pub stream: usize,
    /// Chooses the data.
    pub seed: u32,
}

impl Call {
    /// A plain call on floats, summing, from root 0 to peer 1.
    pub(crate) fn new(kind: Kind, count: usize) -> Self {
        Self {
            kind,
            data_type: DataType::Float32,
            operator: Operator::Sum,
            count,
            root: 0,
            peer: 1,
            in_place: false,
            skew: 0,
            placement: Placement::Ordinary,
            communicator: 0,
            stream: 0,
            seed: count as u32,
        }
    }

    /// A float sum, the call that tests make when any would do.
    pub(crate) fn sum(count: usize) -> Self {
        Self::new(AllReduce, count)
    }
}

/// One rank's part in one run of a call.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub call: Call,
    pub rank: usize,
    pub ranks: usize,
    pub arithmetic: Arithmetic,
    /// A graph runs a call again and again, each time on other data.
    pub run: u64,
}

impl Part {
    pub(super) fn root(&self) -> usize {
        self.call.root % self.ranks
    }

    /// To whom this rank sends, and from whom it receives, in a `Message` or a `Shift`.
    pub(super) fn partners(&self) -> (Option<usize>, Option<usize>) {
        let (peer, root) = (self.call.peer % self.ranks, self.root());
        match self.call.kind {
            Shift => {
                (Some((self.rank + peer) % self.ranks), Some((self.rank + self.ranks - peer) % self.ranks))
            }
            _ => ((self.rank == root).then_some(peer), (self.rank == peer).then_some(root)),
        }
    }

    /// Where the rank's input is in its output, and its output in its input, if they share a buffer.
    pub(super) fn shared_offsets(&self) -> Option<(usize, usize)> {
        let own_block = self.rank * self.call.count * self.call.data_type.size();
        match self.call.kind {
            Bcast => Some((0, 0)),
            _ if !self.call.in_place => None,
            AllReduce | AllReduceWithBias | Reduce | Broadcast | AlltoAll => Some((0, 0)),
            AllGather => Some((own_block, 0)),
            ReduceScatter => Some((0, own_block)),
            Gather if self.rank == self.root() => Some((own_block, 0)),
            Scatter if self.rank == self.root() => Some((0, own_block)),
            _ => None,
        }
    }

    /// For `AlltoAllv`, the elements of `rank`'s input, or its output, that belong to each peer.
    pub(super) fn blocks(&self, rank: usize, output: bool) -> Vec<Range<usize>> {
        let mut end = 0;
        let block = |peer: usize| {
            let (from, to) = if output { (peer, rank) } else { (rank, peer) };
            let random = hash(&[self.call.seed.into(), from as u64, to as u64]) as usize;
            let start = end + (peer + rank) % 3;
            end = start
                + [0, self.call.count, random / 4 % (self.call.count + 1), self.call.count / 9][random % 4];
            start..end
        };
        let mut blocks: Vec<_> = (0..self.ranks).rev().map(block).collect();
        blocks.reverse();
        blocks
    }

    /// What this rank puts in, if it has an input.
    pub(super) fn input(&self) -> Option<Vec<u8>> {
        let count = match self.call.kind {
            Broadcast | Bcast | Scatter | Message if self.rank != self.root() => return None,
            AlltoAllv => self.blocks(self.rank, false)[0].end,
            ReduceScatter | Scatter | AlltoAll => self.call.count * self.ranks,
            _ => self.call.count,
        };
        Some(self.copied(self.rank, 0..count))
    }

    pub(super) fn bias(&self) -> Option<Vec<u8>> {
        (self.call.kind == AllReduceWithBias).then(|| self.copied(self.ranks + self.rank, 0..self.call.count))
    }

    /// The scalar of `rank`. One in host memory is read once, when its operator is made.
    pub(super) fn scalar(&self, rank: usize) -> u64 {
        let run = if self.call.operator == Operator::ScaledOnDevice { self.run } else { 0 };
        Self { run, ..*self }.element(rank, PERIOD)
    }

    /// What this rank must get, if it has an output: pieces, each with its offset in bytes.
    pub(super) fn output(&self) -> Option<Vec<(usize, Vec<u8>)>> {
        let (count, size) = (self.call.count, self.call.data_type.size());
        let (whole, own_block) = (0..count, self.rank * count..(self.rank + 1) * count);
        let from_each = |range: Range<usize>| {
            (0..self.ranks).map(|peer| (peer * count * size, self.copied(peer, range.clone()))).collect()
        };
        Some(match self.call.kind {
            Reduce | Gather if self.rank != self.root() => return None,
            AllReduce | AllReduceWithBias | Reduce => vec![(0, self.reduced(whole))],
            ReduceScatter => vec![(0, self.reduced(own_block))],
            Broadcast | Bcast => vec![(0, self.copied(self.root(), whole))],
            Scatter => vec![(0, self.copied(self.root(), own_block))],
            Message | Shift => vec![(0, self.copied(self.partners().1?, whole))],
            AllGather | Gather => from_each(whole),
            AlltoAll => from_each(own_block),
            AlltoAllv => {
                let sent = |peer| self.copied(peer, self.blocks(peer, false)[self.rank].clone());
                let places = self.blocks(self.rank, true).into_iter().enumerate();
                places.map(|(peer, place)| (place.start * size, sent(peer))).collect()
            }
        })
    }

    /// An element of a rank's input. Biases are the inputs of the ranks after the last.
    fn element(&self, rank: usize, index: usize) -> u64 {
        let random = hash(&[u64::from(self.call.seed) | self.run << 32, (rank as u64) << 32 | index as u64]);
        self.arithmetic.input(random, self.ranks)
    }

    fn copied(&self, rank: usize, range: Range<usize>) -> Vec<u8> {
        self.tile(range, |index| self.element(rank, index))
    }

    fn reduced(&self, range: Range<usize>) -> Vec<u8> {
        let mut inputs: Vec<_> = (0..self.ranks).map(|rank| (0, self.scalar(rank))).collect();
        self.tile(range, |index| {
            inputs.iter_mut().enumerate().for_each(|(rank, input)| input.0 = self.element(rank, index));
            let bias =
                (self.call.kind == AllReduceWithBias).then(|| self.element(self.ranks + self.rank, index));
            self.arithmetic.reduce(self.call.operator, &inputs, bias)
        })
    }

    /// The bytes of the elements in `range`, of which only one period is worked out.
    fn tile(&self, range: Range<usize>, mut element: impl FnMut(usize) -> u64) -> Vec<u8> {
        let size = self.call.data_type.size();
        let total = range.len() * size;
        let mut bytes = Vec::with_capacity(total);
        range.take(PERIOD).for_each(|index| bytes.extend(&element(index % PERIOD).to_le_bytes()[..size]));
        while bytes.len() < total {
            bytes.extend_from_within(..bytes.len().min(total - bytes.len()));
        }
        bytes
    }
}
