//! One rank's handle on a job: what it can be asked, and how it ends.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use rccl_bootstrap::{Departure, fork_generation};
use rccl_device::Backend;
use rccl_env::subsystem;

use crate::health::Health;
use crate::validate::validate;
use crate::{Call, Error, Group, HostStream, Result, gpu, host};

/// What orders a call among a program's other work.
#[derive(Clone, Default, PartialEq)]
pub enum Stream {
    /// On the host, the call returns once it is complete. On a GPU, the default stream.
    #[default]
    Null,
    /// The call is queued, and runs on the stream's thread.
    Host(HostStream),
    /// A `hipStream_t` or `cudaStream_t`.
    Gpu(*mut c_void),
}

/// What runs a communicator's calls.
pub(crate) enum Engine {
    Host(host::Engine),
    Gpu(gpu::Engine),
}

/// One rank of a job. Clones are the same rank, and dropping the last one is [`Communicator::destroy`].
///
/// Calls run in the order in which they are made, whatever their threads and streams. Once one has failed
/// because of a peer, every later one returns the same error.
#[derive(Clone)]
pub struct Communicator(pub(crate) Arc<Rank>);

pub(crate) struct Rank {
    pub(crate) rank: u32,
    pub(crate) ranks: u32,
    pub(crate) backend: Backend,
    pub(crate) device: u32,
    pub(crate) health: Arc<Health>,
    pub(crate) engine: Engine,
    pub(crate) destroy_timeout: Option<Duration>,
    pub(crate) generation: u64,
    pub(crate) finalized: AtomicBool,
    pub(crate) closed: Once,
    /// Whether the program has been given the error that failed this rank.
    pub(crate) informed: AtomicBool,
}

impl Communicator {
    /// This rank, counted from 0.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.0.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> u32 {
        self.0.ranks
    }

    /// Where the buffers live.
    #[inline]
    pub fn backend(&self) -> Backend {
        self.0.backend
    }

    /// The GPU's ordinal; 0 on the host, unless the configuration named another.
    pub fn device(&self) -> u32 {
        self.0.device
    }

    /// The error that has failed this communicator, if one has.
    pub fn health(&self) -> Result<()> {
        self.0.check_process()?;
        self.0.inform(self.0.health.poll())
    }

    /// Runs a call, or queues it on `stream`.
    ///
    /// # Safety
    /// The call's buffers are memory of this communicator's back end, and are left alone until the call has run.
    /// A GPU stream is one of this communicator's device.
    #[inline(always)]
    pub unsafe fn submit(&self, call: &Call, stream: &Stream) -> Result<()> {
        self.admit(call, stream)?;
        // SAFETY: as this function's own. A call with the rank itself needs the checks that a group makes.
        unsafe {
            match (&self.0.engine, stream) {
                _ if call.is_with_self(self.0.rank) => self.submit_as_group(call, stream),
                (Engine::Host(engine), Stream::Null) if engine.is_idle() => engine.run(call),
                (Engine::Host(_), _) => self.submit_as_group(call, stream),
                (Engine::Gpu(engine), _) => self.0.inform(gpu::submit_one(engine, call, stream)),
            }
        }
    }

    #[inline(never)]
    unsafe fn submit_as_group(&self, call: &Call, stream: &Stream) -> Result<()> {
        let mut group = Group::default();
        group.push(self, call, stream);
        // SAFETY: the caller vouches for the call.
        unsafe { group.submit() }
    }

    /// Checks all that can be known about a call before it runs.
    #[inline(always)]
    pub(crate) fn admit(&self, call: &Call, stream: &Stream) -> Result<()> {
        let this = &*self.0;
        validate(call, this.rank, this.ranks)?;
        this.check_process()?;
        match (stream, this.backend) {
            (Stream::Null, _)
            | (Stream::Host(_), Backend::Host)
            | (Stream::Gpu(_), Backend::Hip | Backend::Cuda) => {}
            _ => {
                return Err(Error::invalid_argument(
                    "the stream is of another back end than the communicator",
                ));
            }
        }
        this.inform(this.health.check())?;
        if this.finalized.load(Ordering::Relaxed) {
            return Err(Error::invalid_usage("the communicator has been finalized"));
        }
        Ok(())
    }

    /// Refuses further calls, and waits for those already made.
    pub fn finalize(&self) -> Result<()> {
        self.0.check_process()?;
        self.0.finalized.store(true, Ordering::Relaxed);
        self.0.drain(None);
        self.0.inform(self.0.health.poll())
    }

    /// Waits for the calls already made, then frees everything. It waits for no peer's `destroy`. Work that has not
    /// ended within `RCCL_DESTROY_TIMEOUT` is aborted, which is an error. So is GPU work that a failure has
    /// stopped, unless that failure has been returned before.
    pub fn destroy(&self) -> Result<()> {
        self.0.destroy()
    }

    /// Ends the calls in progress, from any thread, and frees everything. Peers that need this rank then fail.
    pub fn abort(&self) -> Result<()> {
        self.0.check_process()?;
        self.0.close(Departure::Aborted);
        Ok(())
    }
}

