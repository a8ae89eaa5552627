//! Decides who may use a host rank's [`Runner`], and when.
//!
//! Work that is queued draws a ticket when it is submitted and runs when its number is up, so calls run in the
//! order in which they were made, whatever their streams. With no ticket outstanding, a call goes straight in.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::gate::{Gate, Pass};
use super::runner::Runner;
use super::wait::LONGEST_SLEEP;
use crate::health::Health;
use crate::{Call, Error, Result};

pub(crate) struct Engine {
    /// `None` once closed. Whoever is inside looks at the rank's health often, so leaves soon after an abort.
    runner: Gate<Option<Box<Runner>>>,
    health: Arc<Health>,
    issued: AtomicU64,
    /// Changes under `turns`.
    served: AtomicU64,
    turns: Mutex<()>,
    next_turn: Condvar,
}

/// Exclusive use of a rank that has not failed.
pub(super) struct Running<'a> {
    pass: Pass<'a, Option<Box<Runner>>>,
    /// Whether the call was made by a program that was already unwinding.
    was_panicking: bool,
}

impl Running<'_> {
    #[inline(always)]
    pub(super) fn runner(&mut self) -> &mut Runner {
        self.pass.as_mut().expect("a rank fails before it is closed")
    }
}

impl Drop for Running<'_> {
    /// A call that panics leaves its links in an unknown state, and its peers waiting.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn fail(runner: &Runner) {
            runner.health().raise(Error::internal("a call panicked"));
        }
        if std::thread::panicking() && !self.was_panicking {
            self.pass.as_deref().into_iter().for_each(fail);
        }
    }
}

impl Engine {
    pub(super) fn new(runner: Runner) -> Self {
        Self {
            health: runner.health().clone(),
            runner: Gate::new(Some(Box::new(runner))),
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
        self.is_idle() && !self.runner.is_held_by_another()
    }

    #[inline(always)]
    pub(super) fn enter(&self) -> Result<Running<'_>> {
        let Some(pass) = self.runner.try_enter().or_else(|| self.runner.enter()) else {
            return Err(Error::invalid_usage("a call has interrupted another on the same communicator"));
        };
        self.health.check()?;
        Ok(Running { pass, was_panicking: std::thread::panicking() })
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
        if let Some(mut runner) = self.runner.enter() {
            runner.take();
        }
    }
}
