//! Three views of a reduction's tables. The narrower a view, the more the compiler knows of its loop.

use super::pointer;
use crate::{Address, Combine, Operator, Table};

/// # Safety
/// The table is mapped and has the entry.
#[inline(always)]
pub(super) unsafe fn entry(table: Address, index: u32) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { pointer::<u64>(table).add(index as usize).read() }
}

/// A job and its ranges. Every `unsafe` method requires a valid job, which the view fits.
pub(super) trait Ranges {
    /// Copies what it needs, since for all the compiler knows a result may be stored over the original.
    unsafe fn new(job: &Combine) -> Self;

    fn job(&self) -> &Combine;

    /// Visits the sources, then any bias.
    #[inline(always)]
    unsafe fn each_input(&self, mut visit: impl FnMut(u32, Address)) {
        let Combine { sources, bias, .. } = *self.job();
        for index in 0..sources.len.wrapping_add(u32::from(bias != 0)) {
            // SAFETY: the table has the entry.
            visit(index, if index < sources.len { unsafe { entry(sources.at, index) } } else { bias });
        }
    }

    #[inline(always)]
    unsafe fn each_destination(&self, mut visit: impl FnMut(u32, Address)) {
        let destinations = self.job().destinations;
        // SAFETY: a job has a destination, and the table has an entry for each.
        unsafe {
            core::hint::assert_unchecked(destinations.len > 0);
            for index in 0..destinations.len {
                visit(index, entry(destinations.at, index));
            }
        }
    }
}

/// Any job.
pub(super) struct General(Combine);

impl Ranges for General {
    #[inline(always)]
    unsafe fn new(job: &Combine) -> Self {
        Self(*job)
    }

    #[inline(always)]
    fn job(&self) -> &Combine {
        &self.0
    }
}

/// A sum with no bias.
pub(super) struct Sum(Combine);

impl Sum {
    #[inline(always)]
    pub(super) fn fits(job: &Combine) -> bool {
        job.operator == Operator::Sum && job.bias == 0
    }
}

impl Ranges for Sum {
    #[inline(always)]
    unsafe fn new(job: &Combine) -> Self {
        Self(Combine { operator: Operator::Sum, bias: 0, ..*job })
    }

    #[inline(always)]
    fn job(&self) -> &Combine {
        &self.0
    }

    /// The first source stands apart, where its addition to zero is seen to do nothing.
    #[inline(always)]
    unsafe fn each_input(&self, mut visit: impl FnMut(u32, Address)) {
        let Table { at, len } = self.0.sources;
        // SAFETY: a job has a source, and the table has an entry for each.
        unsafe {
            visit(0, entry(at, 0));
            for index in 1..len {
                visit(index, entry(at, index));
            }
        }
    }
}

/// A [`Sum`] of two sources into one or two destinations, all of whose addresses stay in registers.
pub(super) struct Pair {
    sum: Sum,
    sources: (Address, Address),
    destinations: (Address, Option<Address>),
}

impl Pair {
    /// Whether a sum is one.
    #[inline(always)]
    pub(super) fn fits(sum: &Combine) -> bool {
        sum.sources.len == 2 && sum.destinations.len <= 2
    }
}

impl Ranges for Pair {
    #[inline(always)]
    unsafe fn new(job: &Combine) -> Self {
        let (from, to) = (job.sources.at, job.destinations.at);
        // SAFETY: the tables have these entries.
        unsafe {
            let second = (job.destinations.len == 2).then(|| entry(to, 1));
            Self {
                sum: Sum::new(job),
                sources: (entry(from, 0), entry(from, 1)),
                destinations: (entry(to, 0), second),
            }
        }
    }

    #[inline(always)]
    fn job(&self) -> &Combine {
        self.sum.job()
    }

    #[inline(always)]
    unsafe fn each_input(&self, mut visit: impl FnMut(u32, Address)) {
        visit(0, self.sources.0);
        visit(1, self.sources.1);
    }

    #[inline(always)]
    unsafe fn each_destination(&self, mut visit: impl FnMut(u32, Address)) {
        visit(0, self.destinations.0);
        if let Some(second) = self.destinations.1 {
            visit(1, second);
        }
    }
}
