//! What the control service tells a member's owner.

use rccl_diag::Error;
use serde::{Deserialize, Serialize};

/// How a rank went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Departure {
    /// It destroyed its communicator.
    Destroyed,
    /// It aborted its communicator, or dropped its membership.
    Aborted,
    /// Its process ended without a word.
    Exited,
}

/// Hears of the other members, from the start of [`join`](crate::join).
///
/// Calls come from the service thread with no lock held. They may announce or leave, but must not
/// wait. One that is under way may outlast [`leave`](crate::Membership::leave).
pub trait Observer: Send + Sync {
    /// Another rank has gone. Called once for each.
    fn departed(&self, rank: u32, how: Departure);
    /// Another member announced an error, or the service itself failed. Equal errors come once.
    fn failed(&self, error: Error);
    /// Called about every 20 ms, if wanted.
    fn tick(&self);
    /// Asked once, at `join`.
    fn wants_ticks(&self) -> bool;
}

/// The observer of a rank that never joins.
pub(crate) struct Deaf;

impl Observer for Deaf {
    fn departed(&self, _: u32, _: Departure) {}
    fn failed(&self, _: Error) {}
    fn tick(&self) {}
    fn wants_ticks(&self) -> bool {
        false
    }
}

/// A call that is owed to an observer.
pub(crate) enum Report {
    Departed(u32, Departure),
    Failed(Error),
    Tick,
}

impl Report {
    pub(crate) fn deliver(self, observer: &dyn Observer) {
        match self {
            Self::Departed(rank, how) => observer.departed(rank, how),
            Self::Failed(error) => observer.failed(error),
            Self::Tick => observer.tick(),
        }
    }
}
