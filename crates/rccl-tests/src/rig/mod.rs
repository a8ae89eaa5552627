//! Starts the processes of a test, lets them signal each other, and judges how they end.

mod job;
mod platform;
mod processes;
mod signals;

use std::time::{Duration, Instant};

pub(crate) use job::Job;
pub(crate) use platform::{Backend, Platform, Scope, platform};
pub(crate) use processes::{Processes, die, fork};
pub(crate) use signals::{Barrier, Slot};

/// The promised time from a fault to its error on every waiting rank.
pub(crate) const PROMPTLY: Duration = Duration::from_secs(1);

/// Asks, with lengthening pauses, until there is an answer. The deadline of [`Processes`] bounds it.
pub(crate) fn poll<T>(mut answer: impl FnMut() -> Option<T>) -> T {
    let mut pause = Duration::from_micros(20);
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_millis(2));
    }
}

/// Sleeps.
pub(crate) fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// Fails if more than `limit` has passed since `start`.
#[track_caller]
pub(crate) fn assert_within(limit: Duration, start: Instant) {
    let taken = start.elapsed();
    assert!(taken <= limit, "it took {taken:?}, and {limit:?} is promised");
}
