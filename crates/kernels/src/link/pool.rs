//! The bulk slots for sends and receives between two ranks that share caches.
//!
//! The two directions are independent links, so their slots cannot simply alternate. Instead a message hands its
//! slot over to the receiver, which answers with one that it has not used lately. A rank that both receives and
//! sends then writes to slots that it has just read, and each end always has [`SHARE`] slots, less those on their way.

use crate::DEPTH;

/// The slots that each end starts with.
pub(super) const SHARE: u32 = 2 * DEPTH as u32;

/// One end's view, as sets of slots. The slots from [`SHARE`] on are those that the higher rank starts with.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub(super) struct Pool {
    /// The slots whose owner is not their first, so that a zeroed pool is a new one.
    moved: u16,
    /// Those of this end's slots that it was the last to touch.
    warm: u16,
    /// The slots that this end has given back an odd number of times. Acknowledgements carry it, so the latest
    /// makes up for any that were not read.
    returned: u16,
    /// The same of the other end, as last seen.
    seen: u16,
}

impl Pool {
    #[inline(always)]
    fn owned(self, higher: bool) -> u16 {
        self.moved ^ ((1 << SHARE) - 1) << if higher { SHARE } else { 0 }
    }

    /// The slot for the next message, and whether it is in this end's cache.
    #[inline(always)]
    pub(super) fn next(self, higher: bool) -> (u32, bool) {
        (if self.warm != 0 { self.warm } else { self.owned(higher) }.trailing_zeros(), self.warm != 0)
    }

    /// Hands `slot` over with a message.
    #[inline(always)]
    pub(super) fn send(&mut self, slot: u32) {
        self.moved ^= 1 << slot;
        self.warm &= !(1 << slot);
    }

    /// Keeps the `slot` of a message that has been read, and gives another back.
    #[inline(always)]
    pub(super) fn receive(&mut self, slot: u32, higher: bool) {
        let owned = self.owned(higher);
        let choice = if owned & !self.warm != 0 { owned & !self.warm } else { owned };
        let given = choice & choice.wrapping_neg();
        self.moved ^= given | 1 << slot;
        self.warm = self.warm & !given | 1 << slot;
        self.returned ^= given;
    }

    /// What an acknowledgement carries.
    #[inline(always)]
    pub(super) fn acknowledgement(self) -> u64 {
        self.returned.into()
    }

    /// Takes the slots that an acknowledgement gives back.
    #[inline(always)]
    pub(super) fn acknowledged(&mut self, returned: u64) {
        self.moved ^= self.seen ^ returned as u16;
        self.seen = returned as u16;
    }
}
