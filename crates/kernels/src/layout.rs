//! Where things are in a rank's arena, the one piece of memory that it shares with the ranks of its node.
//!
//! An arena starts zeroed, apart from its table of arenas, and has the same layout on every rank:
//!
//! ```text
//! doorbell | own state | history | arenas | counters | line slots | collective slots | send/receive slots
//! ```
//!
//! Two ranks are joined by several *tracks*, each a link of its own: one a channel for collectives, then one
//! a channel and direction for sends and receives.

use crate::{Address, Copying, DEPTH, Machine, Route};

/// How the memory between two ranks behaves, which decides where a message is best put.
pub trait Fabric: Copy {
    /// The messages without bulk data that can be on their way; no less than [`DEPTH`].
    const LINE_DEPTH: u64;

    /// Whether bulk data goes into the slot from which its sender last read, instead of into the receiver's
    /// arena. Between coherent caches that moves a cache line once a message instead of twice. Only for
    /// machines of one lane.
    const ALTERNATES: bool;

    /// Called when `sender` has posted a message to the rank that owns `arena`.
    #[inline(always)]
    fn posted(self, _sender: u32, _arena: Address) {}

    /// Fills slot memory that `peer` was the last to read: data has been flowing one way, or in shorter messages.
    ///
    /// # Safety
    /// See [`Copying`].
    #[inline(always)]
    unsafe fn fill_cold(self, machine: impl Machine, job: Copying, _peer: u32) {
        // SAFETY: as this method's own.
        unsafe { machine.copy(job) }
    }
}

/// GPUs, which write to a peer's memory and poll their own.
#[derive(Clone, Copy, Debug)]
pub struct PeerWrites;

impl Fabric for PeerWrites {
    const LINE_DEPTH: u64 = DEPTH;
    const ALTERNATES: bool = false;
}

/// What a [`Layout`] may spend.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The ranks of the node.
    pub ranks: u32,
    /// Channels for collectives.
    pub channels: u32,
    /// Channels for each direction of sends and receives.
    pub pair_channels: u32,
    /// The most bytes of an arena.
    pub arena: u64,
    /// The most bytes that a message should hold in its lines.
    pub inline: u64,
    /// The most bytes of a slot.
    pub slot: u64,
    /// The most bytes of the executor's scratch memory.
    pub scratch: u64,
}

/// The sizes and offsets of an arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Layout {
    /// The ranks of the node.
    pub ranks: u32,
    /// Channels for collectives.
    pub channels: u32,
    /// Channels for each direction of sends and receives.
    pub pair_channels: u32,
    /// A message of up to this many bytes travels in its lines, with their flags.
    pub inline: u32,
    /// Bytes of a slot for collectives.
    pub slot: u32,
    /// Bytes of a slot for sends and receives.
    pub pair_slot: u32,
    /// Bytes of the arena.
    pub bytes: u32,
    pub(crate) line_slot: u32,
    pub(crate) cell: u32,
    counters: u32,
    lines: u32,
    slots: u32,
    pair_slots: u32,
}

/// Words before a message's data: the signature, and the sender's PreMulSum scalar.
pub(crate) const HEADER_WORDS: u64 = 3;
/// The collectives that a rank's history holds.
pub(crate) const HISTORY_ENTRIES: u64 = 128;
pub(crate) const HISTORY_ENTRY_BYTES: u64 = 64;
pub(crate) const COUNTER_BYTES: u64 = 32;
/// Slots begin on a boundary that keeps neighbouring cache lines and GPU sectors apart.
const SLOT_ALIGNMENT: u64 = 128;
/// Scratch holds three tables with a word a rank, and then a cell a rank.
const TABLES: u64 = 3;

impl Layout {
    /// A word on a cache line of its own, by which the owner of a host arena asks to be woken.
    pub const DOORBELL: u64 = 0;
    /// The number of collectives that this rank has finished.
    pub(crate) const SEQUENCE: u64 = 128;
    /// Non-zero once a launch has given up, after which the links hold nothing of use.
    pub(crate) const ABANDONED: u64 = 136;
    pub(crate) const HISTORY: u64 = 256;
    /// The address of each rank's arena, as this rank maps it. The owner fills it in before the first call.
    pub const ARENAS: u64 = Self::HISTORY + HISTORY_ENTRIES * HISTORY_ENTRY_BYTES;

