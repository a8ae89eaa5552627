//! Copies on a CPU.

use super::register::{CACHE_LINE, Register, end_streaming, with_register};
use super::{Simd, pointer};
use crate::{Address, Copying};

/// # Safety
/// The job is valid, and the processor supports `simd`.
#[inline(always)]
pub(super) unsafe fn run(simd: Simd, job: Copying) {
    // SAFETY: the caller's promise.
    unsafe {
        if job.streaming {
            streaming(simd, job.from, job.to, job.bytes)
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

/// Streams the destination's whole cache lines, and copies the bytes around them.
unsafe fn streaming(simd: Simd, from: Address, to: Address, bytes: u64) {
    let start = (to.wrapping_neg() % CACHE_LINE).min(bytes);
    let end = bytes - (bytes - start) % CACHE_LINE;
    // SAFETY: the three parts lie within the ranges, and the middle one is aligned for any register.
    unsafe {
        cached(from, to, start);
        with_register!(simd, |R| R::enter(
            #[inline(always)]
            |(from, to), start, end| {
                for at in (start..end).step_by(R::BYTES as usize) {
                    R::load(from + at).stream(to + at);
                }
            },
            (from, to),
            start,
            end
        ));
        cached(from + end, to + end, bytes - end);
    }
    end_streaming();
}
