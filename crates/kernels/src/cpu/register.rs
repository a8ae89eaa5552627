//! Loads and stores of a CPU's vector registers.

use core::mem::transmute;

use super::pointer;
use crate::Address;
use crate::arithmetic::{Quad, Vector};

/// Bytes in a cache line. Streaming stores are fast only when they fill whole ones.
pub(super) const CACHE_LINE: u64 = 64;

/// A vector that a CPU holds in a register.
///
/// Every method requires that the processor has the register, and that the bytes it touches are mapped.
pub(super) trait Register: Vector {
    const BYTES: u64 = size_of::<Self>() as u64;

    /// The register for jobs, and the ends of jobs, too short for several of these.
    type Short: ShortRegister;

    /// Runs `work` on a job's bytes from `start` to `end`, as a function of its own that may use this register.
    /// The work has to be inlined.
    unsafe fn enter<J>(work: impl FnOnce(J, u64, u64), job: J, start: u64, end: u64);

    #[inline(always)]
    unsafe fn load(at: Address) -> Self {
        // SAFETY: the bytes are mapped, and any bits are a vector.
        unsafe { pointer::<Self>(at).read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, at: Address) {
        // SAFETY: the bytes are mapped.
        unsafe { pointer::<Self>(at).write_unaligned(self) }
    }

    /// Stores past the caches, at an address aligned to the register. [`end_streaming`] has to follow.
    #[inline(always)]
    unsafe fn stream(self, at: Address) {
        // SAFETY: the bytes are mapped.
        unsafe { self.store(at) }
    }
}

/// A register that can be partly filled.
pub(super) trait ShortRegister: Register {
    /// Loads `bytes`, from one up to a register's, as two pieces that may overlap: one from each end, of a
    /// length that is a power of two. Whole elements stay whole, and the rest of the register is zero.
    unsafe fn load_ends(at: Address, bytes: u64) -> Self;

    /// The inverse of [`Self::load_ends`].
    unsafe fn store_ends(self, at: Address, bytes: u64);
}

impl ShortRegister for Quad {
    #[inline(always)]
    unsafe fn load_ends(at: Address, bytes: u64) -> Self {
        // SAFETY: the bytes are mapped, and any bits are a vector.
        unsafe { transmute(load_words(at, bytes)) }
    }

    #[inline(always)]
    unsafe fn store_ends(self, at: Address, bytes: u64) {
        // SAFETY: the bytes are mapped, and any bits are two words.
        unsafe { store_words(at, bytes, transmute::<Self, [u64; 2]>(self)) }
    }
}

impl Register for Quad {
    type Short = Self;

    #[inline(never)]
    unsafe fn enter<J>(work: impl FnOnce(J, u64, u64), job: J, start: u64, end: u64) {
        work(job, start, end);
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn stream(self, at: Address) {
        use core::arch::x86_64::{__m128i, _mm_stream_si128};
        // SAFETY: the 16 bytes are mapped and aligned, and every x86-64 has SSE2.
        unsafe { _mm_stream_si128(pointer(at), transmute::<Self, __m128i>(self)) }
    }
}

/// Orders streaming stores before later stores, which an ordinary fence does not on x86.
#[inline(always)]
pub(super) fn end_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE.
    unsafe {
        core::arch::x86_64::_mm_sfence();
    }
}

/// Evaluates `$body` with `$piece` naming the widest integer that fits in `$bytes`, and `$last` the offset
/// of the one that ends with them.
macro_rules! with_piece {
    ($bytes:expr, |$piece:ident, $last:ident| $body:expr) => {
        with_piece!($bytes, $piece, $last, $body, u64 u32 u16)
    };
    ($bytes:expr, $piece:ident, $last:ident, $body:expr, $($wide:ty)*) => {
        $(if let Some($last) = $bytes.checked_sub(size_of::<$wide>() as u64) {
            type $piece = $wide;
            $body
        } else)* {
            type $piece = u8;
            let $last = 0;
            $body
        }
    };
}

/// [`ShortRegister::load_ends`] for 1 to 16 mapped bytes.
#[inline(always)]
pub(super) unsafe fn load_words(at: Address, bytes: u64) -> [u64; 2] {
    // SAFETY: both pieces lie within the bytes.
    with_piece!(bytes, |Piece, last| unsafe {
        [pointer::<Piece>(at).read_unaligned() as _, pointer::<Piece>(at + last).read_unaligned() as _]
    })
}

/// The inverse of [`load_words`].
#[inline(always)]
pub(super) unsafe fn store_words(at: Address, bytes: u64, words: [u64; 2]) {
    // SAFETY: both pieces lie within the bytes.
    with_piece!(bytes, |Piece, last| unsafe {
        pointer::<Piece>(at).write_unaligned(words[0] as _);
        pointer::<Piece>(at + last).write_unaligned(words[1] as _);
    })
}

/// Evaluates `$body` with `$register` naming the register of a [`Simd`](super::Simd) level.
macro_rules! with_register {
    ($simd:expr, |$register:ident| $body:expr) => {
        match $simd {
            #[cfg(target_arch = "x86_64")]
            super::Simd::Avx512 => {
                type $register = super::x86::Avx512;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            super::Simd::Avx2 => {
                type $register = super::x86::Avx2;
                $body
            }
            _ => {
                type $register = crate::arithmetic::Quad;
                $body
            }
        }
    };
}
pub(super) use with_register;
