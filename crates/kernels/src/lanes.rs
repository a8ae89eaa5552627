//! Copies and reductions shared among the lanes of a [`Block`].
//!
//! Neighbouring lanes take neighbouring addresses, so that their accesses coalesce, and a lane issues several
//! loads before it uses any. All memory is reached through the block. Requests for streaming are hints,
//! which a GPU has no use for.
//!
//! Each call is expanded in place, for every element type, and a driver compiles all of it when it loads
//! the image: a kernel should have few of them.

use crate::arithmetic::{Accumulator, Format, Quad, Rule, with_format};
use crate::{Address, Block, Combine, Copying, Team};

/// Bytes of the widest access.
const VECTOR: u64 = 16;

/// The loads that a lane has in flight in a copy, and the inputs that it has in flight in a reduction.
const DEPTH: usize = 4;

/// [`Machine::copy`](crate::Machine::copy) for a block.
///
/// # Safety
/// See [`Copying`].
#[inline(always)]
pub unsafe fn copy<B: Block>(block: B, job: Copying) {
    // Both ranges reach a multiple of `unit` after the same number of bytes.
    let unit = match job.from ^ job.to {
        apart if apart % VECTOR == 0 => VECTOR,
        apart if apart % 4 == 0 => 4,
        _ => 1,
    };
    let head = (job.to.wrapping_neg() & (unit - 1)).min(job.bytes);
    let body = (job.bytes - head) & !(unit - 1);
    let (from, to) = (job.from + head, job.to + head);
    // SAFETY: the body lies within both ranges and is aligned to the unit; the head and tail are the rest.
    unsafe {
        match unit {
            VECTOR => spread(
                job.team,
                body,
                |at| block.load_vector(from + at),
                |at, x| block.store_vector(to + at, x),
            ),
            4 => spread(job.team, body, |at| block.load::<u32>(from + at), |at, x| block.store(to + at, x)),
            _ => spread(job.team, body, |at| block.load::<u8>(from + at), |at, x| block.store(to + at, x)),
        }
        let mut edge = u64::from(job.team.member);
        while edge < job.bytes - body {
            let at = if edge < head { edge } else { edge + body };
            block.store(job.to + at, block.load::<u8>(job.from + at));
            edge += u64::from(job.team.size);
        }
    }
}

/// Moves this lane's share of the `T`s in `bytes`, which the two functions reach by offset.
#[inline(always)]
fn spread<T: Copy + Default>(team: Team, bytes: u64, load: impl Fn(u64) -> T, store: impl Fn(u64, T)) {
    let stride = team.size * size_of::<T>() as u32;
    let mut first = u64::from(team.member * size_of::<T>() as u32);
    while first < bytes {
        // Offsets from `first` fit in 32 bits, and so in one register.
        let left = (bytes - first).min(u32::MAX.into()) as u32;
        let mut values = [T::default(); DEPTH];
        for (step, value) in values.iter_mut().enumerate() {
            if step as u32 * stride < left {
                *value = load(first + u64::from(step as u32 * stride));
            }
        }
        for (step, value) in values.iter().enumerate() {
            if step as u32 * stride < left {
                store(first + u64::from(step as u32 * stride), *value);
            }
        }
        first += u64::from(DEPTH as u32 * stride);
    }
}

/// [`Machine::combine`](crate::Machine::combine) for a block.
///
/// # Safety
/// See [`Combine`].
#[inline(always)]
pub unsafe fn combine<B: Block>(block: B, job: &Combine) {
    // SAFETY: the caller's promise. A lane takes two vectors at a time if their elements fit its registers.
    unsafe {
        with_format!(job.data_type, block.fnuz(), |F| {
            reduce::<B, F, { if size_of::<<F as Format>::Element>() == 1 { 1 } else { 2 } }>(block, job);
        });
    }
}

#[inline(always)]
unsafe fn reduce<B: Block, F: Format, const N: usize>(block: B, job: &Combine) {
    // SAFETY: it is given only tables of the job, and indices within them.
    let entry = |table: Address, index: u32| unsafe { block.load::<u64>(table + 8 * u64::from(index)) };
    let inputs = job.sources.len + u32::from(job.bias != 0);
    let rule = Rule::<F>::new(job);
    let stride = u64::from(block.lanes()) * VECTOR;
    let mut share = Share::<B, N> { block, first: u64::from(block.lane()) * VECTOR, stride, end: job.bytes };
    while share.first < job.bytes {
        let mut total = Accumulator::<F, Quad, N>::new(rule);
        let mut index = 0;
        while index < inputs {
            let mut ranges = [job.bias; DEPTH];
            for (ahead, range) in ranges.iter_mut().enumerate() {
                if index + (ahead as u32) < job.sources.len {
                    *range = entry(job.sources.at, index + ahead as u32);
                }
            }
            // SAFETY: the ranges are the job's inputs from `index` on.
            let (mut pending, loaded) = unsafe { share.load(ranges, inputs - index) };
            // Moving the queue, rather than indexing it, keeps it in registers with one copy of the arithmetic.
            for _ in 0..loaded {
                total.absorb(rule, index, pending[0].map(Quad::from), || entry(job.scales, index));
                pending = [pending[1], pending[2], pending[3], pending[3]];
                index += 1;
            }
        }
        let result = total.finish().map(Quad::into);
        for index in 0..job.destinations.len {
            // SAFETY: a destination of the job. No other lane has these bytes, and this one has read them.
            unsafe { share.store(entry(job.destinations.at, index), result) };
        }
        share.first += N as u64 * stride;
    }
}

