//! An ordered queue of work with a thread of its own: what a GPU stream is, for host memory.
//!
//! Work runs in the order of submission, also after an error, of which it is told. The
//! queue's lock is never held while work or a callback runs.

use std::any::Any;
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use rustix::process::{Pid, getpid};
use rustix::thread::gettid;

use crate::DeviceError;

/// How long either side polls before it sleeps: a few times the cost of being woken.
const SPIN: Duration = Duration::from_micros(50);

/// Work, given the stream's first unreported error.
type Job<E> = Box<dyn FnOnce(Option<&E>) -> Result<(), E> + Send>;

/// Runs work in order on its own thread. Dropping it returns at once; queued work still runs.
pub struct Stream<E> {
    shared: Arc<Shared<E>>,
    /// A forked child has the queue but not the thread, and perhaps a lock that nobody will release.
    owner: Pid,
}

struct Shared<E> {
    queue: Mutex<Queue<E>>,
    submitted: Counter,
    finished: Counter,
    convert: fn(DeviceError) -> E,
}

struct Queue<E> {
    /// `None` tells the worker to end.
    jobs: VecDeque<Option<Job<E>>>,
    error: Option<E>,
    worker: Option<Pid>,
    /// Threads asleep on either counter. While there are none, a change needs no system call.
    sleepers: usize,
}

/// A count that changes only under the queue's lock, and may be polled without it.
#[derive(Default)]
struct Counter {
    value: AtomicU64,
    changed: Condvar,
}

impl Counter {
    /// Relaxed: whoever acts on the value takes the lock next.
    fn get(&self) -> u64 {
        self.value.load(Ordering::Relaxed)
    }

    fn advance<E>(&self, queue: MutexGuard<'_, Queue<E>>) {
        self.value.fetch_add(1, Ordering::Relaxed);
        let someone_sleeps = queue.sleepers > 0;
        drop(queue);
        if someone_sleeps {
            self.changed.notify_all();
        }
    }
}

impl<E: Clone + Send + 'static> Stream<E> {
    /// Starts the stream's thread. `convert` turns the stream's own failures into the caller's error type.
    pub fn new(convert: fn(DeviceError) -> E) -> Result<Self, E> {
        let shared = Arc::new(Shared {
            queue: Mutex::new(Queue { jobs: VecDeque::new(), error: None, worker: None, sleepers: 0 }),
            submitted: Counter::default(),
            finished: Counter::default(),
            convert,
        });
        let worker = Arc::clone(&shared);
        spawn_without_signals(move || worker.work())
            .map_err(|error| convert(DeviceError::system("start a host stream's thread", error)))?;
        Ok(Self { shared, owner: getpid() })
    }

    /// Queues `work`, which is given the first error since the last [`Self::synchronize`]. It fails only in a
    /// forked child.
    pub fn enqueue(&self, work: impl FnOnce(Option<&E>) -> Result<(), E> + Send + 'static) -> Result<(), E> {
        self.shared()?.submit(Some(Box::new(work)));
        Ok(())
    }

    /// [`Self::enqueue`] for work that cannot fail.
    pub fn callback(&self, callback: impl FnOnce(Option<&E>) + Send + 'static) -> Result<(), E> {
        self.enqueue(|error| {
            callback(error);
            Ok(())
        })
    }

    /// Waits for the work queued so far, then reports and forgets the first error since the last call.
    pub fn synchronize(&self) -> Result<(), E> {
        let shared = self.shared()?;
        let target = shared.submitted.get();
        if shared.finished.get() < target && shared.lock().worker == Some(gettid()) {
            return Err(shared.misuse("a host stream cannot be synchronized from its own callback"));
        }
        shared.wait(&shared.finished, target).error.take().map_or(Ok(()), Err)
    }

    /// Whether all work has finished. Once it has, an error that [`Self::synchronize`] would report is given
    /// instead, and kept.
    pub fn query(&self) -> Result<bool, E> {
        let shared = self.shared()?;
        let queue = shared.lock();
        if shared.finished.get() < shared.submitted.get() {
            return Ok(false);
        }
        queue.error.clone().map_or(Ok(true), Err)
    }

    /// Fails where [`Self::enqueue`] would.
    pub fn check(&self) -> Result<(), E> {
        self.shared().map(drop)
    }

    fn shared(&self) -> Result<&Shared<E>, E> {
        if self.owner != getpid() {
            return Err(self.shared.misuse("a host stream cannot be used in a forked child of its creator"));
        }
        Ok(&self.shared)
    }
}

impl<E> Drop for Stream<E> {
    fn drop(&mut self) {
        if self.owner == getpid() {
            self.shared.submit(None);
        }
    }
}

impl<E> Shared<E> {
    fn lock(&self) -> MutexGuard<'_, Queue<E>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn misuse(&self, cause: &str) -> E {
        (self.convert)(DeviceError::Misuse(cause.into()))
    }

    fn submit(&self, job: Option<Job<E>>) {
        let mut queue = self.lock();
        queue.jobs.push_back(job);
        self.submitted.advance(queue);
    }

    /// Returns the locked queue once `counter` has reached `target`.
    fn wait(&self, counter: &Counter, target: u64) -> MutexGuard<'_, Queue<E>> {
        let start = Instant::now();
        while counter.get() < target && start.elapsed() < SPIN {
            // The other side may need this very core.
            thread::yield_now();
        }
        let mut queue = self.lock();
        while counter.get() < target {
            queue.sleepers += 1;
            queue = counter.changed.wait(queue).unwrap_or_else(PoisonError::into_inner);
            queue.sleepers -= 1;
        }
        queue
    }

    fn work(&self)
    where
        E: Clone,
    {
        self.lock().worker = Some(gettid());
        loop {
            let mut queue = self.wait(&self.submitted, self.finished.get() + 1);
            let Some(Some(job)) = queue.jobs.pop_front() else { return };
            let earlier = queue.error.clone();
            drop(queue);
            let outcome = catch_unwind(AssertUnwindSafe(|| job(earlier.as_ref())))
                .unwrap_or_else(|panic| Err((self.convert)(DeviceError::Panicked(panic_text(&*panic)))));
            let mut queue = self.lock();
            if let Err(error) = outcome {
                queue.error.get_or_insert(error);
            }
            self.finished.advance(queue);
        }
    }
}

fn panic_text(panic: &(dyn Any + Send)) -> String {
    let literal = panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
    literal.or_else(|| panic.downcast_ref::<String>().cloned()).unwrap_or_else(|| "no message".into())
}

/// Starts a detached thread that takes none of the program's signals. A thread inherits its creator's mask,
/// so blocking here leaves no moment in which it could. Faults stay deliverable: they are the thread's own,
/// and a blocked one would bypass the program's crash handler.
fn spawn_without_signals(body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mut blocked = MaybeUninit::<libc::sigset_t>::zeroed();
    let mut before = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: both sets are live locals, and only this thread's mask changes.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let spawned = thread::Builder::new().name("rccl-stream".into()).spawn(body);
    // SAFETY: `before` was filled by the call above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    spawned.map(drop)
}
