//! Where a link's messages are.
//!
//! Lines go round a ring in the receiver's arena. So does bulk data, unless the fabric alternates: then a
//! collective's message goes where the peer's message [`DEPTH`] earlier was, and a send takes a slot from the pool.

use super::{Link, SHARE};
use crate::{Address, DEPTH, Fabric, Machine, Team, lines};

/// The start of a slot that is fetched ahead. The processor finds the rest by itself.
const FETCHED_BYTES: u64 = 512;

impl<M: Machine, F: Fabric> Link<'_, M, F> {
    #[inline(always)]
    pub(super) fn line_slot(&self, number: u64, outgoing: bool) -> Address {
        let (end, slots) = (if outgoing { self.peer } else { self.own }, 2 * F::LINE_DEPTH);
        end.arena + self.layout.line_slot(end.link, (number % slots) as u32, slots as u32)
    }

    #[inline(always)]
    pub(super) fn bulk_slot(&self, number: u64, outgoing: bool) -> Address {
        let (at_receiver, slots) =
            if F::ALTERNATES { ((number / DEPTH).is_multiple_of(2), DEPTH) } else { (true, 2 * DEPTH) };
        let end = if at_receiver == outgoing { self.peer } else { self.own };
        end.arena + self.layout.bulk_slot(end.link, (number % slots) as u32, slots as u32)
    }

    #[inline(always)]
    pub(super) fn pooled_slot(&self, slot: u32) -> Address {
        let (end, depth) = (if (slot >= SHARE) == self.higher { self.own } else { self.peer }, DEPTH as u32);
        let link = end.link - self.past_first + slot / depth % 2 * (self.layout.ranks - 1);
        end.arena + self.layout.bulk_slot(link, slot % depth, depth)
    }

    /// Where the bulk data of the next message that this rank posts goes.
    #[inline(always)]
    pub(crate) fn outgoing_slot(&self) -> Address {
        if self.pooled {
            self.pooled_slot(self.pool.next(self.higher).0)
        } else {
            self.bulk_slot(self.counters.posted, true)
        }
    }

    /// How much of the first `bytes` of the [`Link::outgoing_slot`] is not in the peer's cache.
    #[inline(always)]
    pub(crate) fn warm_bytes(&self, bytes: u64) -> u64 {
        match (F::ALTERNATES, self.pooled) {
            (false, _) => bytes,
            (true, true) => bytes * u64::from(self.pool.next(self.higher).1),
            (true, false) => {
                bytes.min(u64::from((self.warm >> (self.counters.posted % DEPTH * 8)) as u8) << 10)
            }
        }
    }

    /// Notes that this rank has read `bytes` of the slot that it will have [`DEPTH`] messages after `number`.
    #[inline(always)]
    pub(super) fn set_warm(&mut self, number: u64, bytes: u64) {
        let shift = number % DEPTH * 8;
        self.warm = self.warm & !(0xff << shift) | bytes.div_ceil(1024).min(0xff) << shift;
    }

    /// Starts to fetch the peer's next message, of about `bytes`, in case the peer has run ahead.
    #[inline(always)]
    pub(crate) fn fetch_bulk(&self, bytes: u64) {
        if !self.pooled {
            self.fetch(0, 0);
            let slot = self.bulk_slot(self.counters.taken, false);
            (0..bytes.min(FETCHED_BYTES))
                .step_by(M::LINE_BYTES as usize)
                .for_each(|offset| self.machine.prefetch(slot + offset, false));
        }
    }

    /// Starts to take the lines of this rank's next message, of about `bytes`, out of the peer's cache.
    #[inline(always)]
    pub(crate) fn claim_next(&self, bytes: u64) {
        self.prefetch(self.line_slot(self.counters.posted, true), bytes, true);
    }

    /// Starts to fetch the lines of the peer's message `ahead` of the first not taken, which has about `bytes`.
    #[inline(always)]
    pub(crate) fn fetch(&self, ahead: u64, bytes: u64) {
        self.prefetch(self.line_slot(self.counters.taken + ahead, false), bytes, false);
    }

    #[inline(always)]
    fn prefetch(&self, slot: Address, bytes: u64, write: bool) {
        lines::each_line::<M>(Team::SOLO, if self.is_bulk(bytes) { 0 } else { bytes }, |index| {
            self.machine.prefetch(slot + index * M::LINE_BYTES, write);
            true
        });
    }
}
