//! The words through which a running task and its host tell each other of trouble.
//!
//! They are host memory, which a GPU maps, and are read only while a task is stalled.

use crate::{Address, Machine, Signature};

/// The offsets of the status words, each a `u64`.
#[derive(Clone, Copy, Debug)]
pub struct Status;

impl Status {
    /// Set by the host once the communicator has failed or is closing: stop waiting.
    pub const STOP: u64 = 0;
    /// Set by the host when the program aborts or destroys: a launch that gave up may leave its stream.
    pub const RELEASE: u64 = 8;
    /// Set by a launch after it has written a fault.
    pub const RAISED: u64 = 16;
    /// The most blocks in a launch, each of which has its own place for a fault.
    pub const MAX_BLOCKS: u32 = 64;
    const FAULTS: u64 = 64;

    /// Where block `block` writes the [`Fault::WORDS`] of its fault.
    pub const fn fault(block: u32) -> u64 {
        Self::FAULTS + block as u64 * 8 * Fault::WORDS as u64
    }

    /// Set by the host once `rank` has left, and so will post nothing more.
    pub const fn departed(rank: u32) -> u64 {
        Self::fault(Self::MAX_BLOCKS) + 8 * rank as u64
    }

    /// The bytes of all the words.
    pub const fn bytes(ranks: u32) -> u64 {
        Self::departed(ranks)
    }
}

/// Proof that a task can never finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The rank at the other end.
    pub peer: u32,
    /// This rank's call.
    pub ours: Signature,
    /// The peer's call, which differs; `None` if it left without delivering what this rank needs.
    pub theirs: Option<Signature>,
}

impl Fault {
    /// The words of a written fault. The first is written last, and is never zero.
    pub const WORDS: usize = 5;

    /// # Safety
    /// `at` is the place for this block's fault.
    #[inline(always)]
    pub(crate) unsafe fn write<M: Machine>(&self, machine: M, at: Address) {
        let theirs = self.theirs.unwrap_or_default();
        // SAFETY: the place has room for these words.
        unsafe {
            machine.store_flag(at + 8, self.ours.call);
            machine.store_flag(at + 16, self.ours.count);
            machine.store_flag(at + 24, theirs.call);
            machine.store_flag(at + 32, theirs.count);
            machine.fence();
            machine.store_flag(at, u64::from(self.peer) << 2 | u64::from(self.theirs.is_some()) << 1 | 1);
        }
    }

    /// The fault that a block wrote, if it has. `word(i)` loads word `i` with acquire ordering.
    pub fn read(word: impl Fn(usize) -> u64) -> Option<Self> {
        let head = word(0);
        (head != 0).then(|| Self {
            peer: (head >> 2) as u32,
            ours: Signature { call: word(1), count: word(2) },
            theirs: (head & 2 != 0).then(|| Signature { call: word(3), count: word(4) }),
        })
    }
}
