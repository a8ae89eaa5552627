//! Element arithmetic, written once for every machine.
//!
//! A reduction widens each input to its accumulating type ([`Format`]), folds the inputs in order
//! ([`Accumulator`]) and narrows once. Each step works lane by lane on a [`Vector`], so a result depends on
//! neither the machine nor the element's position:
//!
//! - Rounding is to nearest even, denormals are kept, and no multiplication is fused with an addition.
//! - A NaN result has every bit set; in the FNUZ encodings it is their one NaN, `0x80`.
//! - `Max` and `Min` take -0 to be less than +0.
//! - fp8 results are finite or NaN: an overflow, or an e5m2 infinity, gives the largest finite value.

pub(crate) mod format;
mod fp8;
mod number;
mod vector;

pub(crate) use format::{Format, with_format};
pub(crate) use fp8::Fp8;
pub(crate) use number::Number;
pub(crate) use vector::{Quad, Vector};

use crate::{Combine, DataType, Operator};

/// What a job does with its inputs, worked out once for all of its elements.
#[derive(Clone, Copy)]
pub(crate) struct Rule<F: Format> {
    operator: Operator,
    /// The number of inputs before the bias.
    sources: u32,
    /// The bits to flip so that the operator's choice, for `Max` and `Min`, is the signed maximum.
    flip: F::Lane,
    divisor: <F::Lane as Number>::Divisor,
}

impl<F: Format> Rule<F> {
    #[inline(always)]
    pub(crate) fn new(job: &Combine) -> Self {
        let signed = !matches!(job.data_type, DataType::U8 | DataType::U32 | DataType::U64);
        let average = job.operator == Operator::Avg;
        Self {
            operator: job.operator,
            sources: job.sources.len,
            flip: F::Lane::order_mask(signed, job.operator == Operator::Min),
            divisor: if average { F::Lane::divisor(job.sources.len, signed) } else { Default::default() },
        }
    }
}

/// The running result for `N` vectors of elements.
///
/// The rule is not a field, where the compiler would lose sight of its constants among the arrays.
pub(crate) struct Accumulator<F: Format, V: Vector, const N: usize> {
    totals: [F::Wide<V>; N],
}

impl<F: Format, V: Vector, const N: usize> Accumulator<F, V, N> {
    #[inline(always)]
    pub(crate) fn new(rule: Rule<F>) -> Self {
        let identity = match rule.operator {
            Operator::Sum | Operator::Avg | Operator::PreMulSum => F::Lane::ZERO,
            Operator::Prod => F::Lane::ONE,
            Operator::Max | Operator::Min => F::Lane::LEAST.xor(rule.flip),
        };
        Self { totals: [F::repeat(V::splat(identity)); N] }
    }

    /// Folds in input number `index`. Inputs come in order, with the bias after the sources. `scalar` gives a
    /// source's entry of [`Combine::scales`], and is called only when there is one.
    #[inline(always)]
    pub(crate) fn absorb(&mut self, rule: Rule<F>, index: u32, input: [V; N], scalar: impl FnOnce() -> u64) {
        let Rule { operator, sources, flip, divisor } = rule;
        let mut values = self.totals;
        for at in 0..N {
            values[at] = F::widen(input[at]);
        }
        match operator {
            Operator::Prod => Self::update(&mut self.totals, values, F::Lane::mul),
            Operator::Max | Operator::Min => Self::update(&mut self.totals, values, move |total, value| {
                total.xor(flip).greater(value.xor(flip)).xor(flip)
            }),
            Operator::Sum | Operator::Avg | Operator::PreMulSum => {
                if operator == Operator::PreMulSum && index < sources {
                    let scale = F::widen(V::splat(F::element(scalar()))).as_ref()[0];
                    Self::update(&mut values, [F::repeat(scale); N], F::Lane::mul);
                }
                Self::update(&mut self.totals, values, F::Lane::add);
                if operator == Operator::Avg && index.wrapping_add(1) == sources {
                    Self::update(&mut self.totals, values, move |total, _| total.divide(divisor));
                }
            }
        }
    }

    /// The result, in the element type.
    #[inline(always)]
    pub(crate) fn finish(self) -> [V; N] {
        let mut output = [V::splat(0u32); N];
        for (at, vector) in output.iter_mut().enumerate() {
            *vector = F::narrow(self.totals[at]);
        }
        output
    }

    #[inline(always)]
    fn update(
        left: &mut [F::Wide<V>; N],
        right: [F::Wide<V>; N],
        operation: impl Fn(F::Lane, F::Lane) -> F::Lane + Copy,
    ) {
        for at in 0..N {
            let (left, right) = (left[at].as_mut(), right[at].as_ref());
            for part in 0..left.len() {
                left[part] = left[part].zip(right[part], operation);
            }
        }
    }
}
