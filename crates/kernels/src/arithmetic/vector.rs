//! A register's worth of bytes, and the conversions that some machines have instructions for.
//!
//! Lane-wise operations are loops of a constant length, which the compiler turns into the instructions of
//! the function that they are inlined into.

use super::number::Lane;

/// Bytes that are worked on together.
///
/// # Safety
/// The type is a multiple of 16 bytes long and aligned to at least 8, has no padding, and every bit pattern
/// is one of its values.
pub(crate) unsafe trait Vector: Copy {
    #[inline(always)]
    fn splat<T: Lane>(value: T) -> Self {
        // SAFETY: every bit pattern is a vector.
        unsafe { core::mem::zeroed::<Self>() }.map(move |_| value)
    }

    #[inline(always)]
    fn map<T: Lane>(self, operation: impl Fn(T) -> T) -> Self {
        self.zip(self, move |value, _| operation(value))
    }

    #[inline(always)]
    fn zip<T: Lane>(mut self, other: Self, operation: impl Fn(T, T) -> T) -> Self {
        let (left, right) = ((&raw mut self).cast::<T>(), (&raw const other).cast::<T>());
        let mut lane = 0;
        while lane < size_of::<Self>() / size_of::<T>() {
            // SAFETY: the lane lies inside both vectors, is aligned, and any bits are valid in either type.
            unsafe { *left.add(lane) = operation(*left.add(lane), *right.add(lane)) };
            lane = lane.wrapping_add(1);
        }
        self
    }

    /// Turns f16 lanes into f32 lanes, in whatever order [`Self::narrow_f16`] undoes.
    #[inline(always)]
    fn widen_f16(self) -> [Self; 2] {
        [self.map(|pair: u32| decode_f16(pair & 0xffff)), self.map(|pair: u32| decode_f16(pair >> 16))]
    }

    /// Rounds f32 lanes to f16. A NaN gives any NaN.
    #[inline(always)]
    fn narrow_f16([even, odd]: [Self; 2]) -> Self {
        even.zip(odd, |even: u32, odd| encode_f16(even) | encode_f16(odd) << 16)
    }

    /// The upper halves of two vectors' 32-bit lanes, interleaved; then their lower halves.
    #[inline(always)]
    fn halves([even, odd]: [Self; 2]) -> [Self; 2] {
        [
            even.zip(odd, |even: u32, odd| even >> 16 | odd & 0xffff_0000),
            even.zip(odd, |even: u32, odd| even & 0xffff | odd << 16),
        ]
    }
}

/// 16 bytes: what a GPU's lane holds, and the width of SIMD that every CPU has.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(crate) struct Quad([u32; 4]);

impl From<[u32; 4]> for Quad {
    /// Word by word, so that a GPU does not hold the source as bytes, each in a register of its own.
    #[inline(always)]
    fn from([a, b, c, d]: [u32; 4]) -> Self {
        Self([a, b, c, d])
    }
}

impl From<Quad> for [u32; 4] {
    #[inline(always)]
    fn from(quad: Quad) -> Self {
        quad.0
    }
}

// A GPU has its own conversions.
#[cfg(not(gpu))]
// SAFETY: four integers, aligned to 16 bytes.
unsafe impl Vector for Quad {}

/// The difference between the exponent biases of f32 and f16, in f32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;
/// An f32 whose last place is worth f16's least denormal.
const DENORMAL_BASE: f32 = 0.5;

#[inline(always)]
fn decode_f16(code: u32) -> u32 {
    let magnitude = code & 0x7fff;
    let denormal = f32::from_bits(DENORMAL_BASE.to_bits() | magnitude) - DENORMAL_BASE;
    let normal = (magnitude << 13).wrapping_add(if magnitude < 0x7c00 { REBIAS } else { 2 * REBIAS });
    (code & 0x8000) << 16 | if magnitude < 0x400 { denormal.to_bits() } else { normal }
}

#[inline(always)]
fn encode_f16(bits: u32) -> u32 {
    let magnitude = bits & 0x7fff_ffff;
    let value = f32::from_bits(magnitude);
    let denormal = (value + DENORMAL_BASE).to_bits() & 0xffff;
    let normal = magnitude.wrapping_sub(REBIAS - 0xfff).wrapping_add(magnitude >> 13 & 1) >> 13;
    let finite = if value < 1.0 / 16384.0 { denormal } else { normal };
    let beyond = if value.is_nan() { 0x7fff } else { 0x7c00 };
    bits >> 16 & 0x8000 | if value < 65536.0 { finite } else { beyond }
}
