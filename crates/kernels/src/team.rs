//! Shares a machine's lanes among a step's peers, so that a GPU serves all of them at once.

use crate::Machine;

/// A lane's place among those that work on the same thing.
#[derive(Clone, Copy, Debug)]
pub struct Team {
    /// This lane's index, below `size`.
    pub member: u32,
    /// The number of lanes.
    pub size: u32,
}

impl Team {
    /// One lane that does everything.
    pub const SOLO: Self = Self { member: 0, size: 1 };

    /// All lanes of `machine`.
    #[inline(always)]
    pub fn whole(machine: impl Machine) -> Self {
        Self { member: machine.lane(), size: machine.lanes() }
    }

    /// Whether this lane is the one that does what must be done once.
    #[inline(always)]
    pub(crate) fn leads(self) -> bool {
        self.member == 0
    }
}

/// The lanes, split into equal teams. With more peers than teams, a step takes several passes.
#[derive(Clone, Copy)]
pub(crate) struct Teams {
    pub(crate) team: Team,
    /// The number of this lane's team; `count` or more for a lane that is left over.
    pub(crate) index: u32,
    pub(crate) count: u32,
}

impl Teams {
    /// Team sizes are powers of two, so that teams do not straddle warps.
    #[inline(always)]
    pub(crate) fn new(machine: impl Machine, peers: u32) -> Self {
        let (lane, lanes) = (machine.lane(), machine.lanes());
        if lanes == 1 {
            return Self { team: Team::SOLO, index: 0, count: 1 };
        }
        let shift = (lanes / peers.max(1)).max(1).ilog2();
        let size = 1 << shift;
        Self { team: Team { member: lane & (size - 1), size }, index: lane >> shift, count: lanes >> shift }
    }

    /// Which of `peers` this lane serves in the pass that begins with number `first`.
    #[inline(always)]
    pub(crate) fn serves(&self, first: u32, peers: u32) -> Option<u32> {
        (self.index < self.count && first + self.index < peers).then_some(first + self.index)
    }
}
