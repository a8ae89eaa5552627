//! Whether a node's ranks outnumber the CPUs that they may run on, in which case spinning only delays a peer.

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

/// The CPUs that a rank may use, one bit each.
#[derive(Serialize, Deserialize)]
pub(crate) struct Cpus([u64; CpuSet::MAX_CPU / 64]);

/// Whether a rank's CPUs are crowded.
#[derive(Clone, Copy)]
pub(crate) struct Crowding {
    /// With one thread a rank.
    pub(super) alone: bool,
    /// With a stream's thread beside each rank's own.
    pub(super) with_streams: bool,
}

impl Cpus {
    /// Where the kernel's mask is too large to read, there are CPUs enough.
    pub(crate) fn of_this_thread() -> Self {
        let Ok(set) = sched_getaffinity(None) else { return Self([u64::MAX; _]) };
        Self(std::array::from_fn(|word| {
            (0..64).map(|bit| u64::from(set.is_set(64 * word + bit)) << bit).sum()
        }))
    }

    /// How the ranks that share a CPU with this one, itself included, compare with their CPUs together.
    pub(crate) fn crowding<'a>(&self, all: impl Iterator<Item = &'a Self>) -> Crowding {
        let (mut union, mut ranks) = (self.0, 0u32);
        for other in all.filter(|other| self.0.iter().zip(other.0).any(|(ours, theirs)| ours & theirs != 0)) {
            union.iter_mut().zip(other.0).for_each(|(union, theirs)| *union |= theirs);
            ranks += 1;
        }
        let cpus: u32 = union.iter().map(|word| word.count_ones()).sum();
        Crowding { alone: ranks > cpus, with_streams: 2 * ranks > cpus }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crowded(masks: &[u64]) -> Vec<bool> {
        let all: Vec<_> =
            masks.iter().map(|&mask| Cpus(std::array::from_fn(|i| if i == 0 { mask } else { 0 }))).collect();
        all.iter().map(|cpus| cpus.crowding(all.iter()).alone).collect()
    }

    #[test]
    fn masks_are_judged_together() {
        assert_eq!(crowded(&[0b01, 0b10]), [false, false]);
        assert_eq!(crowded(&[0b11, 0b11]), [false, false]);
        assert_eq!(crowded(&[0b11, 0b11, 0b11]), [true, true, true]);
        assert_eq!(crowded(&[0b001, 0b001, 0b110]), [true, true, false]);
    }
}
