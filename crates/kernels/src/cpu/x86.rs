//! The AVX2 and AVX-512 registers, and finding out which of them may be used.
//!
//! A value of either type is only ever made inside its own [`Register::enter`], or a wider one's.

use core::arch::x86_64::*;

use super::register::{Register, ShortRegister, load_words, store_words};
use super::{Simd, pointer};
use crate::Address;
use crate::arithmetic::Vector;

cpufeatures::new!(avx2, "avx2");
cpufeatures::new!(avx512, "avx512f", "avx512bw", "avx512dq", "avx512vl");

pub(super) fn widest() -> Simd {
    // cpufeatures does not know F16C, which needs nothing from the operating system beyond what AVX2 does.
    let f16c = || __cpuid(1).ecx & 1 << 29 != 0;
    match (avx2::get() && f16c(), avx512::get()) {
        (true, true) => Simd::Avx512,
        (true, false) => Simd::Avx2,
        (false, _) => Simd::Portable,
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Avx2(__m256i);

// SAFETY: 32 aligned bytes of integers.
unsafe impl Vector for Avx2 {
    #[inline(always)]
    fn widen_f16(self) -> [Self; 2] {
        // SAFETY: the value exists, so the processor has the instructions.
        unsafe {
            let low = _mm256_cvtph_ps(_mm256_castsi256_si128(self.0));
            let high = _mm256_cvtph_ps(_mm256_extracti128_si256::<1>(self.0));
            [Self(_mm256_castps_si256(low)), Self(_mm256_castps_si256(high))]
        }
    }

    #[inline(always)]
    fn narrow_f16([low, high]: [Self; 2]) -> Self {
        // SAFETY: the values exist, so the processor has the instructions.
        unsafe {
            let low = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_castsi256_ps(low.0));
            let high = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_castsi256_ps(high.0));
            Self(_mm256_set_m128i(high, low))
        }
    }

    #[inline(always)]
    fn halves([Self(even), Self(odd)]: [Self; 2]) -> [Self; 2] {
        // SAFETY: the values exist, so the processor has the instructions.
        unsafe {
            let upper = _mm256_blend_epi16::<0xaa>(_mm256_srli_epi32::<16>(even), odd);
            [Self(upper), Self(_mm256_blend_epi16::<0xaa>(even, _mm256_slli_epi32::<16>(odd)))]
        }
    }
}

impl Register for Avx2 {
    type Short = Self;

    #[inline(never)]
    #[target_feature(enable = "avx2,f16c")]
    unsafe fn enter<J>(work: impl FnOnce(J, u64, u64), job: J, start: u64, end: u64) {
        work(job, start, end);
    }

    #[inline(always)]
    unsafe fn stream(self, at: Address) {
        // SAFETY: the bytes are mapped and aligned.
        unsafe { _mm256_stream_si256(pointer(at), self.0) }
    }
}

impl ShortRegister for Avx2 {
    #[inline(always)]
    unsafe fn load_ends(at: Address, bytes: u64) -> Self {
        // SAFETY: both pieces lie within the mapped bytes.
        Self(unsafe {
            if bytes > 16 {
                _mm256_loadu2_m128i(pointer(at + bytes - 16), pointer(at))
            } else {
                let [first, last] = load_words(at, bytes);
                _mm256_set_epi64x(0, 0, last as i64, first as i64)
            }
        })
    }

    #[inline(always)]
    unsafe fn store_ends(self, at: Address, bytes: u64) {
        // SAFETY: both pieces lie within the mapped bytes, and the register has at least two words.
        unsafe {
            if bytes > 16 {
                _mm256_storeu2_m128i(pointer(at + bytes - 16), pointer(at), self.0);
            } else {
                store_words(at, bytes, core::mem::transmute_copy(&self));
            }
        }
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Avx512(__m512i);

// SAFETY: 64 aligned bytes of integers.
unsafe impl Vector for Avx512 {
    #[inline(always)]
    fn widen_f16(self) -> [Self; 2] {
        // SAFETY: the value exists, so the processor has the instructions.
        unsafe {
            let low = _mm512_cvtph_ps(_mm512_castsi512_si256(self.0));
            let high = _mm512_cvtph_ps(_mm512_extracti64x4_epi64::<1>(self.0));
            [Self(_mm512_castps_si512(low)), Self(_mm512_castps_si512(high))]
        }
    }

    #[inline(always)]
    fn narrow_f16([low, high]: [Self; 2]) -> Self {
        // SAFETY: the values exist, so the processor has the instructions.
        unsafe {
            let low = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm512_castsi512_ps(low.0));
            let high = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm512_castsi512_ps(high.0));
            Self(_mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high))
        }
    }

    #[inline(always)]
    fn halves([Self(even), Self(odd)]: [Self; 2]) -> [Self; 2] {
        const ODD: u32 = 0xaaaa_aaaa;
        // SAFETY: the values exist, so the processor has the instructions.
        unsafe {
            let upper = _mm512_mask_blend_epi16(ODD, _mm512_srli_epi32::<16>(even), odd);
            [Self(upper), Self(_mm512_mask_blend_epi16(ODD, even, _mm512_slli_epi32::<16>(odd)))]
        }
    }
}

impl Register for Avx512 {
    type Short = Avx2;

    #[inline(never)]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn enter<J>(work: impl FnOnce(J, u64, u64), job: J, start: u64, end: u64) {
        work(job, start, end);
    }

    #[inline(always)]
    unsafe fn stream(self, at: Address) {
        // SAFETY: the bytes are mapped and aligned.
        unsafe { _mm512_stream_si512(pointer(at), self.0) }
    }
}
