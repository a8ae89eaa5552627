//! Host streams, and which thread runs each part of a group.
//!
//! The ranks of a group that share a stream, directly or through others, form one *job*, which one thread runs:
//! the last of its streams' threads to get there, while the rest wait. The null stream's thread is the caller.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::Engine;
use super::runner::run_together;
use crate::explain::from_device;
use crate::group::Batch;
use crate::{Call, Communicator, Error, Result, Stream, communicator};

/// An ordered queue of calls on host memory, with a thread of its own. Clones are the same stream; when the last is
/// dropped, queued work still runs.
#[derive(Clone)]
pub struct HostStream(Arc<rccl_device::host::Stream<Error>>);

impl PartialEq for HostStream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl HostStream {
    /// Starts a stream.
    pub fn new() -> Result<Self> {
        rccl_device::host::Stream::new(from_device).map(|stream| Self(Arc::new(stream)))
    }

    /// Waits for the work queued so far, and returns the first error since the last call.
    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    /// Whether all queued work has ended; once it has, any error that [`HostStream::synchronize`] would return.
    pub fn query(&self) -> Result<bool> {
        self.0.query()
    }

    /// Runs `callback` on the stream's thread after the work queued so far, with that work's first error.
    pub fn callback(&self, callback: impl FnOnce(Option<&Error>) + Send + 'static) -> Result<()> {
        self.0.callback(callback)
    }
}

fn engine(communicator: &Communicator) -> &Engine {
    let communicator::Engine::Host(engine) = &communicator.0.engine else {
        unreachable!("a group sorts its batches by back end")
    };
    engine
}

struct Job {
    /// Each rank with its calls and its ticket.
    parts: Vec<(Communicator, Vec<Call>, u64)>,
    /// The threads that have yet to reach the job.
    absent: AtomicUsize,
    outcome: OnceLock<Result<()>>,
}

impl Job {
    /// Runs the job if this thread is the last to reach it, and otherwise waits for it.
    ///
    /// After an `earlier` error on the thread's stream, the calls' inputs may be what a failed call left behind.
    /// Their ranks fail instead of sending that to peers.
    unsafe fn attend(&self, earlier: Option<&Error>) -> Result<()> {
        if let Some(earlier) = earlier {
            for (communicator, ..) in &self.parts {
                let rank = communicator.rank();
                let cause = format!(
                    "rank {rank} did not run a call, because one before it on its stream failed: {}",
                    earlier.cause()
                );
                let error = Error::new(earlier.kind(), earlier.code(), earlier.stage(), cause);
                communicator.0.health.raise(error.blaming([rank]));
            }
        }
        if self.absent.fetch_sub(1, Ordering::AcqRel) > 1 {
            return self.outcome.wait().clone();
        }
        for (communicator, _, ticket) in &self.parts {
            engine(communicator).await_turn(*ticket);
            if let Ok(mut rank) = engine(communicator).enter() {
                rank.runner().lane.count_stream_threads();
            }
        }
        // A panic must not leave the other threads, or later tickets, waiting.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            // SAFETY: the caller vouches for the calls.
            unsafe {
                run(self.parts.iter().map(|(communicator, calls, _)| (engine(communicator), &calls[..])))
            }
        }));
        let outcome = outcome.unwrap_or_else(|_| Err(Error::internal("a call on a host stream panicked")));
        self.parts.iter().for_each(|(communicator, ..)| engine(communicator).end_turn());
        self.outcome.get_or_init(|| outcome).clone()
    }
}

/// Runs the calls of one or more ranks on this thread.
#[inline(always)]
unsafe fn run<'a>(mut parts: impl ExactSizeIterator<Item = (&'a Engine, &'a [Call])>) -> Result<()> {
    if parts.len() == 1
        && let Some((engine, calls)) = parts.next()
    {
        let mut rank = engine.enter()?;
        let runner = rank.runner();
        // SAFETY: the caller vouches for the calls. One alone is not with its own rank: it would lack its other half.
        return unsafe {
            if let Some(call) = if let [call] = calls { Some(call) } else { runner.send_ahead(calls) } {
                return runner.run(call);
            }
            runner.load(calls);
            run_together(&mut [Some(rank)])
        };
    }
    let mut refusal = Ok(());
    let load = |(engine, calls): (&'a Engine, &[Call])| {
        let mut rank = engine.enter().map_err(|error| refusal = Err(error)).ok()?;
        rank.runner().load(calls);
        Some(rank)
    };
    // Every thread enters ranks in the same order.
    let mut parts: Vec<_> = parts.collect();
    parts.sort_unstable_by_key(|&(engine, _)| std::ptr::from_ref(engine));
    // SAFETY: the caller vouches for the calls.
    let outcome = unsafe { run_together(&mut parts.into_iter().map(load).collect::<Vec<_>>()) };
    refusal.and(outcome)
}

/// Runs or queues the batches of host ranks. It may take their calls.
///
/// # Safety
/// As [`Communicator::submit`], for every call.
pub(crate) unsafe fn submit(batches: &mut [Batch]) -> Result<()> {
    if batches.iter().all(|batch| batch.streams == [Stream::Null] && engine(&batch.communicator).is_idle()) {
        // SAFETY: as this function's own.
        return unsafe { run(batches.iter().map(|batch| (engine(&batch.communicator), &batch.calls[..]))) };
    }
    // Tickets and streams get their work in one order, even from several threads, so neither waits on the other.
    static ORDER: Mutex<()> = Mutex::new(());
    let order = ORDER.lock().unwrap_or_else(PoisonError::into_inner);
    let mut own = None;
    for (members, streams) in connected(batches) {
        // A stream refuses work only in a forked child, and then before anything has been promised.
        streams.iter().try_for_each(|stream| {
            if let Stream::Host(stream) = stream { stream.0.check() } else { Ok(()) }
        })?;
        let parts = members.into_iter().map(|index| {
            let Batch { communicator, calls, .. } = &mut batches[index];
            (communicator.clone(), std::mem::take(calls), engine(communicator).draw_ticket())
        });
        let job =
            Arc::new(Job { parts: parts.collect(), absent: streams.len().into(), outcome: OnceLock::new() });
        for stream in streams {
            let job = job.clone();
            match stream {
                // SAFETY: the caller vouches for the calls until they have run.
                Stream::Host(stream) => stream.0.enqueue(move |earlier| unsafe { job.attend(earlier) })?,
                Stream::Null | Stream::Gpu(_) => own = Some(job),
            }
        }
    }
    drop(order);
    // SAFETY: as this function's own.
    own.map_or(Ok(()), |job| unsafe { job.attend(None) })
}

/// The batches that are joined by shared streams, with those streams.
fn connected(batches: &[Batch]) -> Vec<(Vec<usize>, Vec<Stream>)> {
    let mut jobs: Vec<(Vec<usize>, Vec<Stream>)> = Vec::new();
    for (index, batch) in batches.iter().enumerate() {
        let (mut members, mut streams) = (vec![index], batch.streams.clone());
        for (others, theirs) in
            jobs.extract_if(.., |(_, theirs)| theirs.iter().any(|s| batch.streams.contains(s)))
        {
            members.extend(others);
            streams.extend(theirs.into_iter().filter(|stream| !batch.streams.contains(stream)));
        }
        jobs.push((members, streams));
    }
    jobs
}