/// The `N` vectors of each range that a lane is working on. They may reach past `end`; accesses never do.
#[derive(Clone, Copy)]
struct Share<B, const N: usize> {
    block: B,
    /// The offset of the first vector.
    first: u64,
    /// The distance to the next.
    stride: u64,
    /// The length of every range.
    end: u64,
}

impl<B: Block, const N: usize> Share<B, N> {
    /// A vector's offset, and how many of its bytes exist.
    #[inline(always)]
    fn vector(self, step: usize) -> (u64, u32) {
        let at = self.first + step as u64 * self.stride;
        (at, self.end.saturating_sub(at).min(VECTOR) as u32)
    }

    /// Loads from the first of the `count` ranges that are valid, and from as many more as can be in flight
    /// with it. Returns how many.
    #[inline(always)]
    unsafe fn load(self, ranges: [Address; DEPTH], count: u32) -> ([[[u32; 4]; N]; DEPTH], u32) {
        let mut values = [[[0; 4]; N]; DEPTH];
        let sizes = (0..N).fold(0, |bits, step| bits | u64::from(self.vector(step).1));
        if ranges.iter().fold(sizes, |bits, range| bits | range) % VECTOR != 0 {
            for (step, value) in values[0].iter_mut().enumerate() {
                let (at, bytes) = self.vector(step);
                // SAFETY: the bytes lie within the range.
                *value = unsafe { gather(self.block, ranges[0] + at, bytes) };
            }
            return (values, 1);
        }
        for (ahead, values) in values.iter_mut().enumerate() {
            for (step, value) in values.iter_mut().enumerate() {
                let (at, bytes) = self.vector(step);
                if (ahead as u32) < count && bytes != 0 {
                    // SAFETY: the vector is whole, aligned and within a valid range.
                    *value = unsafe { self.block.load_vector(ranges[ahead] + at) };
                }
            }
        }
        (values, count.min(DEPTH as u32))
    }

    #[inline(always)]
    unsafe fn store(self, range: Address, values: [[u32; 4]; N]) {
        for (step, &value) in values.iter().enumerate() {
            let (at, bytes) = self.vector(step);
            // SAFETY: the bytes lie within the range.
            unsafe {
                if u64::from(bytes) == VECTOR && range.is_multiple_of(VECTOR) {
                    self.block.store_vector(range + at, value);
                } else {
                    scatter(self.block, range + at, bytes, value);
                }
            }
        }
    }
}

/// Loads up to a vector of mapped bytes, however aligned. The rest of it is zero.
#[inline(always)]
unsafe fn gather(block: impl Block, from: Address, bytes: u32) -> [u32; 4] {
    let mut words = [0; 4];
    if (from as u32 | bytes).is_multiple_of(4) {
        for (index, word) in words.iter_mut().enumerate() {
            if 4 * (index as u32) < bytes {
                // SAFETY: an aligned word among the bytes.
                *word = unsafe { block.load(from + 4 * index as u64) };
            }
        }
    } else {
        for at in (0..bytes).rev() {
            // SAFETY: one of the bytes.
            let byte = u32::from(unsafe { block.load::<u8>(from + u64::from(at)) });
            let [a, b, c, d] = words;
            words = [a << 8 | byte, b << 8 | a >> 24, c << 8 | b >> 24, d << 8 | c >> 24];
        }
    }
    words
}

/// The inverse of [`gather`].
#[inline(always)]
unsafe fn scatter(block: impl Block, to: Address, bytes: u32, mut words: [u32; 4]) {
    if (to as u32 | bytes).is_multiple_of(4) {
        for (index, &word) in words.iter().enumerate() {
            if 4 * (index as u32) < bytes {
                // SAFETY: an aligned word among the bytes.
                unsafe { block.store(to + 4 * index as u64, word) };
            }
        }
    } else {
        for at in 0..bytes {
            let [a, b, c, d] = words;
            // SAFETY: one of the bytes.
            unsafe { block.store(to + u64::from(at), a as u8) };
            words = [a >> 8 | b << 24, b >> 8 | c << 24, c >> 8 | d << 24, d >> 8];
        }
    }
}
