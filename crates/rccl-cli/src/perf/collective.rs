//! Each collective's buffers, its call, and what it must leave in the output.
//!
//! Sizes and bus bandwidth follow nccl-tests: a size is that of the largest buffer, and where that is divided
//! among the ranks, a share is rounded down to a multiple of 16 bytes.

use std::ffi::c_int;

use anyhow::Result;
use clap::ValueEnum;

use super::data::Content;
use super::options::Case;
use crate::library::{Library, Pointer};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(super) enum Collective {
    AllReduce,
    AllReduceBias,
    Broadcast,
    Reduce,
    AllGather,
    ReduceScatter,
    Alltoall,
    Alltoallv,
    Gather,
    Scatter,
    Sendrecv,
}

use Collective::*;

impl Collective {
    pub(super) fn reduces(self) -> bool {
        matches!(self, AllReduce | AllReduceBias | Reduce | ReduceScatter)
    }

    pub(super) fn has_root(self) -> bool {
        matches!(self, Broadcast | Reduce | Gather | Scatter)
    }

    /// Whether `library` defines the call for an output that is the input.
    pub(super) fn works_in_place(self, library: &Library) -> bool {
        !matches!(self, Alltoallv | Sendrecv) && (self != Alltoall || library.is_ours())
    }

    /// Bus bandwidth over algorithm bandwidth.
    pub(super) fn bus_factor(self, ranks: u32) -> f64 {
        let others = f64::from(ranks - 1) / f64::from(ranks);
        match self {
            AllReduce | AllReduceBias => 2.0 * others,
            _ if self.is_divided() => others,
            _ => 1.0,
        }
    }

    fn is_divided(self) -> bool {
        matches!(self, AllGather | ReduceScatter | Alltoall | Alltoallv | Gather | Scatter)
    }
}

/// `count` elements of `content` from position `first` on, which lie `at` elements into a buffer.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub(super) at: usize,
    pub(super) count: usize,
    pub(super) content: Content,
    pub(super) first: usize,
}

/// Where a call's buffers start.
#[derive(Clone, Copy)]
pub(super) struct Buffers {
    pub(super) input: Pointer,
    pub(super) output: Pointer,
    /// Null unless the collective has a bias.
    pub(super) bias: Pointer,
}

/// One rank's part in a case.
pub(super) struct Call {
    pub(super) case: Case,
    rank: u32,
    ranks: u32,
    /// The call's `count` argument.
    pub(super) count: usize,
    /// Elements in the largest buffer.
    total: usize,
    /// For alltoallv, the block for each peer, which is as long and lies at the same place as the one from it.
    block_counts: Vec<usize>,
    block_offsets: Vec<usize>,
}

impl Call {
    pub(super) fn new(case: Case, rank: u32, ranks: u32) -> Self {
        let shares = if case.collective.is_divided() { ranks as usize } else { 1 };
        let granule = if case.collective.is_divided() { 16 } else { 1 };
        let count = case.bytes / shares / granule * granule / case.element.size();
        let mut call = Self {
            case,
            rank,
            ranks,
            count,
            total: count * shares,
            block_counts: vec![],
            block_offsets: vec![],
        };
        if case.collective == Alltoallv {
            call.block_counts = (0..ranks).map(|peer| call.block_count(rank, peer)).collect();
            call.block_offsets = (0..ranks).map(|peer| call.block_offset(rank, peer)).collect();
        }
        call
    }

    /// The size of the largest buffer.
    pub(super) fn bytes(&self) -> usize {
        self.total * self.case.element.size()
    }

    /// `buffers`, with the input moved to where an in-place call has it: both lie in the output buffer.
    pub(super) fn in_place(&self, buffers: Buffers) -> Buffers {
        let whole = buffers.output;
        let share = whole.wrapping_byte_add(self.own_share() * self.case.element.size());
        match self.case.collective {
            AllGather | Gather => Buffers { input: share, ..buffers },
            ReduceScatter | Scatter => Buffers { input: whole, output: share, ..buffers },
            _ => Buffers { input: whole, ..buffers },
        }
    }

    pub(super) fn input(&self) -> Segment {
        let count = if matches!(self.case.collective, AllGather | Gather) { self.count } else { self.total };
        Segment { at: 0, count, content: Content::Input(self.rank), first: 0 }
    }

    pub(super) fn bias(&self) -> Option<Segment> {
        let bias = Segment { content: Content::Bias(self.rank), ..self.input() };
        (self.case.collective == AllReduceBias).then_some(bias)
    }

