//! The promised results, an element at a time, from definitions that share nothing with the library's.

use half::{bf16, f16};
use kernels::{DataType, Operator};

/// An 8-bit float, described by its value for each code.
pub(crate) struct Fp8 {
    fraction: i32,
    fnuz: bool,
}

impl Fp8 {
    pub(crate) fn new(data_type: DataType, fnuz: bool) -> Self {
        Self { fraction: if data_type == DataType::F8E4M3 { 3 } else { 2 }, fnuz }
    }

    pub(crate) fn value(&self, code: u8) -> f64 {
        let bias = (1 << (6 - self.fraction)) - i32::from(!self.fnuz);
        let (steps, body) = (1 << self.fraction, i32::from(code & 0x7f));
        let magnitude = match (self.fnuz, self.fraction, body) {
            (true, _, 0) if code == 0x80 => f64::NAN,
            (false, 3, 0x7f) | (false, 2, 0x7d..) => f64::NAN,
            (false, 2, 0x7c) => f64::INFINITY,
            _ if body < steps => f64::from(body) * 2f64.powi(1 - bias - self.fraction),
            _ => f64::from(steps + body % steps) * 2f64.powi(body / steps - bias - self.fraction),
        };
        if code < 0x80 { magnitude } else { -magnitude }
    }

    /// The nearest finite code; the even one on a tie.
    pub(crate) fn code(&self, value: f64) -> u8 {
        const CODES: [u8; 128] = {
            let (mut codes, mut code) = ([0; 128], 0);
            while code < 128 {
                codes[code] = code as u8;
                code += 1;
            }
            codes
        };
        if value.is_nan() {
            return if self.fnuz { 0x80 } else { 0xff };
        }
        let target = value.abs();
        let below = CODES.partition_point(|&code| self.value(code) <= target.min(f64::MAX)) as u8 - 1;
        let last = below == 0x7f || !self.value(below + 1).is_finite();
        let middle = (self.value(below) + self.value(below + 1)) / 2.0;
        let code = below + u8::from(!last && (target > middle || target == middle && below % 2 == 1));
        if value.is_sign_negative() && !(self.fnuz && code == 0) { code | 0x80 } else { code }
    }
}

/// One element of each of a job's ranges, as bits.
pub(crate) struct Element<'a> {
    pub(crate) data_type: DataType,
    pub(crate) fnuz: bool,
    pub(crate) operator: Operator,
    pub(crate) sources: &'a [u64],
    pub(crate) scales: &'a [u64],
    pub(crate) bias: Option<u64>,
}

impl Element<'_> {
    /// The result, in the low bytes.
    pub(crate) fn result(&self) -> u64 {
        match self.data_type {
            DataType::I8 => self.integer(|bits| (bits as i8).into()),
            DataType::U8 => self.integer(|bits| (bits as u8).into()),
            DataType::I32 => self.integer(|bits| (bits as i32).into()),
            DataType::U32 => self.integer(|bits| (bits as u32).into()),
            DataType::I64 => self.integer(|bits| (bits as i64).into()),
            DataType::U64 => self.integer(i128::from),
            DataType::F64 => self.float(f64::from_bits, |exact| exact).map_or(!0, f64::to_bits),
            DataType::F32 => {
                self.single(|bits| f32::from_bits(bits as u32).into()).map_or(!0, |x| x.to_bits().into())
            }
            DataType::F16 => self
                .single(|bits| f16::from_bits(bits as u16).into())
                .map_or(!0, |x| f16::from_f32(x).to_bits().into()),
            DataType::Bf16 => self
                .single(|bits| bf16::from_bits(bits as u16).into())
                .map_or(!0, |x| bf16::from_f32(x).to_bits().into()),
            DataType::F8E4M3 | DataType::F8E5M2 => {
                let format = Fp8::new(self.data_type, self.fnuz);
                format.code(self.single(|bits| format.value(bits as u8)).map_or(f64::NAN, f64::from)).into()
            }
        }
    }

    fn integer(&self, value: fn(u64) -> i128) -> u64 {
        let wrap = |exact: i128| value(exact as u64);
        let add = |a: i128, b| wrap(a + b);
        let mul = |a: i128, b| wrap(a.wrapping_mul(b));
        self.fold(value, add, mul, i128::max, i128::min, |sum| sum / self.sources.len() as i128) as u64
    }

    /// f64 has over twice f32's precision, so rounding its results to f32 is f32 arithmetic.
    fn single(&self, value: impl Fn(u64) -> f64) -> Option<f32> {
        self.float(value, |exact| (exact as f32).into()).map(|result| result as f32)
    }

    /// `None` stands for NaN.
    fn float(&self, value: impl Fn(u64) -> f64, round: fn(f64) -> f64) -> Option<f64> {
        let choose = |wanted| {
            move |a: f64, b: f64| match (a.is_nan() || b.is_nan(), a.total_cmp(&b) == wanted) {
                (true, _) => f64::NAN,
                (false, true) => a,
                (false, false) => b,
            }
        };
        let result = self.fold(
            value,
            |a, b| round(a + b),
            |a, b| round(a * b),
            choose(std::cmp::Ordering::Greater),
            choose(std::cmp::Ordering::Less),
            |sum| round(sum / self.sources.len() as f64),
        );
        (!result.is_nan()).then_some(result)
    }

    fn fold<T>(
        &self,
        value: impl Fn(u64) -> T,
        add: impl Fn(T, T) -> T,
        mul: impl Fn(T, T) -> T,
        max: impl Fn(T, T) -> T,
        min: impl Fn(T, T) -> T,
        average: impl Fn(T) -> T,
    ) -> T {
        let join = |a, b| match self.operator {
            Operator::Prod => mul(a, b),
            Operator::Max => max(a, b),
            Operator::Min => min(a, b),
            Operator::Sum | Operator::Avg | Operator::PreMulSum => add(a, b),
        };
        let terms = self.sources.iter().enumerate().map(|(index, &bits)| match self.operator {
            Operator::PreMulSum => mul(value(bits), value(self.scales[index])),
            _ => value(bits),
        });
        let total = terms.reduce(join).unwrap();
        let total = if self.operator == Operator::Avg { average(total) } else { total };
        self.bias.map(&value).into_iter().fold(total, join)
    }
}

#[test]
fn fp8_agrees_with_the_float8_crate() {
    use float8::{F8E4M3, F8E5M2};
    let same = |a: f64, b: f64| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    let (e4m3, e5m2) = (Fp8::new(DataType::F8E4M3, false), Fp8::new(DataType::F8E5M2, false));
    for code in 0..=255 {
        assert!(same(e4m3.value(code), F8E4M3::from_bits(code).to_f64()), "{code:#x}");
        assert!(same(e5m2.value(code), F8E5M2::from_bits(code).to_f64()), "{code:#x}");
    }
    for value in (0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f64()).filter(|value| !value.is_nan()) {
        assert_eq!(e4m3.code(value), F8E4M3::from_f64(value).to_bits(), "{value}");
        assert_eq!(e5m2.code(value), F8E5M2::from_f64(value).to_bits(), "{value}");
    }
}

#[test]
fn fnuz_has_its_published_extremes() {
    let (e4m3, e5m2) = (Fp8::new(DataType::F8E4M3, true), Fp8::new(DataType::F8E5M2, true));
    assert_eq!([e4m3.value(1), e4m3.value(0x40), e4m3.value(0x7f)], [2f64.powi(-10), 1.0, 240.0]);
    assert_eq!([e5m2.value(1), e5m2.value(0x40), e5m2.value(0x7f)], [2f64.powi(-17), 1.0, 57344.0]);
}
