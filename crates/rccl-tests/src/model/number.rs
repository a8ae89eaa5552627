//! The reference arithmetic: one element at a time, straight from the documented rules.
//!
//! An element is its bits, in the low end of a `u64`. Small floats are decoded by their defining formula and
//! rounded by searching their codes, which has nothing in common with the library's bit tricks.

/// `ncclDataType_t`, in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DataType {
    Int8,
    Uint8,
    Int32,
    Uint32,
    Int64,
    Uint64,
    Float16,
    Float32,
    Float64,
    Bfloat16,
    Float8e4m3,
    Float8e5m2,
}

use DataType::*;

impl DataType {
    pub(crate) const ALL: [Self; 12] = [
        Int8, Uint8, Int32, Uint32, Int64, Uint64, Float16, Float32, Float64, Bfloat16, Float8e4m3,
        Float8e5m2,
    ];

    pub(crate) fn size(self) -> usize {
        [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1][self as usize]
    }
}

/// `ncclRedOp_t` in its order, then PreMulSum with each `ncclScalarResidence_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Sum,
    Prod,
    Max,
    Min,
    Avg,
    ScaledOnDevice,
    ScaledOnHost,
}

use Operator::*;

impl Operator {
    pub(crate) const ALL: [Self; 7] = [Sum, Prod, Max, Min, Avg, ScaledOnDevice, ScaledOnHost];

    pub(crate) fn is_scaled(self) -> bool {
        matches!(self, ScaledOnDevice | ScaledOnHost)
    }
}

/// A data type as one device understands it.
#[derive(Clone, Copy)]
pub(crate) struct Arithmetic {
    pub data_type: DataType,
    pub fnuz: bool,
}

/// A binary floating-point encoding.
#[derive(Clone, Copy)]
struct Float {
    bits: u32,
    fraction_bits: u32,
    bias: i32,
    /// The code of the largest finite value.
    largest: u64,
    has_infinity: bool,
    /// Whether the code of -0 is the NaN.
    fnuz: bool,
}

impl Arithmetic {
    fn float(self) -> Option<Float> {
        let (fraction_bits, bias, largest, has_infinity) = match (self.data_type, self.fnuz) {
            (Float64, _) => (52, 1023, f64::MAX.to_bits(), true),
            (Float32, _) => (23, 127, f32::MAX.to_bits().into(), true),
            (Float16, _) => (10, 15, 0x7bff, true),
            (Bfloat16, _) => (7, 127, 0x7f7f, true),
            (Float8e4m3, false) => (3, 7, 0x7e, false),
            (Float8e5m2, false) => (2, 15, 0x7b, true),
            (Float8e4m3, true) => (3, 8, 0x7f, false),
            (Float8e5m2, true) => (2, 16, 0x7f, false),
            _ => return None,
        };
        let bits = self.bits();
        Some(Float { bits, fraction_bits, bias, largest, has_infinity, fnuz: self.fnuz && bits == 8 })
    }

    fn bits(self) -> u32 {
        self.data_type.size() as u32 * 8
    }

    fn truncate(self, bits: u64) -> u64 {
        bits & u64::MAX >> (64 - self.bits())
    }

    /// Whether two results have the same bits, or are both NaN.
    pub(crate) fn same(self, a: u64, b: u64) -> bool {
        a == b || self.float().is_some_and(|float| float.decode(a).is_nan() && float.decode(b).is_nan())
    }

    /// An input made from `random` bits. Most floats are near 1, so that the order of a sum shows in its
    /// rounding; about one result in eight meets a zero, a denormal, an extreme or arbitrary bits.
    pub(super) fn input(self, random: u64, ranks: usize) -> u64 {
        let (choice, spare) = (random >> 32, random.rotate_left(17).wrapping_mul(0x9e37_79b9));
        let unusual = choice % (8 * ranks as u64) == 0;
        let Some(float) = self.float() else {
            // A product of many even numbers is just zero.
            return self.truncate(if unusual { spare } else { spare | 1 });
        };
        let sign = (random & 1) << (float.bits - 1);
        let fraction = spare & ((1 << float.fraction_bits) - 1);
        let exponent = (float.bias - 3) as u64 + (random >> 1 & 0xffff) % 6;
        sign | match (random >> 20 & 7, unusual) {
            (_, false) => exponent << float.fraction_bits | fraction,
            (0, _) => 0,
            (1, _) => fraction,
            (2..=4, _) => (float.largest + (random >> 20 & 7) - 2).min((1 << (float.bits - 1)) - 1),
            _ => self.truncate(spare),
        }
    }

    /// The reduction of `inputs`: each rank's element and scalar, in rank order.
    pub(crate) fn reduce(self, operator: Operator, inputs: &[(u64, u64)], bias: Option<u64>) -> u64 {
        let Some(float) = self.float() else {
            let unused = 128 - self.bits();
            let signed = matches!(self.data_type, Int8 | Int32 | Int64);
            let wrap = |value: i128| {
                if signed { value << unused >> unused } else { self.truncate(value as u64).into() }
            };
            let apply = |step, left: i128, right: i128| match step {
                Step::Add => wrap(left + right),
                Step::Multiply => wrap(left.wrapping_mul(right)),
                Step::Divide => left / right,
                Step::Greater => left.max(right),
                Step::Lesser => left.min(right),
            };
            let total = fold(operator, inputs, bias, inputs.len() as i128, |bits| wrap(bits.into()), apply);
            return self.truncate(total as u64);
        };
        // An f64 has over twice f32's precision, so one operation in f64, then rounded, is that of f32.
        let round = |value: f64| if float.bits == 64 { value } else { (value as f32).into() };
        let apply = |step, left: f64, right: f64| match step {
            _ if left.is_nan() || right.is_nan() => f64::NAN,
            Step::Add => round(left + right),
            Step::Multiply => round(left * right),
            Step::Divide => round(left / right),
            Step::Greater => std::cmp::max_by(left, right, f64::total_cmp),
            Step::Lesser => std::cmp::min_by(left, right, f64::total_cmp),
        };
        float.encode(fold(operator, inputs, bias, inputs.len() as f64, |bits| float.decode(bits), apply))
    }
}

