//! The wire protocol between two ranks.
//!
//! Each end numbers the messages that it posts from 0. There is one rule: **message `k` may be posted once
//! the peer's message `k - depth` has been taken**. A peer posts that only after taking what this rank last
//! put into the slot, so the traffic one way is the credit for the other, and an exchange needs no separate
//! acknowledgement. Where data flows one way only, the answers are empty messages.
//!
//! A message is a line slot (see [`crate::lines`]), which is what the receiver polls, and for data beyond
//! [`Layout::inline`] a bulk slot, which a fence publishes. The depth is [`Fabric::LINE_DEPTH`] for a message
//! with no bulk data and [`DEPTH`] for one with. All state is in the arenas, so a replayed launch carries on
//! from wherever the last one stopped.

mod pool;
mod slots;

use core::marker::PhantomData;

use pool::{Pool, SHARE};

use crate::lines::{self, Letter};
use crate::{Address, DEPTH, Fabric, Layout, Machine, Route, Signature, Team};

/// Flags have 32 bits. Every line is rewritten at least this often, so that none is old enough to look new.
const SWEEP_PERIOD: u64 = 1 << 30;

/// One end's count of messages.
#[derive(Clone, Copy)]
#[repr(C)]
struct Counters {
    posted: u64,
    taken: u64,
    /// The peer's messages from `taken` up to this one are acknowledgements.
    acknowledged: u64,
}

/// One arena, and the number that a link has in it.
#[derive(Clone, Copy)]
struct End {
    arena: Address,
    link: u32,
}

/// This rank's end of a link, as one step sees it. Changes take effect with [`Link::save`].
///
/// Every `unsafe` method requires that both arenas are mapped, and that this rank's end is used by one team
/// at a time.
#[derive(Clone, Copy)]
pub(crate) struct Link<'a, M, F> {
    machine: M,
    team: Team,
    layout: &'a Layout,
    own: End,
    peer: End,
    counters: Counters,
    /// Whether the bulk slots are a [`Pool`]'s. If not, the next three fields mean nothing.
    pooled: bool,
    pool: Pool,
    /// By how much this link's number exceeds that of the first of the pool's two.
    past_first: u32,
    higher: bool,
    /// Where slots alternate, how much of each this rank was the last to read: a byte a slot, in KiB.
    warm: u64,
    fabric: PhantomData<F>,
}

impl<'a, M: Machine, F: Fabric> Link<'a, M, F> {
    /// # Safety
    /// `arena` is `rank`'s arena, laid out as `layout`, and `peer` is another rank.
    #[inline(always)]
    pub(crate) unsafe fn open(
        machine: M,
        team: Team,
        layout: &'a Layout,
        arena: Address,
        (rank, peer): (u32, u32),
        (route, channel): (Route, u32),
    ) -> Self {
        let (track, higher) = (layout.track(route, channel, rank, peer), rank > peer);
        let own = End { arena, link: layout.link(track, rank, peer) };
        // SAFETY: both are in the part of the arena that only this rank uses.
        let (theirs, counters) = unsafe {
            let theirs = machine.load(arena + Layout::ARENAS + 8 * u64::from(peer));
            (theirs, machine.load(arena + layout.counters(own.link)))
        };
        let peer = End { arena: theirs, link: layout.link(track, peer, rank) };
        let pooled = F::ALTERNATES && route != Route::Collective;
        let past_first = if pooled { (track - layout.channels) % 2 * (layout.ranks - 1) } else { 0 };
        let state = arena + layout.slot_state(own.link - past_first);
        // SAFETY: the same.
        let (pool, warm) = unsafe {
            match (F::ALTERNATES, pooled) {
                (false, _) => (Pool::default(), 0),
                (true, true) => (machine.load(state), 0),
                (true, false) => (Pool::default(), machine.load(state)),
            }
        };
        Self {
            machine,
            team,
            layout,
            own,
            peer,
            counters,
            pooled,
            pool,
            past_first,
            higher,
            warm,
            fabric: PhantomData,
        }
    }

    #[inline(always)]
    pub(crate) fn peer_arena(&self) -> Address {
        self.peer.arena
    }

    /// Whether a message of `bytes` needs a bulk slot.
    #[inline(always)]
    pub(crate) fn is_bulk(&self, bytes: u64) -> bool {
        bytes > u64::from(self.layout.inline)
    }

