//! The two jobs that move a caller's bytes: a copy and a reduction.

use crate::{Address, DataType, Operator, Team};

/// A list of `u64` in the machine's memory.
#[derive(Clone, Copy, Debug)]
pub struct Table {
    /// Where the first entry is.
    pub at: Address,
    /// The number of entries.
    pub len: u32,
}

/// A copy between two ranges that are mapped and do not overlap. Neither needs any alignment.
#[derive(Clone, Copy, Debug)]
pub struct Copying {
    /// The first byte read.
    pub from: Address,
    /// The first byte written.
    pub to: Address,
    /// The length.
    pub bytes: u64,
    /// Whether the writes should bypass the caches.
    pub streaming: bool,
    /// The lanes that share the work, which need not be all of the machine's.
    pub team: Team,
}

/// An element-wise reduction of several ranges, in their order, written to one or more ranges.
///
/// Every range is mapped for `bytes` and aligned to the element. A destination is either exactly a source
/// or the bias, or overlaps none of them.
#[derive(Clone, Copy, Debug)]
pub struct Combine {
    /// The elements' type. Floats narrower than `f32` accumulate in `f32` and are rounded once.
    pub data_type: DataType,
    /// The operator.
    pub operator: Operator,
    /// The addresses of the inputs, in rank order; at least one.
    pub sources: Table,
    /// For [`Operator::PreMulSum`], a table as long as `sources`: each one's scalar, in the low bytes.
    pub scales: Address,
    /// Zero, or one more input, which joins last and before the rounding: by the operator itself, but added
    /// after the division for `Avg`, and added unscaled for `PreMulSum`.
    pub bias: Address,
    /// The addresses of the outputs; at least one.
    pub destinations: Table,
    /// The length of every range: a whole number of elements, possibly none.
    pub bytes: u64,
    /// How many of the first destinations should be written past the caches.
    pub streaming: u32,
}