#[derive(Clone, Copy)]
enum Step {
    Add,
    Multiply,
    Divide,
    Greater,
    Lesser,
}

/// The order of operations, which is the same for every type.
fn fold<T: Copy>(
    operator: Operator,
    inputs: &[(u64, u64)],
    bias: Option<u64>,
    ranks: T,
    value: impl Fn(u64) -> T,
    apply: impl Fn(Step, T, T) -> T,
) -> T {
    let step = match operator {
        Prod => Step::Multiply,
        Max => Step::Greater,
        Min => Step::Lesser,
        Sum | Avg | ScaledOnDevice | ScaledOnHost => Step::Add,
    };
    let term = |&(element, scalar): &(u64, u64)| match operator.is_scaled() {
        true => apply(Step::Multiply, value(element), value(scalar)),
        false => value(element),
    };
    let total = inputs.iter().map(term).reduce(|total, term| apply(step, total, term)).unwrap();
    let total = if operator == Avg { apply(Step::Divide, total, ranks) } else { total };
    bias.map_or(total, |bias| apply(step, total, value(bias)))
}

impl Float {
    fn sign_bit(self) -> u64 {
        1 << (self.bits - 1)
    }

    /// The value that the formula gives a code without its sign, whether or not the code is finite.
    fn magnitude(self, code: u64) -> f64 {
        let exponent = (code >> self.fraction_bits) as i32;
        let significand =
            code & ((1 << self.fraction_bits) - 1) | u64::from(exponent > 0) << self.fraction_bits;
        let power = exponent.max(1) - self.bias - self.fraction_bits as i32;
        significand as f64 * f64::from_bits(((1023 + power) as u64) << 52)
    }

    fn decode(self, code: u64) -> f64 {
        let unsigned = code & !self.sign_bit();
        let magnitude = match unsigned {
            _ if self.bits == 64 => f64::from_bits(unsigned),
            0 if self.fnuz && code != 0 => f64::NAN,
            _ if unsigned <= self.largest => self.magnitude(unsigned),
            _ if unsigned == self.largest + 1 && self.has_infinity => f64::INFINITY,
            _ => f64::NAN,
        };
        if code == unsigned { magnitude } else { -magnitude }
    }

    /// The nearest code, or on a tie the even one. 8-bit floats saturate; the others overflow to infinity.
    fn encode(self, value: f64) -> u64 {
        match self.bits {
            _ if value.is_nan() => {
                return if self.fnuz { self.sign_bit() } else { u64::MAX >> (64 - self.bits) };
            }
            64 => return value.to_bits(),
            32 => return (value as f32).to_bits().into(),
            _ => (),
        }
        let (mut below, mut above) = (0, self.largest + u64::from(self.bits > 8));
        while above - below > 1 {
            let middle = (below + above) / 2;
            if self.magnitude(middle) <= value.abs() { below = middle } else { above = middle }
        }
        let halfway = (self.magnitude(below) + self.magnitude(above)) / 2.0;
        let code =
            if value.abs() < halfway || (value.abs() == halfway && below % 2 == 0) { below } else { above };
        if value.is_sign_negative() && !(self.fnuz && code == 0) { code | self.sign_bit() } else { code }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn float(data_type: DataType, fnuz: bool) -> Float {
        Arithmetic { data_type, fnuz }.float().unwrap()
    }

    #[test]
    fn encodings_have_their_published_limits() {
        for (data_type, fnuz, largest, least) in [
            (Float16, false, 65504.0, -24),
            (Bfloat16, false, f32::from_bits(0x7f7f_0000).into(), -133),
            (Float8e4m3, false, 448.0, -9),
            (Float8e5m2, false, 57344.0, -16),
            (Float8e4m3, true, 240.0, -10),
            (Float8e5m2, true, 57344.0, -17),
        ] {
            let float = float(data_type, fnuz);
            assert_eq!((float.decode(float.largest), float.decode(1)), (largest, 2f64.powi(least)));
            assert!((0..=float.largest).all(|code| float.encode(float.decode(code)) == code));
        }
    }

    #[test]
    fn ties_go_to_even_and_only_fp8_saturates() {
        let (half, fp8) = (float(Float16, false), float(Float8e5m2, false));
        assert_eq!(
            [2049.0, 2051.0, 65519.0, 65520.0].map(|x| half.encode(x)),
            [0x6800, 0x6802, 0x7bff, 0x7c00]
        );
        assert_eq!(fp8.encode(f64::NEG_INFINITY), 0xfb);
    }

    #[test]
    fn integer_averages_wrap_and_truncate() {
        let average = |a, b| Arithmetic { data_type: Int8, fnuz: false }.reduce(Avg, &[(a, 0), (b, 0)], None);
        assert_eq!((average(0xfd, 0), average(100, 101)), (0xff, -27i8 as u8 as u64));
    }
}
