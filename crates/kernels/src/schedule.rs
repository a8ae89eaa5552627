//! The language in which algorithms are written: a loop of steps over the chunks of a call's buffers.
//!
//! A buffer is a row of equal *blocks*, usually one a rank, and a block is cut into *chunks*. Each turn of
//! the loop runs every step once, on one chunk; a step with a *lag* works that many turns behind, which is
//! what pipelines a call. With several *channels*, chunk `i` belongs to channel `i % channels`.
//!
//! A schedule must keep the two rules of a link (see `link/mod.rs`): over a whole call, a pair of ranks
//! sends as many messages one way as the other, and takes them in the order they were posted; and unless the
//! replies are acknowledgements, a rank is never more than [`DEPTH`] messages ahead of those it has taken.

use crate::{Address, DataType, Operator, Signature};

/// The chunks that can be on their way from one rank to another, on one channel.
pub const DEPTH: u64 = 3;

/// The most steps in a schedule.
pub const MAX_STEPS: usize = 5;

/// What a step does with its chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Action {
    /// Copies `from` to `to`, unless they are the same bytes.
    Copy,
    /// Posts `from` to each peer.
    Send,
    /// Takes a message from each peer into `to`.
    Receive,
    /// Takes a message from every other rank, and reduces them with `from` into `to`.
    Reduce,
    /// Reduces `from` of every rank's [`Extent`] into `to` of every rank's, with no messages.
    ReduceInPeers,
}

/// With whom a step trades messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Peers {
    /// Every other rank.
    All,
    /// [`Shape::root`] alone.
    Root,
}

/// Whose messages hold data: those that a `Send` or `Reduce` posts, or that a `Receive` takes.
/// The others hold only the signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Carry {
    All,
    Root,
    NotRoot,
    Nobody,
}

impl Carry {
    /// Whether the message to or from `peer` holds data.
    #[inline]
    pub fn includes(self, peer: u32, root: u32) -> bool {
        match self {
            Self::All => true,
            Self::Root => peer == root,
            Self::NotRoot => peer != root,
            Self::Nobody => false,
        }
    }
}

/// What answers a step's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Reply {
    /// Nothing: other steps carry as many messages the other way.
    None,
    /// The taker acknowledges. The sender looks at that only when it needs the room, so it runs ahead.
    Acknowledge,
    /// A `Reduce` posts its result.
    Result,
}

/// One of a call's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Buffer {
    None,
    Input,
    Output,
}

/// Which block of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Part {
    /// Block 0.
    First,
    /// The block numbered as this rank.
    Own,
    /// The block numbered as the peer; in a copy, every block.
    Peer,
    /// What the peer's [`Extent`] names.
    Listed,
}

/// A block of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Place(pub Buffer, pub Part);

/// One step of the loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(4))]
#[allow(missing_docs, reason = "see each field's type")]
pub struct Step {
    pub action: Action,
    pub peers: Peers,
    pub carry: Carry,
    pub reply: Reply,
    pub from: Place,
    pub to: Place,
    /// The turns by which this step trails the loop.
    pub lag: u8,
}

impl Step {
    /// A step that names no buffer, from which others are made.
    pub const NOTHING: Self = Self {
        action: Action::Copy,
        peers: Peers::All,
        carry: Carry::All,
        reply: Reply::None,
        from: Place(Buffer::None, Part::First),
        to: Place(Buffer::None, Part::First),
        lag: 0,
    };
}

/// Which of the links between two ranks a schedule uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Route {
    /// The one for collectives.
    Collective,
    /// The one for this rank's sends to [`Shape::root`].
    Outward,
    /// The one for this rank's receives from [`Shape::root`].
    Inward,
}

/// Everything about a schedule but its steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Shape {
    /// What the messages carry, less the sequence number, which the executor counts.
    pub signature: Signature,
    /// Bytes a block.
    pub block: u64,
    /// The bytes of all blocks together, which may cut the last ones short.
    pub total: u64,
    /// Chunks a block; at least one, so that an empty call is still matched.
    pub chunks: u64,
    /// Bytes a chunk: whole elements, and no more than a slot holds.
    pub chunk: u32,
    /// The root of a collective, or the peer of a send or receive.
    pub root: u32,
    /// The channels over which chunks are dealt.
    pub channels: u32,
    /// The steps in use.
    pub steps: u8,
    /// The greatest lag.
    pub lag: u8,
    /// The links.
    pub route: Route,
    /// The type that reductions use.
    pub data_type: DataType,
    /// The operator that reductions use.
    pub operator: Operator,
    /// Whether the output is too large to be worth caching.
    pub streaming: bool,
    /// Whether a call in place reads its output before it writes it, which brings it into the cache anyway.
    pub rereads: bool,
    /// Whether a collective begins here, and so enters the history.
    pub opens: bool,
    /// Whether a collective ends here, and so advances the sequence number.
    pub closes: bool,
}

impl Shape {
    /// Where chunk `chunk` of block `block` begins in its buffer, and its length.
    #[inline]
    pub fn span(&self, block: u32, chunk: u64) -> (u64, u64) {
        let start = u64::from(block) * self.block;
        let (offset, bytes) = self.cut(self.total.saturating_sub(start).min(self.block), chunk);
        (start + offset, bytes)
    }

    /// Where chunk `chunk` of a block of `bytes` begins in it, and its length.
    #[inline]
    pub fn cut(&self, bytes: u64, chunk: u64) -> (u64, u64) {
        let offset = chunk * u64::from(self.chunk);
        (offset, bytes.saturating_sub(offset).min(u64::from(self.chunk)))
    }

    /// The channels that have a chunk to work on.
    #[inline]
    pub fn width(&self) -> u32 {
        self.chunks.min(u64::from(self.channels)) as u32
    }
}

/// One rank's part in a call, whatever the buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Schedule {
    /// Sizes and identity.
    pub shape: Shape,
    /// The loop's body.
    pub steps: [Step; MAX_STEPS],
}

/// The memory that goes with one peer, where blocks are not equal or not this rank's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Extent {
    pub input: Address,
    pub input_bytes: u64,
    pub output: Address,
    pub output_bytes: u64,
}

/// The memory of one call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Buffers {
    /// The send buffer.
    pub input: Address,
    /// The receive buffer.
    pub output: Address,
    /// The bias, or 0.
    pub bias: Address,
    /// This rank's PreMulSum scalar, in the low bytes.
    pub scalar: u64,
    /// Where to read the scalar instead when the call runs, or 0.
    pub scalar_at: Address,
    /// Where one [`Extent`] a rank is, counted from [`Executor::origin`](crate::Executor::origin).
    pub extents: u64,
}

/// What the executor runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(16))]
#[allow(missing_docs, reason = "see each field's type")]
pub struct Task {
    pub schedule: Schedule,
    pub buffers: Buffers,
}