    /// What the output must hold after the call.
    pub(super) fn expected(&self) -> Vec<Segment> {
        let (rank, count, root) = (self.rank, self.count, self.case.root.unwrap_or(0));
        let only = |content, first| vec![Segment { at: 0, count, content, first }];
        let from_each = |place: &dyn Fn(u32) -> (usize, usize, usize)| {
            let segment =
                |(peer, (at, count, first))| Segment { at, count, content: Content::Input(peer), first };
            (0..self.ranks).map(|peer| (peer, place(peer))).map(segment).collect()
        };
        match self.case.collective {
            Reduce | Gather if rank != root => vec![],
            AllReduce | Reduce => only(Content::Reduction(None), 0),
            AllReduceBias => only(Content::Reduction(Some(rank)), 0),
            ReduceScatter => only(Content::Reduction(None), self.own_share()),
            Broadcast => only(Content::Input(root), 0),
            Scatter => only(Content::Input(root), self.own_share()),
            Sendrecv => only(Content::Input(self.previous()), 0),
            AllGather | Gather => from_each(&|peer| (peer as usize * count, count, 0)),
            Alltoall => from_each(&|peer| (peer as usize * count, count, self.own_share())),
            Alltoallv => from_each(&|peer| {
                (self.block_offset(rank, peer), self.block_count(rank, peer), self.block_offset(peer, rank))
            }),
        }
    }

    /// Makes the call.
    ///
    /// # Safety
    /// The buffers are large enough for it, and they, `communicator` and `stream` outlive its work.
    #[inline]
    pub(super) unsafe fn enqueue(
        &self,
        library: &Library,
        buffers: Buffers,
        communicator: Pointer,
        stream: Pointer,
    ) -> Result<()> {
        let (from, to, count, comm) = (buffers.input, buffers.output, self.count, communicator);
        let element = self.case.element as c_int;
        let operator = self.case.operator.map_or(0, |operator| operator as c_int);
        let root = self.case.root.unwrap_or(0) as c_int;
        // SAFETY: by this function's contract; the tables of alltoallv have an entry for each rank.
        unsafe {
            match self.case.collective {
                AllReduce => library.ncclAllReduce(from, to, count, element, operator, comm, stream),
                AllReduceBias => library.ncclAllReduceWithBias(
                    from,
                    to,
                    count,
                    element,
                    operator,
                    comm,
                    stream,
                    buffers.bias,
                ),
                Broadcast => library.ncclBroadcast(from, to, count, element, root, comm, stream),
                Reduce => library.ncclReduce(from, to, count, element, operator, root, comm, stream),
                AllGather => library.ncclAllGather(from, to, count, element, comm, stream),
                ReduceScatter => library.ncclReduceScatter(from, to, count, element, operator, comm, stream),
                Alltoall => library.ncclAlltoAll(from, to, count, element, comm, stream),
                Alltoallv => {
                    let (counts, offsets) = (self.block_counts.as_ptr(), self.block_offsets.as_ptr());
                    library.ncclAlltoAllv(from, counts, offsets, to, counts, offsets, element, comm, stream)
                }
                Gather => library.ncclGather(from, to, count, element, root, comm, stream),
                Scatter => library.ncclScatter(from, to, count, element, root, comm, stream),
                Sendrecv => {
                    library.ncclGroupStart()?;
                    library.ncclSend(from, count, element, self.next() as c_int, comm, stream)?;
                    library.ncclRecv(to, count, element, self.previous() as c_int, comm, stream)?;
                    library.ncclGroupEnd()
                }
            }
        }
    }

    fn own_share(&self) -> usize {
        self.rank as usize * self.count
    }

    fn next(&self) -> u32 {
        if self.rank + 1 == self.ranks { 0 } else { self.rank + 1 }
    }

    fn previous(&self) -> u32 {
        self.rank.checked_sub(1).unwrap_or(self.ranks - 1)
    }

    /// Blocks of half a share and of one and a half alternate, and each rank's add up to the whole buffer.
    fn block_count(&self, from: u32, to: u32) -> usize {
        match (from + to) % self.ranks {
            turn if turn % 2 == 1 => self.count + self.count / 2,
            turn if turn + 1 == self.ranks => self.count,
            _ => self.count - self.count / 2,
        }
    }

    fn block_offset(&self, from: u32, to: u32) -> usize {
        (0..to).map(|earlier| self.block_count(from, earlier)).sum()
    }
}
