//! The format of a message's lines: a header, then any inline data, with a flag in every line.
//!
//! The flag is the message's number, so a line needs no clearing and no fence: whoever sees the flag has
//! the words that came with it.

use crate::layout::HEADER_WORDS;
use crate::{Address, Machine, Signature, Team};

/// What goes into a message's lines.
#[derive(Clone, Copy)]
pub(crate) struct Letter {
    pub(crate) signature: Signature,
    pub(crate) scalar: u64,
    /// The inline data, at any alignment.
    pub(crate) data: Address,
    pub(crate) bytes: u64,
}

impl Letter {
    /// A letter that holds a signature alone.
    #[inline(always)]
    pub(crate) fn bare(signature: Signature) -> Self {
        Self { signature, scalar: 0, data: 0, bytes: 0 }
    }
}

/// A header is unpacked this far into its cell, which aligns the data behind it for vector loads.
const CELL_HEADER: u64 = 8;
/// Where the sender's scalar is in a cell.
pub(crate) const CELL_SCALAR: u64 = CELL_HEADER + 16;
/// Where the data is in a cell.
pub(crate) const CELL_DATA: u64 = CELL_HEADER + 8 * HEADER_WORDS;

#[inline(always)]
const fn words<M: Machine>() -> u64 {
    size_of::<M::Line>() as u64 / 8
}

/// The lines of a message with `bytes` of inline data.
#[inline(always)]
pub(crate) fn count<M: Machine>(bytes: u64) -> u32 {
    (8 * HEADER_WORDS as u32 + bytes as u32).div_ceil(8 * words::<M>() as u32)
}

/// The word that the first `bytes`, up to eight, at `at` make. It reads no byte beyond them.
///
/// # Safety
/// Those bytes are readable.
#[inline(always)]
pub(crate) unsafe fn load_word<M: Machine>(machine: M, at: Address, bytes: u64) -> u64 {
    // SAFETY: each load stays within `bytes`, and is wider than a byte only at an aligned address.
    unsafe {
        if bytes >= 8 {
            return if at.is_multiple_of(8) {
                machine.load(at)
            } else {
                u64::from_le_bytes(machine.load(at))
            };
        }
        let (mut word, mut left) = (0, bytes);
        while left > 0 {
            left -= 1;
            word = word << 8 | u64::from(machine.load::<u8>(at + left));
        }
        word
    }
}

/// Writes `letter` into the line slot at `slot`.
///
/// # Safety
/// The slot is this rank's to write and is large enough, and the letter's data is readable.
#[inline(always)]
pub(crate) unsafe fn pack<M: Machine>(machine: M, team: Team, slot: Address, flag: u32, letter: Letter) {
    let mut index = team.member;
    while index < count::<M>(letter.bytes) {
        let mut line = M::Line::default();
        for (word, number) in line.as_mut().iter_mut().zip(u64::from(index) * words::<M>()..) {
            *word = match number {
                0 => letter.signature.call,
                1 => letter.signature.count,
                2 => letter.scalar,
                _ => {
                    let offset = 8 * (number - HEADER_WORDS);
                    if offset >= letter.bytes {
                        break;
                    }
                    // SAFETY: the load ends where the letter's data does.
                    unsafe { load_word(machine, letter.data + offset, letter.bytes - offset) }
                }
            };
        }
        // SAFETY: the slot has room for the letter's lines.
        unsafe { machine.store_line(slot + u64::from(index) * M::LINE_BYTES, line, flag) };
        index += team.size;
    }
}

/// Copies this lane's share of a message's lines into `cell`. False if one of them has not arrived, or shows
/// another signature than `expected`.
///
/// # Safety
/// The slot and the cell have room for `bytes` of inline data, and no other team is using the cell.
#[inline(always)]
pub(crate) unsafe fn unpack<M: Machine>(
    machine: M,
    team: Team,
    slot: Address,
    flag: u32,
    expected: Signature,
    bytes: u64,
    cell: Address,
) -> bool {
    let mut index = team.member;
    while index < count::<M>(bytes) {
        // SAFETY: the slot has this many lines.
        let Some(line) = (unsafe { machine.load_line(slot + u64::from(index) * M::LINE_BYTES, flag) }) else {
            return false;
        };
        let first = u64::from(index) * words::<M>();
        for (&word, number) in line.as_ref().iter().zip(first..) {
            if (number == 0 && word != expected.call) || (number == 1 && word != expected.count) {
                return false;
            }
        }
        // SAFETY: a cell has room for a slot's words, and each lane writes its own.
        unsafe { machine.store(cell + CELL_HEADER + 8 * first, line) };
        index += team.size;
    }
    true
}

/// The signature in the line slot at `slot`, if it has arrived.
///
/// # Safety
/// The slot is mapped.
#[inline(always)]
pub(crate) unsafe fn signature<M: Machine>(machine: M, slot: Address, flag: u32) -> Option<Signature> {
    let word = |number: u64| {
        // SAFETY: every slot has room for a header.
        let line = unsafe { machine.load_line(slot + number / words::<M>() * M::LINE_BYTES, flag) }?;
        line.as_ref().get((number % words::<M>()) as usize).copied()
    };
    Some(Signature { call: word(0)?, count: word(1)? })
}
