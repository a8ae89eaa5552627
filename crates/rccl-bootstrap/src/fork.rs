//! Surviving `fork`.
//!
//! The service's lock is held across a fork, so the child sees a consistent state. It closes its
//! copies of the sockets, which would hide the parent's death, and starts afresh if it needs to.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rccl_diag::{Error, Result};

use crate::service::{self, Guard};

static GENERATION: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// With no destructor, this is there even for a fork from an `atexit` handler.
    static HELD: Cell<Option<ManuallyDrop<Guard>>> = const { Cell::new(None) };
}

/// A number that differs in any child forked after this process first made an id or joined.
#[inline]
pub fn fork_generation() -> u64 {
    // Relaxed: it changes only while the child has a single thread.
    GENERATION.load(Ordering::Relaxed)
}

/// Installs the handlers, once.
pub(crate) fn watch() -> Result<()> {
    static STATUS: OnceLock<i32> = OnceLock::new();
    // SAFETY: the handlers do not unwind, and the C library forgets them if this object is unloaded.
    let install = || unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    match STATUS.get_or_init(install) {
        0 => Ok(()),
        status => Err(Error::resource(format!("cannot register fork handlers (error {status})"))),
    }
}

extern "C" fn before() {
    HELD.set(Some(ManuallyDrop::new(service::lock())));
}

extern "C" fn in_parent() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
    if let Some(service) = HELD.take().and_then(|guard| ManuallyDrop::into_inner(guard).take()) {
        service.disown();
    }
}
