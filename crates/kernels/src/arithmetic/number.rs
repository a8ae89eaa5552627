//! The operators on one lane of an accumulator.
//!
//! Integers are held unsigned. Their sign matters only to the order and to division, which are told of it.

/// A type that a vector can be cut into.
///
/// # Safety
/// The type has no padding, and every bit pattern is one of its values.
pub(crate) unsafe trait Lane: Copy {}

// SAFETY: primitive numbers have no padding and no invalid values.
unsafe impl Lane for u16 {}

/// A [`Lane`] that reductions accumulate in.
pub(crate) trait Number: Lane {
    /// A count, prepared for dividing many values.
    type Divisor: Copy + Default;

    /// The identity of [`Self::add`].
    const ZERO: Self;
    /// The identity of [`Self::mul`].
    const ONE: Self;
    /// The identity of [`Self::greater`].
    const LEAST: Self;

    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;

    /// The signed maximum, or NaN if either is NaN.
    fn greater(self, other: Self) -> Self;

    /// The bits whose flipping maps the wanted order onto that of [`Self::greater`].
    fn order_mask(signed: bool, reversed: bool) -> Self;

    /// The value, with every bit set if it is a NaN. Machines disagree on which NaN an operation gives.
    #[inline(always)]
    fn canonical(self) -> Self {
        self
    }

    fn divisor(count: u32, signed: bool) -> Self::Divisor;
    fn divide(self, divisor: Self::Divisor) -> Self;
}

/// Integer division as a multiplication, which SIMD units and GPUs have.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reciprocal<T> {
    /// `T::MAX / count`: the quotient that it gives is right, or one too small.
    factor: T,
    /// The largest remainder, saturated: a count may exceed what `T` holds.
    largest_remainder: T,
    /// All ones for a signed type, else zero.
    signed: T,
}

macro_rules! integer {
    ($unsigned:ty, $signed:ty, $double:ty) => {
        // SAFETY: primitive numbers have no padding and no invalid values.
        unsafe impl Lane for $unsigned {}

        impl Number for $unsigned {
            type Divisor = Reciprocal<Self>;

            const ZERO: Self = 0;
            const ONE: Self = 1;
            const LEAST: Self = <$signed>::MIN as Self;

            #[inline(always)]
            fn add(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            #[inline(always)]
            fn xor(self, other: Self) -> Self {
                self ^ other
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                (self as $signed).max(other as $signed) as Self
            }

            #[inline(always)]
            fn order_mask(signed: bool, reversed: bool) -> Self {
                (if signed { 0 } else { Self::LEAST }) ^ (if reversed { Self::MAX } else { 0 })
            }

            #[inline(always)]
            fn divisor(count: u32, signed: bool) -> Self::Divisor {
                let (count, most) = (u64::from(count).max(1), u64::from(Self::MAX));
                Reciprocal {
                    factor: (most / count) as Self,
                    largest_remainder: (count - 1).min(most) as Self,
                    signed: if signed { Self::MAX } else { 0 },
                }
            }

            #[inline(always)]
            fn divide(self, by: Self::Divisor) -> Self {
                let negative = (self as $signed >> (Self::BITS - 1)) as Self & by.signed;
                let magnitude = (self ^ negative).wrapping_sub(negative);
                let estimate =
                    ((magnitude as $double).wrapping_mul(by.factor as $double) >> Self::BITS) as Self;
                let remainder = magnitude.wrapping_sub(estimate.mul(by.largest_remainder.add(1)));
                let quotient = estimate.add(Self::from(remainder > by.largest_remainder));
                (quotient ^ negative).wrapping_sub(negative)
            }
        }
    };
}

integer!(u8, i8, u16);
integer!(u32, i32, u64);
integer!(u64, i64, u128);

macro_rules! float {
    ($float:ty) => {
        // SAFETY: primitive numbers have no padding and no invalid values.
        unsafe impl Lane for $float {}

        impl Number for $float {
            type Divisor = Self;

            // Adding +0 would turn a -0 into +0.
            const ZERO: Self = -0.0;
            const ONE: Self = 1.0;
            const LEAST: Self = Self::NEG_INFINITY;

            #[inline(always)]
            fn add(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                self * other
            }

            #[inline(always)]
            fn xor(self, other: Self) -> Self {
                Self::from_bits(self.to_bits() ^ other.to_bits())
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                // The two differ only between zeros, where their common bits are +0, or beside a NaN.
                let one_way = if self > other { self } else { other };
                let other_way = if other > self { other } else { self };
                let unordered = if self.is_nan() | other.is_nan() { !0 } else { 0 };
                Self::from_bits(one_way.to_bits() & other_way.to_bits() | unordered)
            }

            #[inline(always)]
            fn order_mask(_: bool, reversed: bool) -> Self {
                if reversed { -0.0 } else { 0.0 }
            }

            #[inline(always)]
            fn canonical(self) -> Self {
                Self::from_bits(self.to_bits() | if self.is_nan() { !0 } else { 0 })
            }

            #[inline(always)]
            fn divisor(count: u32, _: bool) -> Self {
                count as Self
            }

            #[inline(always)]
            fn divide(self, divisor: Self) -> Self {
                self / divisor
            }
        }
    };
}

float!(f32);
float!(f64);
