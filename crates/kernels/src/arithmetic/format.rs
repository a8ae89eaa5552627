//! How each element type is widened for accumulation, and narrowed again.

use core::marker::PhantomData;

use super::number::Lane;
use super::{Number, Vector};

/// An encoding of elements. Integers of one size share theirs.
pub(crate) trait Format: Copy {
    /// An element's bits.
    type Element: Lane;
    /// The type that it accumulates in.
    type Lane: Number;
    /// What one vector of elements widens to: an array of vectors.
    type Wide<V: Vector>: Copy + AsRef<[V]> + AsMut<[V]>;

    fn repeat<V: Vector>(vector: V) -> Self::Wide<V>;

    /// Exact. The lanes may come out in any order that [`Self::narrow`] undoes.
    fn widen<V: Vector>(elements: V) -> Self::Wide<V>;

    fn narrow<V: Vector>(totals: Self::Wide<V>) -> V;

    /// The element in the low bytes of `word`.
    #[inline(always)]
    fn element(word: u64) -> Self::Element {
        // SAFETY: an element is at most 8 bytes, any bits are valid, and every target is little-endian.
        unsafe { core::mem::transmute_copy(&word) }
    }
}

/// A type that accumulates in itself.
#[derive(Clone, Copy)]
pub(crate) struct Native<T>(PhantomData<T>);

impl<T: Number> Format for Native<T> {
    type Element = T;
    type Lane = T;
    type Wide<V: Vector> = [V; 1];

    #[inline(always)]
    fn repeat<V: Vector>(vector: V) -> [V; 1] {
        [vector]
    }

    #[inline(always)]
    fn widen<V: Vector>(elements: V) -> [V; 1] {
        [elements]
    }

    #[inline(always)]
    fn narrow<V: Vector>([totals]: [V; 1]) -> V {
        totals.map(T::canonical)
    }
}

/// IEEE half precision.
#[derive(Clone, Copy)]
pub(crate) struct F16;

impl Format for F16 {
    type Element = u16;
    type Lane = f32;
    type Wide<V: Vector> = [V; 2];

    #[inline(always)]
    fn repeat<V: Vector>(vector: V) -> [V; 2] {
        [vector; 2]
    }

    #[inline(always)]
    fn widen<V: Vector>(elements: V) -> [V; 2] {
        elements.widen_f16()
    }

    #[inline(always)]
    fn narrow<V: Vector>(totals: [V; 2]) -> V {
        V::narrow_f16(totals).map(|code: u16| if (code & 0x7fff) as i16 > 0x7c00 { !0 } else { code })
    }
}

/// The upper half of an `f32`.
#[derive(Clone, Copy)]
pub(crate) struct Bf16;

impl Format for Bf16 {
    type Element = u16;
    type Lane = f32;
    type Wide<V: Vector> = [V; 2];

    #[inline(always)]
    fn repeat<V: Vector>(vector: V) -> [V; 2] {
        [vector; 2]
    }

    #[inline(always)]
    fn widen<V: Vector>(elements: V) -> [V; 2] {
        [elements.map(|pair: u32| pair << 16), elements.map(|pair: u32| pair & 0xffff_0000)]
    }

    #[inline(always)]
    fn narrow<V: Vector>(totals: [V; 2]) -> V {
        // Gathering the halves first lets each later instruction round both vectors.
        let [kept, dropped] = V::halves(totals);
        kept.zip(dropped, |kept: u16, dropped| {
            let rounded = kept.wrapping_add(dropped.saturating_sub(!kept & 1) >> 15);
            // A NaN has the fraction bits of a bf16 input, or is quiet, so it shows in the upper half.
            if (kept & 0x7fff) as i16 > 0x7f80 { !0 } else { rounded }
        })
    }
}

/// Evaluates `$body` with `$format` naming the [`Format`] of a data type.
macro_rules! with_format {
    ($data_type:expr, $fnuz:expr, |$format:ident| $body:expr) => {{
        use $crate::DataType as D;
        use $crate::arithmetic::Fp8;
        use $crate::arithmetic::format::{Bf16, F16, Native};
        macro_rules! arm {
            ($chosen:ty) => {{
                type $format = $chosen;
                $body
            }};
        }
        match $data_type {
            D::I8 | D::U8 => arm!(Native<u8>),
            D::I32 | D::U32 => arm!(Native<u32>),
            D::I64 | D::U64 => arm!(Native<u64>),
            D::F32 => arm!(Native<f32>),
            D::F64 => arm!(Native<f64>),
            D::F16 => arm!(F16),
            D::Bf16 => arm!(Bf16),
            D::F8E4M3 if $fnuz => arm!(Fp8<3, true>),
            D::F8E5M2 if $fnuz => arm!(Fp8<2, true>),
            D::F8E4M3 => arm!(Fp8<3, false>),
            D::F8E5M2 => arm!(Fp8<2, false>),
        }
    }};
}
pub(crate) use with_format;