    /// The most generous layout within `budget`, for lines that take `line_bytes` and hold `line_words`.
    /// `None` if the budget cannot give every link a slot.
    pub fn new<F: Fabric>(budget: &Budget, line_bytes: u64, line_words: u64) -> Option<Self> {
        let (ranks, peers) = (u64::from(budget.ranks), u64::from(budget.ranks - 1).max(1));
        let (links, pair_links) =
            (u64::from(budget.channels) * peers, 2 * u64::from(budget.pair_channels) * peers);
        let sides = if F::ALTERNATES { 1 } else { 2 };
        let counters = (Self::ARENAS + 8 * ranks).next_multiple_of(SLOT_ALIGNMENT);
        let lines = (counters + (links + pair_links) * COUNTER_BYTES).next_multiple_of(SLOT_ALIGNMENT);

        // Lines get at most a quarter of the arena, and no more than scratch can unpack from all peers at once.
        let line_slots = (links + pair_links) * F::LINE_DEPTH * 2;
        let affordable = (budget.arena / 4 / line_slots / line_bytes).min(
            (budget.scratch.checked_sub(tables_bytes(ranks))? / ranks).checked_sub(40)? / (8 * line_words),
        );
        let room = (affordable * line_words).saturating_sub(HEADER_WORDS) * 8;
        let inline = room.min(budget.inline) / 16 * 16;
        let line_count = (HEADER_WORDS + inline / 8).div_ceil(line_words);
        let line_slot = (line_count * line_bytes).next_multiple_of(64);
        let slots = (lines + line_slots * line_slot).next_multiple_of(4096);

        // Sends and receives get a quarter of the rest, and whatever collectives leave.
        let rest = budget.arena.checked_sub(slots)?;
        let fit = |bytes: u64, links: u64| {
            (bytes / (links * DEPTH * sides)).min(budget.slot) / SLOT_ALIGNMENT * SLOT_ALIGNMENT
        };
        let slot = fit(rest / 4 * 3, links);
        let pair_slots = slots + links * DEPTH * sides * slot;
        let pair_slot = fit(budget.arena - pair_slots, pair_links);
        (slot > 0 && pair_slot > 0 && line_count <= affordable.max(HEADER_WORDS)).then_some(Self {
            ranks: budget.ranks,
            channels: budget.channels,
            pair_channels: budget.pair_channels,
            inline: inline as u32,
            slot: slot as u32,
            pair_slot: pair_slot as u32,
            bytes: (pair_slots + pair_links * DEPTH * sides * pair_slot) as u32,
            line_slot: line_slot as u32,
            cell: (8 + line_count * line_words * 8).next_multiple_of(32) as u32,
            counters: counters as u32,
            lines: lines as u32,
            slots: slots as u32,
            pair_slots: pair_slots as u32,
        })
    }

    /// The bytes of scratch memory that an executor needs.
    pub fn scratch_bytes(&self) -> u64 {
        self.cell(self.ranks)
    }

    /// The offset in scratch of table number `table`.
    #[inline(always)]
    pub(crate) fn table(&self, table: u32) -> u64 {
        u64::from(8 * table * self.ranks)
    }

    /// The offset in scratch of the cell into which `rank`'s lines are unpacked.
    #[inline(always)]
    pub(crate) fn cell(&self, rank: u32) -> u64 {
        tables_bytes(self.ranks.into()) + u64::from(rank * self.cell)
    }

    /// The track on which `rank` meets `peer`.
    #[inline(always)]
    pub(crate) fn track(&self, route: Route, channel: u32, rank: u32, peer: u32) -> u32 {
        match route {
            Route::Collective => channel,
            Route::Outward => self.channels + 2 * channel + u32::from(rank > peer),
            Route::Inward => self.channels + 2 * channel + u32::from(peer > rank),
        }
    }

    /// The number, in `owner`'s arena, of its link with `other` on `track`.
    #[inline(always)]
    pub(crate) fn link(&self, track: u32, owner: u32, other: u32) -> u32 {
        track * (self.ranks - 1) + other - u32::from(other > owner)
    }

    #[inline(always)]
    pub(crate) fn counters(&self, link: u32) -> u64 {
        u64::from(self.counters + link * COUNTER_BYTES as u32)
    }

    /// The offset of the word, behind a link's counters, that says where alternating slots stand.
    #[inline(always)]
    pub(crate) fn slot_state(&self, link: u32) -> u64 {
        self.counters(link) + COUNTER_BYTES - 8
    }

    /// The offset of line slot `index`, of the `count` that each link has.
    #[inline(always)]
    pub(crate) fn line_slot(&self, link: u32, index: u32, count: u32) -> u64 {
        u64::from(self.lines + (link * count + index) * self.line_slot)
    }

    /// The offset of bulk slot `index`, of the `count` that each link has.
    #[inline(always)]
    pub(crate) fn bulk_slot(&self, link: u32, index: u32, count: u32) -> u64 {
        u64::from(match link.checked_sub(self.channels * (self.ranks - 1)) {
            None => self.slots + (link * count + index) * self.slot,
            Some(link) => self.pair_slots + (link * count + index) * self.pair_slot,
        })
    }
}

#[inline(always)]
fn tables_bytes(ranks: u64) -> u64 {
    (8 * TABLES * ranks + 63) & !63
}
