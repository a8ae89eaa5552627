//! Checks a call's arguments, once, before any back end sees them.

use kernels::{Extent, Kind, Operator, Route};

use crate::{Call, Error, Result};

/// A buffer that a call touches.
#[derive(Clone, Copy)]
struct Range {
    name: &'static str,
    start: u64,
    bytes: u64,
}

impl Range {
    // The cold functions take fields, since passing the struct would make the hot path build it in memory.
    #[inline(always)]
    fn check(self, alignment: u64) -> Result<Self> {
        let Self { name, start, bytes } = self;
        let fits = bytes <= i64::MAX as u64 && start.checked_add(bytes).is_some();
        let usable = start != 0 && fits && start & (alignment - 1) == 0;
        if usable || bytes == 0 { Ok(self) } else { Err(unusable(name, start, fits, alignment)) }
    }

    /// Two buffers may share memory only if their blocks, of `block` bytes, coincide.
    #[inline(always)]
    fn check_apart(self, other: Self, block: u64) -> Result<()> {
        let overlap = self.start < other.start + other.bytes && other.start < self.start + self.bytes;
        if !overlap || self.start == other.start || self.bytes == 0 || other.bytes == 0 {
            return Ok(());
        }
        if self.bytes != other.bytes && self.start.abs_diff(other.start).checked_rem(block) == Some(0) {
            return Ok(());
        }
        Err(overlapping(self.name, self.start, other.name, other.start))
    }
}

#[cold]
fn unusable(name: &str, start: u64, fits: bool, alignment: u64) -> Error {
    Error::invalid_argument(if !fits {
        format!("the count is too large: the {name} would overflow the address space")
    } else if start == 0 {
        format!("the {name} is null")
    } else {
        format!("the {name} at {start:#x} is not aligned to its {alignment}-byte elements")
    })
}

#[cold]
fn overlapping(first: &str, first_start: u64, second: &str, second_start: u64) -> Error {
    Error::invalid_argument(format!(
        "the {first} at {first_start:#x} and the {second} at {second_start:#x} overlap, but not as an in-place \
         call's do"
    ))
}

const INPUT: &str = "send buffer";
const OUTPUT: &str = "receive buffer";

/// Checks `call` for rank `rank` of `ranks`.
#[inline(always)]
pub(crate) fn validate(call: &Call, rank: u32, ranks: u32) -> Result<()> {
    let Call { operation, buffers, .. } = call;
    if operation.root >= ranks {
        return Err(no_such_rank(call, ranks));
    }
    if operation.operator == Operator::PreMulSum && !call.scaled {
        return Err(Error::invalid_argument("PreMulSum needs a scalar: pass Reduction::PreMulSum"));
    }
    // The blocks in each buffer, and whether arithmetic is done on them.
    let (all, at_root) = (u64::from(ranks), u64::from(operation.root == rank));
    let (inputs, outputs, reduces) = match operation.kind {
        Kind::AllReduce | Kind::AllReduceWithBias => (1, 1, true),
        Kind::Reduce => (1, at_root, true),
        Kind::ReduceScatter => (all, 1, true),
        Kind::Broadcast => (at_root, 1, false),
        Kind::AllGather => (1, all, false),
        Kind::Gather => (1, at_root * all, false),
        Kind::Scatter => (at_root * all, 1, false),
        Kind::AlltoAll => (all, all, false),
        Kind::SendRecv => {
            (u64::from(call.route == Route::Outward), u64::from(call.route == Route::Inward), false)
        }
        Kind::AlltoAllv => return validate_extents(call, rank, ranks),
    };
    let size = operation.data_type.size() as u64;
    let block = operation.count.saturating_mul(size);
    let range = |name, start, blocks: u64| {
        Range { name, start, bytes: block.saturating_mul(blocks) }.check(if reduces { size } else { 1 })
    };
    let output = range(OUTPUT, buffers.output, outputs)?;
    range(INPUT, buffers.input, inputs)?.check_apart(output, block)?;
    if operation.kind == Kind::AllReduceWithBias {
        range("bias", buffers.bias, 1)?.check_apart(output, block)?;
    }
    Ok(())
}

#[cold]
fn no_such_rank(call: &Call, ranks: u32) -> Error {
    let name = if call.route == Route::Collective { "root" } else { "peer" };
    Error::invalid_argument(format!(
        "{name} {} is not a rank of this communicator of {ranks}",
        call.operation.root
    ))
}

fn validate_extents(call: &Call, rank: u32, ranks: u32) -> Result<()> {
    let extents = &*call.extents;
    if extents.len() != ranks as usize {
        return Err(Error::invalid_argument(format!("AlltoAllv lists {} ranks, not {ranks}", extents.len())));
    }
    let start = |base: u64, at: u64| if base == 0 { 0 } else { at };
    let input =
        |e: &Extent| Range { name: INPUT, start: start(call.buffers.input, e.input), bytes: e.input_bytes };
    let output = |e: &Extent| Range {
        name: OUTPUT,
        start: start(call.buffers.output, e.output),
        bytes: e.output_bytes,
    };
    let (mut inputs, mut outputs) = ((u64::MAX, 0), (u64::MAX, 0));
    for extent in extents {
        for (range, (low, high)) in [(input(extent), &mut inputs), (output(extent), &mut outputs)] {
            if range.check(1)?.bytes > 0 {
                (*low, *high) = (range.start.min(*low), (range.start + range.bytes).max(*high));
            }
        }
    }
    let own = &extents[rank as usize];
    if own.input_bytes != own.output_bytes {
        let size = call.operation.data_type.size() as u64;
        return Err(Error::invalid_argument(format!(
            "in AlltoAllv, rank {rank} sends itself a count of {} but receives a count of {}",
            own.input_bytes / size,
            own.output_bytes / size
        )));
    }
    if inputs.0 < outputs.1 && outputs.0 < inputs.1 {
        for sent in extents {
            extents.iter().try_for_each(|received| input(sent).check_apart(output(received), u64::MAX))?;
        }
    }
    Ok(())
}
