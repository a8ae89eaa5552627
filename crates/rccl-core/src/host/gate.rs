//! Exclusive use of a value, for one locked instruction on the way in and none on the way out.
//!
//! A mutex also fences when it is released, which makes a sender wait for its message's cache line. Callers meet
//! here only when a communicator is closed or used from two threads at once, so they wait by napping.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};

pub(super) struct Gate<T> {
    /// The thread inside, or 0.
    holder: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value, and `holder` orders their accesses.
unsafe impl<T: Send> Sync for Gate<T> {}

pub(super) struct Pass<'a, T>(&'a Gate<T>);

#[inline(always)]
fn this_thread() -> usize {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_self() as usize }
}

impl<T> Gate<T> {
    pub(super) fn new(value: T) -> Self {
        Self { holder: AtomicUsize::new(0), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub(super) fn try_enter(&self) -> Option<Pass<'_, T>> {
        let entered = self.holder.compare_exchange(0, this_thread(), Ordering::Acquire, Ordering::Relaxed);
        entered.is_ok().then(|| Pass(self))
    }

    /// Whether a thread other than this one is inside.
    pub(super) fn is_held_by_another(&self) -> bool {
        ![0, this_thread()].contains(&self.holder.load(Ordering::Acquire))
    }

    /// Waits for the gate, unless this thread is the one inside, as it is in a signal handler that has
    /// interrupted its own call.
    #[cold]
    pub(super) fn enter(&self) -> Option<Pass<'_, T>> {
        loop {
            if let Some(pass) = self.try_enter() {
                return Some(pass);
            }
            if self.holder.load(Ordering::Relaxed) == this_thread() {
                return None;
            }
            std::thread::sleep(std::time::Duration::from_micros(500));
        }
    }
}

impl<T> Deref for Pass<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only pass.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Pass<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only pass.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Pass<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.holder.store(0, Ordering::Release);
    }
}
