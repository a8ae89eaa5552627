//! Whether a communicator still works, and if not, why: where the control service and the data plane meet.
//!
//! The first error is final. A rank that finds one prints it and tells the others; from then on every wait ends
//! and every call returns it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use kernels::{Address, Fault, Status};
use rccl_bootstrap::{Departure, Membership, Observer};
use rccl_env::subsystem;

use crate::{Error, Result, explain};

/// Zeroed memory for a rank's [`Status`] words.
pub(crate) trait StatusMemory: Send + Sync {
    /// The words, as the host sees them.
    fn words(&self) -> &[AtomicU64];

    /// Where the data plane sees them.
    fn address(&self) -> Address;

    /// Whether the data plane writes faults here, instead of returning them to a calling thread.
    fn needs_watching(&self) -> bool;
}

pub(crate) struct Health {
    rank: u32,
    status: Box<dyn StatusMemory>,
    error: OnceLock<Error>,
    departures: Box<[OnceLock<Departure>]>,
    membership: OnceLock<Membership>,
}

impl Health {
    pub(crate) fn new(rank: u32, ranks: u32, status: Box<dyn StatusMemory>) -> Self {
        let departures = (0..ranks).map(|_| OnceLock::new()).collect();
        Self { rank, status, error: OnceLock::new(), departures, membership: OnceLock::new() }
    }

    pub(crate) fn joined(&self, membership: Membership) {
        self.membership.get_or_init(|| membership);
    }

    pub(crate) fn membership(&self) -> &Membership {
        self.membership.get().expect("engines are made after the ranks have joined")
    }

    pub(crate) fn status_address(&self) -> Address {
        self.status.address()
    }

    fn word(&self, offset: u64) -> &AtomicU64 {
        &self.status.words()[offset as usize / 8]
    }

    /// The error that has been recorded, if any.
    #[inline(always)]
    pub(crate) fn check(&self) -> Result<()> {
        match self.error.get() {
            None => Ok(()),
            Some(error) => Err(copy(error)),
        }
    }

    /// As [`Health::check`], after looking for a fault that a launch has written.
    pub(crate) fn poll(&self) -> Result<()> {
        if self.error.get().is_none() && self.word(Status::RAISED).load(Ordering::Acquire) != 0 {
            let written = (0..Status::MAX_BLOCKS).filter_map(|block| {
                Fault::read(|index| {
                    self.word(Status::fault(block) + 8 * index as u64).load(Ordering::Acquire)
                })
            });
            // A mismatch explains a departure, not the other way round.
            if let Some(fault) = written.min_by_key(|fault| fault.theirs.is_none()) {
                self.found(fault);
            }
        }
        self.check()
    }

    /// Fails the communicator for a fault that this rank's data plane found. Returns the first error.
    pub(crate) fn found(&self, fault: Fault) -> Error {
        let how = self.departures.get(fault.peer as usize).and_then(|how| how.get().copied());
        let who = |rank| format!("rank {rank} ({})", self.membership().describe(rank));
        self.raise(explain::from_fault(fault, self.rank, how, who))
    }

    /// Fails the communicator on every rank. Returns the first error.
    pub(crate) fn raise(&self, error: Error) -> Error {
        self.record(|| {
            // Before the error can be seen here: whoever sees it may abort, and peers must hear the cause first.
            if let Some(membership) = self.membership.get() {
                membership.announce(error.clone());
            }
            // Second, since a full pipe can hold it up.
            self.print(&error);
            error
        })
    }

    /// Ends every wait of this rank, because the program is closing the communicator.
    pub(crate) fn stop(&self, reason: Error) {
        self.record(|| reason);
    }

    /// Lets launches that have given up leave their streams.
    pub(crate) fn release(&self) {
        self.word(Status::RELEASE).store(1, Ordering::Release);
    }

    fn record(&self, error: impl FnOnce() -> Error) -> Error {
        let first = self.error.get_or_init(error).clone();
        self.word(Status::STOP).store(1, Ordering::Release);
        first
    }

    fn print(&self, error: &Error) {
        tracing::error!(target: subsystem::RAS, "the communicator of rank {} has failed: {error}", self.rank);
    }
}

#[cold]
fn copy(error: &Error) -> Error {
    error.clone()
}

impl Observer for Health {
    fn departed(&self, rank: u32, how: Departure) {
        if let Some(departure) = self.departures.get(rank as usize) {
            departure.get_or_init(|| how);
            self.word(Status::departed(rank)).store(1, Ordering::Release);
        }
    }

    fn failed(&self, error: Error) {
        self.record(|| {
            self.print(&error);
            error
        });
    }

    fn tick(&self) {
        // The error is kept for whoever asks next.
        let _ = self.poll();
    }

    fn wants_ticks(&self) -> bool {
        self.status.needs_watching()
    }
}
