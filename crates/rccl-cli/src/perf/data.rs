//! The data of a checked call, and the results to expect, computed without the library's own arithmetic.
//!
//! Data that is only moved is random bits. Data that is reduced is whole numbers, small enough that every
//! partial result is exact in the element's type, whatever the number of ranks and the order of combining.
//! Both depend on the rank, the position and a seed, and repeat after [`PERIOD`] elements.

use clap::ValueEnum;

/// A prime, so that no chunk size or share of a buffer is likely to be a multiple of it.
pub(super) const PERIOD: usize = 16381;

/// Numbered as `ncclDataType_t`, and named as in nccl-tests.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Element {
    Int8,
    Uint8,
    Int32,
    Uint32,
    Int64,
    Uint64,
    Half,
    Float,
    Double,
    Bfloat16,
    F8e4m3,
    F8e5m2,
}

/// Numbered as `ncclRedOp_t`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Operator {
    Sum,
    Prod,
    Max,
    Min,
    Avg,
}

impl Element {
    pub(super) fn size(self) -> usize {
        match self {
            Self::Int8 | Self::Uint8 | Self::F8e4m3 | Self::F8e5m2 => 1,
            Self::Half | Self::Bfloat16 => 2,
            Self::Int32 | Self::Uint32 | Self::Float => 4,
            Self::Int64 | Self::Uint64 | Self::Double => 8,
        }
    }

    /// For a float: the bits of its fraction, and its exponent's bias.
    fn float_format(self, fnuz: bool) -> Option<(i32, i32)> {
        Some(match self {
            Self::Half => (10, 15),
            Self::Float => (23, 127),
            Self::Double => (52, 1023),
            Self::Bfloat16 => (7, 127),
            Self::F8e4m3 => (3, 7 + i32::from(fnuz)),
            Self::F8e5m2 => (2, 15 + i32::from(fnuz)),
            _ => return None,
        })
    }

    /// The bits of a finite `value` that is not negative. Floats round to nearest even; integers truncate.
    fn encode(self, value: f64, fnuz: bool) -> u64 {
        let Some((fraction, bias)) = self.float_format(fnuz).filter(|_| value > 0.0) else {
            return value as u64;
        };
        let exponent = ((value.to_bits() >> 52) as i32 - 1023).max(1 - bias);
        // A significand that rounds up to 2 carries into the exponent, and a subnormal one adds nothing to it.
        let significand = (value * 2f64.powi(fraction - exponent)).round_ties_even() as u64;
        (((exponent + bias - 1) as u64) << fraction) + significand
    }

    /// A power of two up to which the type holds every whole number.
    fn exact_limit(self) -> u64 {
        let digits =
            self.float_format(false).map_or(8 * self.size() as i32 - 2, |(fraction, _)| fraction + 1);
        1 << digits.min(20)
    }
}

/// What a range of elements holds.
#[derive(Clone, Copy)]
pub(super) enum Content {
    /// This rank's input.
    Input(u32),
    /// This rank's bias.
    Bias(u32),
    /// The reduction of all inputs and, if a rank is given, of that rank's bias.
    Reduction(Option<u32>),
}

/// The data of one call, the same on every rank.
#[derive(Clone, Copy)]
pub(super) struct Data {
    pub(super) element: Element,
    pub(super) operator: Option<Operator>,
    pub(super) ranks: u32,
    pub(super) seed: u64,
    /// Whether the 8-bit floats are gfx942's.
    pub(super) fnuz: bool,
    /// Whether the library averages by summing and then dividing. NCCL scales each input instead.
    pub(super) divides: bool,
}

impl Data {
    /// The `count` elements of `content` from position `first` on, or one period of them if that is fewer.
    pub(super) fn tile(&self, content: Content, first: usize, count: usize) -> Vec<u8> {
        let mut tile = Vec::new();
        for position in (first..first + count.min(PERIOD)).map(|position| position % PERIOD) {
            tile.extend_from_slice(&self.bits(content, position).to_le_bytes()[..self.element.size()]);
        }
        tile
    }

    /// How many elements of `found` differ from those at the start of `expected`.
    pub(super) fn count_wrong(&self, found: &[u8], expected: &[u8]) -> u64 {
        if expected.starts_with(found) {
            return 0;
        }
        // Scaling by an inexact 1/ranks rounds at every step. Nothing else may be off by a single bit.
        let scaled = self.operator == Some(Operator::Avg) && !self.divides && !self.ranks.is_power_of_two();
        let is_float = self.element.float_format(false).is_some();
        let slack = if scaled && is_float { 1 + self.contributors(Operator::Avg) } else { 0 };
        let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let pairs = found.chunks(self.element.size()).zip(expected.chunks(self.element.size()));
        pairs.filter(|(found, expected)| number(found).abs_diff(number(expected)) > slack).count() as u64
    }

    fn bits(&self, content: Content, position: usize) -> u64 {
        let value = match (content, self.operator) {
            (Content::Input(rank), None) => return self.random(rank, position),
            (Content::Input(rank), Some(operator)) => self.input(operator, rank, position) as f64,
            (Content::Bias(rank), Some(operator)) => self.bias(operator, rank, position) as f64,
            (Content::Reduction(biased), Some(operator)) => self.reduction(operator, biased, position),
            (_, None) => unreachable!("only a collective that reduces has a bias or a reduction"),
        };
        self.element.encode(value, self.fnuz)
    }

