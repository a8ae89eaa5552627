//! A rank's GPU memory, and when to free it.
//!
//! Freeing waits for every kernel on the GPU, and meanwhile the driver may keep other threads from launching. While
//! another communicator lives, its kernel may be waiting for just such a launch, or holding its stream until an
//! abort that has yet to come. So memory is retired, and freed once the process's last GPU rank has ended, or once
//! too much has gathered; and always on a thread of its own, for which nobody waits long.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, mpsc};
use std::time::Duration;

use rccl_bootstrap::fork_generation;
use rccl_device::host;
use rccl_env::subsystem;

use crate::explain::from_device;

/// The ended ranks whose memory may be kept while others live.
const MOST_RETIRED: usize = 16;
/// How long the last rank's end waits for the freeing, so that a program that exits next is not inside the driver.
const PATIENCE: Duration = Duration::from_millis(500);

/// Frees what one rank held.
type Freeing = Box<dyn FnOnce() + Send>;

struct Process {
    living: usize,
    retired: Vec<Freeing>,
}

static PROCESS: Mutex<Process> = Mutex::new(Process { living: 0, retired: Vec::new() });

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that owns GPU memory, and is dropped as the module says.
pub(super) struct Holdings<T: Send + 'static> {
    value: Arc<Mutex<Option<T>>>,
    retired: Once,
    generation: u64,
}

impl<T: Send + 'static> Holdings<T> {
    pub(super) fn new(value: T) -> Self {
        lock(&PROCESS).living += 1;
        Self { value: Arc::new(Mutex::new(Some(value))), retired: Once::new(), generation: fork_generation() }
    }

    /// The value; `None` once it has been freed.
    pub(super) fn lock(&self) -> MutexGuard<'_, Option<T>> {
        lock(&self.value)
    }

    /// As [`Holdings::lock`], unless another thread has the value.
    pub(super) fn try_lock(&self) -> Option<MutexGuard<'_, Option<T>>> {
        self.value.try_lock().ok()
    }

    /// Gives the value up. It does not wait for the lock, whose holder may be blocked in the driver.
    pub(super) fn retire(&self) {
        self.retired.call_once(|| {
            let value = self.value.clone();
            if self.generation != fork_generation() {
                // The memory is the parent's, and the driver does not survive a fork.
                return mem::forget(value);
            }
            retire(Box::new(move || {
                let taken = lock(&value).take();
                drop(taken);
            }));
        });
    }
}

impl<T: Send + 'static> Drop for Holdings<T> {
    fn drop(&mut self) {
        self.retire();
    }
}

fn retire(freeing: Freeing) {
    let mut process = lock(&PROCESS);
    process.living -= 1;
    process.retired.push(freeing);
    let last = process.living == 0;
    if !last && process.retired.len() <= MOST_RETIRED {
        return;
    }
    let thread = match host::Stream::new(from_device) {
        Ok(thread) => thread,
        Err(error) => {
            return tracing::warn!(target: subsystem::DESTROY, "GPU memory is kept for now: {error}");
        }
    };
    let (retired, (freed, wait)) = (mem::take(&mut process.retired), mpsc::channel::<()>());
    drop(process);
    // This fails only in a forked child of the stream's creator.
    let _ = thread.callback(move |_| {
        // One at a time, so that waiting for the last is waiting for all.
        static FREEING: Mutex<()> = Mutex::new(());
        let _turn = lock(&FREEING);
        retired.into_iter().for_each(|freeing| freeing());
        drop(freed);
    });
    if last && wait.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
        tracing::info!(target: subsystem::DESTROY, "GPU memory will be freed once the GPU's queued work has ended");
    }
}
