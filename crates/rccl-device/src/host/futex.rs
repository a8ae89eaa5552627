//! Sleeping on a word that another process may change.
//!
//! Neither call orders memory: the caller's own atomics do.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

/// Sleeps while `word` holds `expected`, until a [`wake`] or `timeout`. It may also return for no reason, so
/// callers check their condition again.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Duration) {
    // A timeout too long for the kernel's type means none.
    let timeout = Timespec::try_from(timeout).ok();
    // The errors are a changed word, a signal and the timeout, each of which just ends the sleep.
    let _ = futex::wait(word, Flags::empty(), expected, timeout.as_ref());
}

/// Wakes every thread, of any process, that sleeps on `word`.
pub fn wake(word: &AtomicU32) {
    // This fails only for an unmapped or misaligned word, which a reference is not.
    let _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
}
