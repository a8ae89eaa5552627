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

/// The word that the `bytes`, up to eight, at `at` make.
///
/// # Safety
/// Those bytes are readable.
#[inline(always)]
pub(crate) unsafe fn load_bytes<M: Machine>(machine: M, at: Address, bytes: u64) -> u64 {
    let (mut word, mut left) = (0, bytes);
    while left > 0 {
        left -= 1;
        // SAFETY: the byte is one of those.
        word = word << 8 | u64::from(unsafe { machine.load::<u8>(at + left) });
    }
    word
}

/// Writes `letter` into the line slot at `slot`.
///
/// # Safety
/// The slot is this rank's to write and is large enough, and the letter's data is readable.
#[inline(always)]
pub(crate) unsafe fn pack<M: Machine>(machine: M, team: Team, slot: Address, flag: u32, letter: Letter) {
    let whole = letter.bytes / 8;
    // SAFETY: the loads end where the letter's data does, and the slot has room for its lines.
    unsafe {
        // It also fills the rest of the last line.
        let tail = load_bytes(machine, letter.data + 8 * whole, letter.bytes % 8);
        let word = |number: u64| match number {
            0 => letter.signature.call,
            1 => letter.signature.count,
            2 => letter.scalar,
            _ if number - HEADER_WORDS >= whole => tail,
            _ => {
                let at = letter.data + 8 * (number - HEADER_WORDS);
                if letter.data.is_multiple_of(8) {
                    machine.load(at)
                } else {
                    u64::from_le_bytes(machine.load(at))
                }
            }
        };
        each_line::<M>(
            team,
            letter.bytes,
            #[inline(always)]
            |index| {
                let mut line = M::Line::default();
                line.as_mut()
                    .iter_mut()
                    .zip(index * words::<M>()..)
                    .for_each(|(place, number)| *place = word(number));
                machine.store_line(slot + index * M::LINE_BYTES, line, flag);
                true
            },
        );
    }
}

/// Visits this lane's share of the lines of a message with `bytes` of inline data, until `visit` says false.
/// A lone lane's first line gets code of its own, in which it is known where the header is.
#[inline(always)]
pub(crate) fn each_line<M: Machine>(team: Team, bytes: u64, mut visit: impl FnMut(u64) -> bool) -> bool {
    let mut index = u64::from(team.member);
    if words::<M>() >= HEADER_WORDS && index == 0 {
        if !visit(0) {
            return false;
        }
        index = team.size.into();
    }
    while index * words::<M>() * 8 < 8 * HEADER_WORDS + bytes {
        if !visit(index) {
            return false;
        }
        index += u64::from(team.size);
    }
    true
}

/// The line at `at`, if it has `flag` now or within `spins` more polls.
///
/// # Safety
/// The line is mapped.
#[inline(always)]
pub(crate) unsafe fn poll<M: Machine>(machine: M, at: Address, flag: u32, mut spins: u32) -> Option<M::Line> {
    loop {
        // SAFETY: as this function's own.
        if let Some(line) = unsafe { machine.load_line(at, flag) } {
            return Some(line);
        }
        spins = spins.checked_sub(1)?;
        core::hint::spin_loop();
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
    (slot, flag): (Address, u32),
    expected: Signature,
    bytes: u64,
    cell: Address,
    spins: u32,
) -> bool {
    each_line::<M>(
        team,
        bytes,
        #[inline(always)]
        |index| {
            // SAFETY: the slot has this many lines.
            let Some(line) = (unsafe { poll(machine, slot + index * M::LINE_BYTES, flag, spins) }) else {
                return false;
            };
            let first = index * words::<M>();
            for (&word, number) in line.as_ref().iter().zip(first..) {
                if (number == 0 && word != expected.call) || (number == 1 && word != expected.count) {
                    return false;
                }
            }
            // SAFETY: a cell has room for a slot's words, and each lane writes its own.
            unsafe { machine.store(cell + CELL_HEADER + 8 * first, line) };
            true
        },
    )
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
