//! The objects behind C's handles. A handle is a number that is never used twice, so a stale one is an error, not a
//! dangling pointer.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rccl_core::{Allocation, Communicator, Error, HostStream, Result};

use crate::arguments::Handle;
use crate::operators::Operators;

pub(crate) struct Entry {
    pub(crate) communicator: Communicator,
    pub(crate) operators: Operators,
    /// Set when the handle is given up, for the threads that have cached it.
    pub(crate) retired: AtomicBool,
}

pub(crate) static COMMUNICATORS: Table<Arc<Entry>> =
    Table::new("the communicator", "was destroyed, or was never initialized");
pub(crate) static STREAMS: Table<HostStream> = Table::new(
    "the stream",
    "is no live host stream; host memory needs a null stream or one from rcclHostStreamCreate",
);
/// By address.
pub(crate) static ALLOCATIONS: Table<Allocation> =
    Table::new("the pointer", "is not a live result of ncclMemAlloc");

/// The top bits of every handle, which no address has.
const TAG: usize = 0x7cc1;

pub(crate) fn is_ours(handle: Handle) -> bool {
    handle as usize >> 48 == TAG
}

/// A handle that has not been used yet.
pub(crate) fn fresh() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(TAG << 48);
    NEXT.fetch_add(16, Ordering::Relaxed) as Handle
}

pub(crate) fn register(handle: Handle, communicator: Communicator) {
    let entry = Entry { communicator, operators: Operators::default(), retired: AtomicBool::new(false) };
    COMMUNICATORS.insert(handle, Arc::new(entry));
}

pub(crate) struct Table<T> {
    name: &'static str,
    complaint: &'static str,
    objects: Mutex<BTreeMap<usize, T>>,
}

impl<T> Table<T> {
    const fn new(name: &'static str, complaint: &'static str) -> Self {
        Self { name, complaint, objects: Mutex::new(BTreeMap::new()) }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<usize, T>> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn refuse(&self, handle: Handle) -> Error {
        let Self { name, complaint, .. } = self;
        Error::invalid_argument(if handle.is_null() {
            format!("{name} is null")
        } else {
            format!("{name} {handle:p} {complaint}")
        })
    }

    pub(crate) fn insert(&self, handle: Handle, object: T) {
        self.lock().insert(handle as usize, object);
    }

    pub(crate) fn remove(&self, handle: Handle) -> Result<T> {
        self.lock().remove(&(handle as usize)).ok_or_else(|| self.refuse(handle))
    }
}

impl<T: Clone> Table<T> {
    pub(crate) fn find(&self, handle: Handle) -> Option<T> {
        self.lock().get(&(handle as usize)).cloned()
    }

    pub(crate) fn get(&self, handle: Handle) -> Result<T> {
        self.find(handle).ok_or_else(|| self.refuse(handle))
    }
}