    fn reduction(&self, operator: Operator, biased: Option<u32>, position: usize) -> f64 {
        let combine = |a: u64, b: u64| match operator {
            Operator::Sum | Operator::Avg => a + b,
            Operator::Prod => a * b,
            Operator::Max => a.max(b),
            Operator::Min => a.min(b),
        };
        let inputs = (0..self.ranks).map(|rank| self.input(operator, rank, position));
        let total = inputs.fold(self.neutral(operator), combine);
        let bias = biased.map_or(self.neutral(operator), |rank| self.bias(operator, rank, position));
        match (operator, self.element.float_format(false)) {
            (Operator::Avg, Some(_)) if self.element != Element::Double => {
                f64::from(total as f32 / self.ranks as f32 + bias as f32)
            }
            (Operator::Avg, _) => total as f64 / f64::from(self.ranks) + bias as f64,
            _ => combine(total, bias) as f64,
        }
    }

    /// At each position a different run of ranks contributes, and any others hold the neutral value.
    fn input(&self, operator: Operator, rank: u32, position: usize) -> u64 {
        let contributors = self.contributors(operator);
        let place = (self.random(u32::MAX, position) / 2 + u64::from(rank)) % u64::from(self.ranks);
        if place < contributors {
            self.draw(operator, contributors, rank, position)
        } else {
            self.neutral(operator)
        }
    }

    fn bias(&self, operator: Operator, rank: u32, position: usize) -> u64 {
        self.draw(operator, 1, self.ranks + rank, position)
    }

    /// One of `among` values that together use at most half of the exact range. The bias has the other half.
    fn draw(&self, operator: Operator, among: u64, stream: u32, position: usize) -> u64 {
        let greatest = match operator {
            Operator::Sum | Operator::Avg => self.element.exact_limit() / 2 / among,
            Operator::Prod => 2,
            Operator::Max | Operator::Min => self.element.exact_limit(),
        };
        1 + self.random(stream, position) % greatest
    }

    /// As many ranks as can each have a choice of two values.
    fn contributors(&self, operator: Operator) -> u64 {
        let limit = self.element.exact_limit();
        let most = if operator == Operator::Prod { u64::from(limit.ilog2()) - 1 } else { limit / 4 };
        most.min(self.ranks.into())
    }

    fn neutral(&self, operator: Operator) -> u64 {
        match operator {
            Operator::Sum | Operator::Avg | Operator::Max => 0,
            Operator::Prod => 1,
            Operator::Min => self.element.exact_limit(),
        }
    }

    fn random(&self, stream: u32, position: usize) -> u64 {
        let stir = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bits = stir(stir(stir(self.seed + 1) ^ (u64::from(stream) << 32 | position as u64)));
        bits ^ bits >> 32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn data(element: Element, operator: Operator, ranks: u32) -> Data {
        Data { element, operator: Some(operator), ranks, seed: 7, fnuz: false, divides: true }
    }

    #[test]
    fn encoding_agrees_with_other_implementations() {
        for value in (0..3000).map(|step| f64::from(step) / 7.0).chain([0.001, 1.0 / 1024.0]) {
            let narrow = f64::from(value as f32);
            assert_eq!(Element::Double.encode(value, false), value.to_bits());
            assert_eq!(Element::Float.encode(value, false), u64::from((value as f32).to_bits()));
            assert_eq!(Element::Half.encode(narrow, false), u64::from(half::f16::from_f64(narrow).to_bits()));
            assert_eq!(
                Element::Bfloat16.encode(narrow, false),
                u64::from(half::bf16::from_f64(narrow).to_bits())
            );
            assert_eq!(
                Element::F8e4m3.encode(value, false),
                u64::from(float8::F8E4M3::from_f64(value).to_bits())
            );
            assert_eq!(
                Element::F8e5m2.encode(value, false),
                u64::from(float8::F8E5M2::from_f64(value).to_bits())
            );
        }
        assert_eq!([Element::F8e4m3, Element::F8e5m2].map(|element| element.encode(1.0, true)), [0x40; 2]);
    }

    #[test]
    fn results_are_exact_and_vary_with_position_for_any_number_of_ranks() {
        for &element in Element::value_variants() {
            for operator in [Operator::Sum, Operator::Prod, Operator::Max, Operator::Min] {
                for ranks in [1, 2, 3, 64, 1000] {
                    let data = data(element, operator, ranks);
                    let results: Vec<_> = (0..100).map(|at| data.reduction(operator, Some(0), at)).collect();
                    assert!(results.iter().all(|&result| result <= element.exact_limit() as f64));
                    assert!(results.iter().any(|&result| result != results[0]));
                }
            }
        }
    }

    #[test]
    fn one_bit_is_wrong_except_in_an_average_that_is_scaled_inexactly() {
        let ours = data(Element::Float, Operator::Avg, 3);
        let expected = ours.tile(Content::Reduction(None), 0, 10);
        let mut found = expected.clone();
        found[4] ^= 1;
        found[9] ^= 1;
        assert_eq!(ours.count_wrong(&found, &expected), 2);
        assert_eq!(Data { divides: false, ..ours }.count_wrong(&found, &expected), 1);
        assert_eq!(Data { divides: false, ranks: 4, ..ours }.count_wrong(&found, &expected), 2);
    }
}
