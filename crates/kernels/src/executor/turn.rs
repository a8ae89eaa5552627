//! One step applied to one chunk: who its peers are, which bytes it touches and what its messages say.

use super::Executor;
use crate::lines;
use crate::link::Link;
use crate::{
    Action, Address, Buffer, Buffers, Extent, Fabric, Machine, Operator, Part, Peers, Place, Route, Shape,
    Signature, Step, Team,
};

/// Some bytes of a buffer.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub(super) at: Address,
    pub(super) bytes: u64,
}

/// What a step has to do with one peer.
#[derive(Clone, Copy)]
pub(super) struct Trade {
    pub(super) peer: u32,
    /// The data sent, the place for the data received, or this rank's own input to a reduction.
    pub(super) span: Span,
    pub(super) signature: Signature,
}

/// Holding one is the proof that [`Executor::advance`]'s conditions are met, so its methods are safe.
pub(super) struct Turn<'a, M, F> {
    pub(super) executor: Executor<'a, M, F>,
    pub(super) shape: &'a Shape,
    pub(super) step: &'a Step,
    pub(super) chunk: u64,
    pub(super) signature: Signature,
}

impl<'a, M: Machine, F: Fabric> Turn<'a, M, F> {
    /// # Safety
    /// As [`Executor::advance`], for as long as the value lives.
    #[inline(always)]
    pub(super) unsafe fn new(executor: Executor<'a, M, F>, step: &'a Step, chunk: u64) -> Self {
        let shape = &executor.task.schedule.shape;
        let signature = if shape.route == Route::Collective && executor.channel == 0 {
            // SAFETY: the arena is mapped.
            shape.signature.numbered(unsafe { executor.sequence() })
        } else {
            shape.signature
        };
        Self { executor, shape, step, chunk, signature }
    }

    /// False if the step's lag puts it before the first chunk or past the last, where it must do nothing.
    #[inline(always)]
    pub(super) fn is_due(&self) -> bool {
        self.chunk < self.shape.chunks
    }

    #[inline(always)]
    pub(super) fn buffers(&self) -> &'a Buffers {
        &self.executor.task.buffers
    }

    #[inline(always)]
    pub(super) fn extent(&self, rank: u32) -> Extent {
        let extents = self.executor.origin.wrapping_add(self.buffers().extents);
        // SAFETY: a task whose steps use extents has one for each rank.
        unsafe { self.executor.machine.load(extents + u64::from(rank) * size_of::<Extent>() as u64) }
    }

    /// Whether the output is written past the caches.
    #[inline(always)]
    pub(super) fn streams(&self) -> bool {
        let in_place = || self.buffers().output.wrapping_sub(self.buffers().input) < self.shape.total;
        self.shape.streaming && !(self.shape.rereads && in_place())
    }

    /// This rank's PreMulSum scalar.
    #[inline(always)]
    pub(super) fn scalar(&self) -> u64 {
        if self.shape.operator != Operator::PreMulSum {
            return 0;
        }
        match *self.buffers() {
            Buffers { scalar, scalar_at: 0, .. } => scalar,
            // SAFETY: the scalar is one of the task's buffers.
            Buffers { scalar_at, .. } => unsafe {
                lines::load_bytes(self.executor.machine, scalar_at, self.shape.data_type.size() as u64)
            },
        }
    }

    /// This turn's chunk of `place`.
    #[inline(always)]
    pub(super) fn span(&self, Place(buffer, part): Place, peer: u32) -> Span {
        let input = buffer == Buffer::Input;
        let (base, (offset, bytes)) = if part == Part::Listed {
            let extent = self.extent(peer);
            let (base, bytes) =
                if input { (extent.input, extent.input_bytes) } else { (extent.output, extent.output_bytes) };
            (base, self.shape.cut(bytes, self.chunk))
        } else {
            let block = match part {
                Part::Own => self.executor.port.rank,
                Part::Peer => peer,
                _ => 0,
            };
            let buffers = self.buffers();
            (if input { buffers.input } else { buffers.output }, self.shape.span(block, self.chunk))
        };
        Span { at: base + offset, bytes }
    }

    #[inline(always)]
    pub(super) fn peers(&self) -> u32 {
        match self.step.peers {
            Peers::All => self.executor.port.layout.ranks - 1,
            Peers::Root => 1,
        }
    }

    /// Peer number `index`. Each rank starts with its successor, so that they do not all turn to the same one.
    #[inline(always)]
    pub(super) fn peer(&self, index: u32) -> u32 {
        let port = self.executor.port;
        let peer = port.rank + 1 + index;
        match self.step.peers {
            Peers::All => peer.checked_sub(port.layout.ranks).unwrap_or(peer),
            Peers::Root => self.shape.root,
        }
    }

    /// The trade with peer number `index`, after whether it takes place: that pair's extents may have run out.
    #[inline(always)]
    pub(super) fn trade(&self, index: u32) -> (bool, Trade) {
        let peer = self.peer(index);
        let receives = self.step.action == Action::Receive;
        let place = if receives { self.step.to } else { self.step.from };
        let (mut signature, mut exists) = (self.signature, true);
        if place.1 == Part::Listed {
            let extent = self.extent(peer);
            let longer = extent.input_bytes.max(extent.output_bytes);
            exists = self.chunk == 0 || self.shape.cut(longer, self.chunk).1 != 0;
            let bytes = if receives { extent.output_bytes } else { extent.input_bytes };
            signature.count = bytes >> self.shape.data_type.size().trailing_zeros();
        }
        let carries = self.step.action == Action::Reduce || self.step.carry.includes(peer, self.shape.root);
        let span = if carries { self.span(place, peer) } else { Span::default() };
        (exists, Trade { peer, span, signature })
    }

    #[inline(always)]
    pub(super) fn link(&self, team: Team, peer: u32) -> Link<'a, M, F> {
        let Executor { machine, port, channel, .. } = self.executor;
        // SAFETY: the port describes this rank's arena, and schedules name only other ranks as peers.
        unsafe {
            Link::open(
                machine,
                team,
                &port.layout,
                port.arena,
                (port.rank, peer),
                (self.shape.route, channel),
            )
        }
    }

    /// The scratch memory for `rank`'s inline data.
    #[inline(always)]
    pub(super) fn cell(&self, rank: u32) -> Address {
        self.executor.scratch + self.executor.port.layout.cell(rank)
    }
}