impl Rank {
    #[inline(always)]
    fn check_process(&self) -> Result<()> {
        if self.generation != fork_generation() {
            return Err(Error::invalid_usage(
                "a communicator cannot be used in a forked child of its creator",
            ));
        }
        Ok(())
    }

    /// Passes on an `outcome` that is about to be returned to the program.
    #[inline(always)]
    pub(crate) fn inform(&self, outcome: Result<()>) -> Result<()> {
        if outcome.is_err() && self.health.check().is_err() {
            self.informed.store(true, Ordering::Relaxed);
        }
        outcome
    }

    /// Waits until no call is unfinished or the communicator has failed. False if `deadline` came first.
    fn drain(&self, deadline: Option<Instant>) -> bool {
        let mut nap = Duration::from_micros(20);
        loop {
            let finished = match &self.engine {
                Engine::Host(engine) => engine.is_finished(),
                Engine::Gpu(engine) => engine.is_finished(),
            };
            if finished || self.health.poll().is_err() {
                return true;
            }
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return false;
            }
            std::thread::sleep(nap);
            nap = (2 * nap).min(Duration::from_millis(2));
        }
    }

    fn destroy(&self) -> Result<()> {
        self.check_process()?;
        self.finalized.store(true, Ordering::Relaxed);
        if self.drain(self.destroy_timeout.and_then(|timeout| Instant::now().checked_add(timeout))) {
            // Closing releases a stream that a fault holds, so a program that has not heard of it must hear now.
            let held = matches!(&self.engine, Engine::Gpu(engine) if !engine.is_finished());
            let unheard = held && !self.informed.load(Ordering::Relaxed);
            let outcome = if unheard { self.health.check() } else { Ok(()) };
            self.close(Departure::Destroyed);
            return outcome;
        }
        let error = Error::timeout(format!(
            "rank {} was destroyed with calls that had not ended after {:?} (RCCL_DESTROY_TIMEOUT), and aborted them",
            self.rank,
            self.destroy_timeout.unwrap_or_default()
        ));
        tracing::error!(target: subsystem::DESTROY, "{error}");
        self.health.stop(error.clone());
        self.close(Departure::Aborted);
        Err(error)
    }

    fn close(&self, how: Departure) {
        // A second caller waits, since it too may free the buffers as soon as it returns.
        self.closed.call_once_force(|_| self.close_once(how));
    }

    fn close_once(&self, how: Departure) {
        // A fault that only this rank has seen must reach its peers before they hear that it left.
        let _ = self.health.poll();
        let ended = if how == Departure::Aborted { "aborted" } else { "destroyed" };
        self.health.stop(Error::invalid_usage(format!("the communicator of rank {} was {ended}", self.rank)));
        self.health.release();
        self.health.membership().leave(how);
        match &self.engine {
            Engine::Host(engine) => engine.close(),
            Engine::Gpu(engine) => engine.close(),
        }
        tracing::info!(target: subsystem::DESTROY, "rank {} of {} {ended}", self.rank, self.ranks);
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        // A failure has been printed, and there is nobody to return it to.
        let _ = self.destroy();
    }
}
