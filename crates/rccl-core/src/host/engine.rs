//! Decides who may use a host rank's [`Runner`], and when.
//!
//! Work that is queued draws a ticket when it is submitted and runs when its number is up, so calls run in the
//! order in which they were made, whatever their streams. With no ticket outstanding, a call goes straight in.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::runner::Runner;
use super::wait::LONGEST_SLEEP;
use crate::health::Health;
use crate::{Call, Error, Result};

pub(crate) struct Engine {
    /// `None` once closed. Whoever holds the lock looks at the rank's health often, so it is never held for long
    /// after an abort.
    runner: Mutex<Option<Box<Runner>>>,
    health: Arc<Health>,
    issued: AtomicU64,
    /// Changes under `turns`.
    served: AtomicU64,
    turns: Mutex<()>,
    next_turn: Condvar,
}

/// Exclusive use of a rank that has not failed.
pub(super) struct Running<'a>(MutexGuard<'a, Option<Box<Runner>>>);

impl Running<'_> {
    #[inline(always)]
    pub(super) fn runner(&mut self) -> &mut Runner {
        self.0.as_mut().expect("a rank fails before it is closed")
    }
}

impl Engine {
    pub(super) fn new(runner: Runner) -> Self {
        Self {
            health: runner.health().clone(),
            runner: Mutex::new(Some(Box::new(runner))),
            issued: AtomicU64::new(0),
            served: AtomicU64::new(0),
            turns: Mutex::new(()),
            next_turn: Condvar::new(),
        }
    }

    /// Whether no work is queued.
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.served.load(Ordering::Acquire) == self.issued.load(Ordering::Relaxed)
    }

    /// Whether no work is queued or running.
    pub(crate) fn is_finished(&self) -> bool {
        self.is_idle() && self.runner.try_lock().is_ok()
    }

    #[inline(always)]
    pub(super) fn enter(&self) -> Result<Running<'_>> {
        let Ok(guard) = self.runner.lock() else {
            return Err(self.health.raise(Error::internal("an earlier call panicked")));
        };
        self.health.check().map(|()| Running(guard))
    }

    /// Runs one call to its end.
    ///
    /// # Safety
    /// The call has been admitted, and its buffers are valid.
    #[inline(always)]
    pub(crate) unsafe fn run(&self, call: &Call) -> Result<()> {
        // SAFETY: as this function's own.
        unsafe { self.enter()?.runner().run(call) }
    }

    pub(super) fn draw_ticket(&self) -> u64 {
        self.issued.fetch_add(1, Ordering::Relaxed)
    }

    /// Waits until `ticket` is next, or the rank has failed, after which the order no longer matters.
    pub(super) fn await_turn(&self, ticket: u64) {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        while self.served.load(Ordering::Relaxed) < ticket && self.health.check().is_ok() {
            turns =
                self.next_turn.wait_timeout(turns, LONGEST_SLEEP).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub(super) fn end_turn(&self) {
        let turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        let served = self.served.fetch_add(1, Ordering::Release) + 1;
        drop(turns);
        if served != self.issued.load(Ordering::Relaxed) {
            self.next_turn.notify_all();
        }
    }

    /// Waits for the running call, which the rank's failure ends, and frees the arena. Work that is still queued
    /// fails without touching its buffers.
    pub(crate) fn close(&self) {
        self.runner.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}
