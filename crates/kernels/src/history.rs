//! Each rank's most recent collectives, kept in its arena where a stalled peer can read them.
//!
//! Ranks that disagree on a root may wait for each other without ever exchanging a message; comparing
//! histories is what finds that.

use crate::layout::{HISTORY_ENTRIES, HISTORY_ENTRY_BYTES};
use crate::lines::{self, Letter};
use crate::{Address, Layout, Machine, Signature, Team};

/// How far back a comparison looks. Every collective joins all ranks through its root, so two ranks are at
/// most two line depths apart: a mismatch is within this window, and no entry in it is being overwritten.
pub(crate) const WINDOW: u64 = HISTORY_ENTRIES / 2;

#[inline(always)]
fn entry(arena: Address, sequence: u64) -> Address {
    arena + Layout::HISTORY + sequence % HISTORY_ENTRIES * HISTORY_ENTRY_BYTES
}

/// Records collective number `sequence`.
///
/// # Safety
/// `arena` is this rank's.
#[inline(always)]
pub(crate) unsafe fn record<M: Machine>(machine: M, arena: Address, sequence: u64, signature: Signature) {
    let letter = Letter::bare(signature.numbered(sequence));
    // SAFETY: an entry has room for a header, and only its owner writes it.
    unsafe { lines::pack(machine, Team::whole(machine), entry(arena, sequence), sequence as u32, letter) }
}

/// The two sides of the earliest recent collective, up to number `newest`, on which two ranks differ.
///
/// # Safety
/// Both arenas are mapped.
#[inline(always)]
pub(crate) unsafe fn first_difference<M: Machine>(
    machine: M,
    (own, peer): (Address, Address),
    newest: u64,
) -> Option<(Signature, Signature)> {
    let mut sequence = newest.saturating_sub(WINDOW) + 1;
    while sequence <= newest {
        // SAFETY: the entry is in one of the two arenas.
        let read = |arena| unsafe { lines::signature(machine, entry(arena, sequence), sequence as u32) };
        if let (Some(ours), Some(theirs)) = (read(own), read(peer))
            && ours != theirs
        {
            return Some((ours, theirs));
        }
        sequence += 1;
    }
    None
}
