//! Signals between the processes of a test that do not pass through the library.
//!
//! Make them before the processes are forked.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use super::poll;

/// A value that one process sets, once, and others wait for. It must mean the same in each: no pointers.
pub(crate) struct Slot<T: 'static>(&'static Cell<T>);

struct Cell<T> {
    taken: AtomicBool,
    full: AtomicBool,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: the value has one writer, chosen by `taken`, and is read only after `full` publishes it.
unsafe impl<T: Send> Sync for Cell<T> {}

impl<T: Copy> Slot<T> {
    pub(crate) fn new() -> Self {
        // SAFETY: zeros are an empty cell.
        Self(unsafe { shared_zeros() })
    }

    pub(crate) fn set(&self, value: T) {
        assert!(!self.0.taken.swap(true, SeqCst), "a slot is set once");
        // SAFETY: we alone took the cell, and nobody reads it until it is full.
        unsafe { (*self.0.value.get()).write(value) };
        self.0.full.store(true, SeqCst);
    }

    pub(crate) fn get(&self) -> Option<T> {
        // SAFETY: a full cell is initialized and never written again.
        self.0.full.load(SeqCst).then(|| unsafe { (*self.0.value.get()).assume_init() })
    }

    pub(crate) fn wait(&self) -> T {
        poll(|| self.get())
    }
}

/// A meeting point for a fixed number of threads or processes, which can be used again and again.
pub(crate) struct Barrier {
    members: usize,
    arrivals: &'static AtomicUsize,
}

impl Barrier {
    pub(crate) fn new(members: usize) -> Self {
        // SAFETY: zeros are the number zero.
        Self { members, arrivals: unsafe { shared_zeros() } }
    }

    pub(crate) fn wait(&self) {
        let everyone = (self.arrivals.fetch_add(1, SeqCst) + 1).next_multiple_of(self.members);
        poll(|| (self.arrivals.load(SeqCst) >= everyone).then_some(()));
    }
}

/// Memory that forked children share, and that lasts as long as the process.
///
/// # Safety
/// Zeros must be a valid `T`.
unsafe fn shared_zeros<T>() -> &'static T {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks an unused, page-aligned range and zeroes it. It is never unmapped.
    unsafe { &*mmap_anonymous(ptr::null_mut(), size_of::<T>(), access, MapFlags::SHARED).unwrap().cast() }
}
