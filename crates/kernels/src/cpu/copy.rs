//! Copies on a CPU.

use super::order::{TWO_RUNS, each_tile};
use super::register::{CACHE_LINE, Register, end_streaming, with_register};
use super::{Simd, pointer};
use crate::{Address, Copying};

/// From about this length the C library copies with `rep movsb`, which on some processors crawls unless its two
/// ranges are aligned alike.
const STRING_COPY: u64 = 2048;

/// # Safety
/// The job is valid, and the processor supports `simd`.
#[inline(always)]
pub(super) unsafe fn run(simd: Simd, job: Copying) {
    // SAFETY: the caller's promise.
    unsafe {
        if job.streaming {
            by_lines::<true>(simd, job.from, job.to, job.bytes);
            end_streaming();
        } else if job.bytes >= TWO_RUNS
            || job.bytes >= STRING_COPY && !(job.from ^ job.to).is_multiple_of(CACHE_LINE)
        {
            by_lines::<false>(simd, job.from, job.to, job.bytes)
        } else {
            cached(job.from, job.to, job.bytes)
        }
    }
}

#[inline(always)]
unsafe fn cached(from: Address, to: Address, bytes: u64) {
    if bytes != 0 {
        // SAFETY: the ranges are mapped and do not overlap.
        unsafe { pointer::<u8>(to).copy_from_nonoverlapping(pointer(from), bytes as usize) }
    }
}

/// Writes the destination's whole cache lines from registers, and copies the bytes around them.
unsafe fn by_lines<const STREAMING: bool>(simd: Simd, from: Address, to: Address, bytes: u64) {
    const TILE: u64 = 2 * CACHE_LINE;
    let start = (to.wrapping_neg() % CACHE_LINE).min(bytes);
    // SAFETY: the three parts lie within the ranges, and the middle one is aligned for any register.
    unsafe {
        cached(from, to, start);
        with_register!(simd, |R| R::enter(
            #[inline(always)]
            |(from, to), start, end| {
                let end_of_tiles = each_tile(
                    start,
                    end,
                    TILE,
                    !STREAMING,
                    #[inline(always)]
                    |tile| {
                        for at in (0..TILE / R::BYTES).map(|index| tile + index * R::BYTES) {
                            let value = R::load(from + at);
                            if STREAMING { value.stream(to + at) } else { value.store(to + at) }
                        }
                    },
                );
                cached(from + end_of_tiles, to + end_of_tiles, end - end_of_tiles);
            },
            (from, to),
            start,
            bytes
        ));
    }
}