    /// Takes the acknowledgements numbered below `until`. False if they have not all arrived.
    ///
    /// The last one stands for the others. A peer that had sent data in place of one of them would have had to find
    /// this rank's acknowledgement of that before it could acknowledge anything more.
    #[inline(always)]
    unsafe fn take_acknowledgements(&mut self, until: u64, spins: u32) -> bool {
        if until <= self.counters.taken {
            return true;
        }
        self.counters.taken = until;
        if !self.team.leads() {
            return true;
        }
        // SAFETY: the slot is in this rank's arena.
        let last =
            unsafe { lines::poll(self.machine, self.line_slot(until - 1, false), flag(until - 1), spins) };
        let Some(last) = last else { return false };
        let words = last.as_ref();
        if self.pooled
            && let Some(&returned) = words.get(2)
        {
            self.pool.acknowledged(returned);
        }
        words.first() == Some(&Signature::ACKNOWLEDGEMENT.call)
    }

    /// Whether, as far as this lane can tell, a message of `bytes` may be posted.
    ///
    /// # Safety
    /// See the type.
    #[inline(always)]
    pub(crate) unsafe fn has_room(&mut self, bytes: u64, spins: u32) -> bool {
        let Counters { posted, taken, acknowledged } = self.counters;
        let depth = if self.is_bulk(bytes) { DEPTH } else { F::LINE_DEPTH };
        if posted < taken + depth {
            return true;
        }
        // Once the lines are full, waiting for half of them reads the peer's memory that much less often.
        let spare = if depth > DEPTH { depth / 2 } else { 0 };
        // SAFETY: as this method's own.
        unsafe { self.take_acknowledgements((posted + 1 - depth + spare).min(acknowledged), spins) }
    }

    /// The number of the peer's next message that is not an acknowledgement.
    #[inline(always)]
    fn awaited(&self) -> u64 {
        self.counters.taken.max(self.counters.acknowledged)
    }

    /// Where the `bytes` of the peer's next message are, if this lane's share of it has arrived with the
    /// `expected` signature. Its lines are unpacked into `cell`. It stays the next until [`Link::release`].
    ///
    /// # Safety
    /// See the type. No other team is using `cell`.
    #[inline(always)]
    pub(crate) unsafe fn peek(
        &mut self,
        expected: Signature,
        bytes: u64,
        cell: Address,
        spins: u32,
    ) -> Option<Address> {
        let (number, bulk) = (self.awaited(), self.is_bulk(bytes));
        let (slot, inline) = (self.line_slot(number, false), if bulk { 0 } else { bytes });
        // SAFETY: inline data fits a line slot and a cell.
        let arrived = unsafe {
            self.take_acknowledgements(number, spins)
                && lines::unpack(self.machine, self.team, (slot, flag(number)), expected, inline, cell, spins)
        };
        if !arrived {
            return None;
        }
        if !bulk {
            return Some(cell + lines::CELL_DATA);
        }
        if self.team.leads() {
            // Pairs with the fence in `post`; the caller's vote extends it to the other lanes.
            self.machine.fence();
        }
        if !self.pooled {
            self.set_warm(number, bytes);
            return Some(self.bulk_slot(number, false));
        }
        // SAFETY: the header has just been unpacked.
        let slot = unsafe { self.machine.load::<u64>(cell + lines::CELL_SCALAR) } as u32 % (2 * SHARE);
        self.pool.receive(slot, self.higher);
        Some(self.pooled_slot(slot))
    }

    /// The signature of the peer's next message, if it has arrived.
    ///
    /// # Safety
    /// See the type.
    #[inline(always)]
    pub(crate) unsafe fn incoming_signature(&self) -> Option<Signature> {
        let number = self.awaited();
        // SAFETY: the slot is in one of the two arenas.
        unsafe { lines::signature(self.machine, self.line_slot(number, false), flag(number)) }
    }

    /// Counts the message that [`Link::peek`] found as taken.
    #[inline(always)]
    pub(crate) fn release(&mut self) {
        self.counters.taken = self.awaited() + 1;
    }

