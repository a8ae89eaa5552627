//! The four 8-bit floats: e4m3 and e5m2, each in the OCP and the FNUZ encoding.
//!
//! They travel through f16, for which machines have instructions. A code whose fraction is lined up with
//! f16's, denormal or not, reads as its value times a fixed power of two. FNUZ has an exponent bias one
//! greater than OCP's, no infinity, and a NaN in the place of -0.

use super::{Format, Vector};

/// An 8-bit float with `FRACTION` bits after the point.
#[derive(Clone, Copy)]
pub(crate) struct Fp8<const FRACTION: u32, const FNUZ: bool>;

/// One step of f16's exponent.
const OCTAVE: u16 = 0x400;

impl<const FRACTION: u32, const FNUZ: bool> Fp8<FRACTION, FNUZ> {
    /// The fraction bits that f16 has in addition.
    const EXTRA: u32 = 10 - FRACTION;
    /// A value divided by the f16 that stands for it.
    const SCALE: f32 = if FRACTION == 3 { 256.0 } else { 1.0 };
    /// The code of the largest finite value.
    const LARGEST: u16 = match (FNUZ, FRACTION) {
        (true, _) => 0x7f,
        (false, 3) => 0x7e,
        (false, _) => 0x7b,
    };

    /// The f16 for the code in the upper byte of `code`, whose lower byte is zero.
    #[inline(always)]
    fn decode(code: u16) -> u16 {
        let magnitude = (code & 0x7fff) >> (8 - Self::EXTRA);
        let (magnitude, nan) = if FNUZ {
            (magnitude.wrapping_sub((magnitude >> 1).min(OCTAVE)), code == 0x8000)
        } else {
            // e5m2 has f16's own infinities and NaNs.
            (magnitude, FRACTION == 3 && magnitude == 0x7f << Self::EXTRA)
        };
        if nan { !0 } else { code & 0x8000 | magnitude }
    }

    /// Scales an f32 and rounds it to odd, two bits finer than fp8. Whatever can round to a code other than
    /// zero then converts to f16 exactly or overflows, so that [`Self::encode`] rounds as if from the f32.
    #[inline(always)]
    fn coarsen(value: f32) -> f32 {
        let dropped = (1 << (21 - FRACTION)) - 1;
        let bits = (value / Self::SCALE).to_bits();
        f32::from_bits((bits | (bits & dropped).wrapping_add(dropped)) & !dropped)
    }

    /// The code nearest to an f16, in the lower byte.
    #[inline(always)]
    fn encode(half: u16) -> u16 {
        let magnitude = half & 0x7fff;
        let rebased = if FNUZ { magnitude.wrapping_add(magnitude.min(OCTAVE)) } else { magnitude };
        let finite = rebased.min(Self::LARGEST << Self::EXTRA);
        let nudge = (finite >> Self::EXTRA & 1).wrapping_add((1 << (Self::EXTRA - 1)) - 1);
        let code = finite.wrapping_add(nudge) >> Self::EXTRA;
        let signed = if FNUZ && code == 0 { 0 } else { half >> 8 & 0x80 | code };
        let nan = if FNUZ { 0x80 } else { 0xff };
        if magnitude as i16 > 0x7c00 { nan } else { signed }
    }
}

impl<const FRACTION: u32, const FNUZ: bool> Format for Fp8<FRACTION, FNUZ> {
    type Element = u8;
    type Lane = f32;
    type Wide<V: Vector> = [V; 4];

    #[inline(always)]
    fn repeat<V: Vector>(vector: V) -> [V; 4] {
        [vector; 4]
    }

    #[inline(always)]
    fn widen<V: Vector>(elements: V) -> [V; 4] {
        let [a, b] = elements.map(|pair: u16| Self::decode(pair << 8)).widen_f16();
        let [c, d] = elements.map(|pair: u16| Self::decode(pair & 0xff00)).widen_f16();
        let scale = |value: f32| value * Self::SCALE;
        [a.map(scale), b.map(scale), c.map(scale), d.map(scale)]
    }

    #[inline(always)]
    fn narrow<V: Vector>([a, b, c, d]: [V; 4]) -> V {
        let even = V::narrow_f16([a.map(Self::coarsen), b.map(Self::coarsen)]);
        let odd = V::narrow_f16([c.map(Self::coarsen), d.map(Self::coarsen)]);
        even.zip(odd, |even, odd| Self::encode(even) | Self::encode(odd) << 8)
    }
}