    /// Posts a message. Bulk data must have been put in the [`Link::outgoing_slot`] before the last barrier.
    ///
    /// # Safety
    /// See the type. There is room for the message, and its inline data is readable.
    #[inline(always)]
    pub(crate) unsafe fn post(&mut self, letter: Letter) {
        let bulk = self.is_bulk(letter.bytes);
        let mut letter = if bulk { Letter { bytes: 0, ..letter } } else { letter };
        // A send has no scalar, so that word names the slot.
        if self.pooled && bulk {
            letter.scalar = self.pool.next(self.higher).0.into();
            self.pool.send(letter.scalar as u32);
        } else if self.pooled {
            letter.scalar = self.pool.acknowledgement();
        }
        let number = self.counters.posted;
        self.set_warm(number, 0);
        let slot = self.line_slot(number, true);
        let sweeps = number % SWEEP_PERIOD < 2 * F::LINE_DEPTH && number >= SWEEP_PERIOD;
        if self.team.leads() {
            if sweeps {
                // SAFETY: the slot is this rank's until its first line is written.
                unsafe { self.sweep(slot, lines::count::<M>(letter.bytes), flag(number)) };
            }
            // The leader writes the first line, and the peer's leader reads it.
            if bulk || sweeps {
                self.machine.fence();
            }
        }
        // SAFETY: there is room, so the peer has finished with the slot.
        unsafe { lines::pack(self.machine, self.team, slot, flag(number), letter) };
        self.counters.posted = number + 1;
    }

    /// Gives a current flag to the lines of `slot` from `first` on.
    #[inline(always)]
    unsafe fn sweep(&self, slot: Address, first: u32, flag: u32) {
        let mut offset = u64::from(first) * M::LINE_BYTES;
        while offset < u64::from(self.layout.line_slot) {
            // SAFETY: the line is within the slot, which the caller may write.
            unsafe { self.machine.store_line(slot + offset, M::Line::default(), flag) };
            offset += M::LINE_BYTES;
        }
    }

    /// Notes that the peer answers everything posted so far, and not yet answered, with acknowledgements.
    #[inline(always)]
    pub(crate) fn expect_acknowledgement(&mut self) {
        self.counters.acknowledged = self.counters.posted;
    }

    /// Stores the counters.
    ///
    /// # Safety
    /// See the type. A barrier separates this from the team's [`Link::open`], and from its next one.
    #[inline(always)]
    pub(crate) unsafe fn save(&self) {
        if self.team.leads() {
            // SAFETY: only this rank uses its counters, and no lane is reading them.
            unsafe {
                self.machine.store(self.own.arena + self.layout.counters(self.own.link), self.counters);
                let state = self.own.arena + self.layout.slot_state(self.own.link - self.past_first);
                if self.pooled {
                    self.machine.store(state, self.pool);
                } else if F::ALTERNATES {
                    self.machine.store(state, self.warm);
                }
            }
        }
    }
}

/// Arenas start zeroed, so message 0 has flag 1.
#[inline(always)]
fn flag(number: u64) -> u32 {
    (number + 1) as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Budget, Cpu, PeerWrites, Simd};

    #[test]
    fn a_line_from_before_the_flags_wrapped_is_not_taken_for_new() {
        let budget = Budget {
            ranks: 2,
            channels: 1,
            pair_channels: 1,
            arena: 1 << 15,
            inline: 96,
            slot: 128,
            scratch: 4096,
        };
        let (cpu, layout) = (Cpu::new(Simd::Portable), Layout::new::<PeerWrites>(&budget, 64, 7).unwrap());
        let mut memory = [[0u128; 1 << 11]; 3];
        let [sender, receiver, data] = memory.each_mut().map(|memory| memory.as_mut_ptr() as Address);
        let letter = |bytes| Letter { bytes, data, ..Letter::bare(Signature::default()) };
        // SAFETY: the arenas are as large as the layout, and `data` serves as both the input and the cell.
        unsafe {
            cpu.store(sender + Layout::ARENAS + 8, receiver);
            let at = |arena, ranks, number| {
                let counters = Counters { posted: number, taken: number, acknowledged: 0 };
                Link {
                    counters,
                    ..Link::<_, PeerWrites>::open(
                        cpu,
                        Team::SOLO,
                        &layout,
                        arena,
                        ranks,
                        (Route::Collective, 0),
                    )
                }
            };
            // Whether a long message seems whole when only its first line has arrived.
            let deceived = |number| {
                at(sender, (0, 1), number).post(letter(0));
                at(receiver, (1, 0), number).peek(Signature::default(), 96, data, 0).is_some()
            };
            // The first number with the same flag and the same slot.
            let (old, new) = (100, 100 + (3 << 32));
            at(sender, (0, 1), old).post(letter(96));
            assert!(deceived(new), "the sweeps have been skipped");
            (SWEEP_PERIOD..SWEEP_PERIOD + 10).for_each(|number| at(sender, (0, 1), number).post(letter(0)));
            assert!(!deceived(new));
        }
    }
}
