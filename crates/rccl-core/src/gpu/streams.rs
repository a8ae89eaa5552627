//! Which stream each rank of a group launches on, and how its other streams are tied to that one.
//!
//! A rank launches on the first stream that its calls named. But launches that wait for each other must not queue
//! behind each other, so ranks whose streams are not independent each use a stream of their own. Every such tie
//! is made before the group's first launch or after its last.

use std::{ptr, slice};

use rccl_device::gpu::RawStream;

use super::Engine;
use super::order::Home;
use crate::group::Batch;
use crate::{Call, Error, Result, Stream, communicator};

/// One rank's part of a group, whose streams the caller keeps alive.
#[derive(Clone, Copy)]
struct Part<'a> {
    engine: &'a Engine,
    calls: &'a [Call],
    streams: &'a [Stream],
}

impl<'a> Part<'a> {
    fn of(batch: &'a Batch) -> Self {
        let communicator::Engine::Gpu(engine) = &batch.communicator.0.engine else {
            unreachable!("a group sorts its batches by back end")
        };
        Self { engine, calls: &batch.calls, streams: &batch.streams }
    }

    fn streams(self) -> impl Iterator<Item = RawStream> {
        self.streams.iter().map(|stream| {
            let raw = if let Stream::Gpu(raw) = stream { *raw } else { ptr::null_mut() };
            // SAFETY: see the type.
            unsafe { RawStream::new(raw) }
        })
    }

    /// Whether work on one part's streams may have to wait for work on the other's.
    fn is_entangled_with(self, other: Part<'_>) -> bool {
        let entangled = |ours: RawStream| other.streams().any(|theirs| ours.may_wait_for(theirs));
        !ptr::eq(self.engine, other.engine)
            && ptr::eq(self.engine.gpu, other.engine.gpu)
            && self.streams().any(entangled)
    }

    /// Chooses the home, and makes it wait for the part's other streams.
    fn gather(self, aside: bool) -> Result<Home> {
        let home = self.engine.with(|launcher, current| {
            let first = self.streams().next().expect("every call has a stream");
            let capture = first.capture(current)?;
            for stream in self.streams().skip(1) {
                if stream.capture(current)? != capture {
                    return Ok(None);
                }
            }
            let home = if aside { launcher.side_stream()? } else { first };
            self.streams()
                .filter(|&stream| stream != home)
                .try_for_each(|stream| launcher.order(current, stream, home))?;
            Ok(Some((home, capture)))
        })?;
        home.ok_or_else(|| {
            let cause = "a communicator's streams in a group must all be in the same capture, or all in none";
            self.engine.health.raise(Error::invalid_usage(cause))
        })
    }

    /// # Safety
    /// As [`submit`].
    unsafe fn launch(self, home: Home) -> Result<Home> {
        self.engine.health.check()?;
        // SAFETY: as this function's own.
        self.engine.with(|launcher, current| unsafe {
            launcher.launch(current, home, &self.engine.plan, self.calls)
        })?;
        Ok(home)
    }

    /// Queues a part that has its group to itself.
    ///
    /// # Safety
    /// As [`submit`].
    unsafe fn submit_alone(self) -> Result<()> {
        // SAFETY: as this function's own.
        self.scatter(unsafe { self.launch(self.gather(false)?) }?)
    }

    /// Makes the part's other streams wait for its launch, even if the rank has failed since: they must not go on to
    /// read a partial result.
    fn scatter(self, (home, _): Home) -> Result<()> {
        let mut others = self.streams().filter(|&stream| stream != home).peekable();
        if others.peek().is_none() {
            return Ok(());
        }
        self.engine
            .with(|launcher, current| others.try_for_each(|stream| launcher.order(current, home, stream)))
    }
}

/// Queues the batches of GPU ranks. Returns the first error; a rank that fails does not stop the others.
///
/// # Safety
/// As [`Communicator::submit`](crate::Communicator::submit), for every call.
pub(crate) unsafe fn submit(batches: &[Batch]) -> Result<()> {
    if let [only] = batches {
        // SAFETY: as this function's own.
        return unsafe { Part::of(only).submit_alone() };
    }
    let parts = batches.iter().map(Part::of);
    let aside = |part: Part<'_>| parts.clone().any(|other| part.is_entangled_with(other));
    let mut homes: Vec<_> = parts.clone().map(|part| part.gather(aside(part))).collect();
    for (part, home) in parts.clone().zip(&mut homes) {
        // SAFETY: as this function's own.
        *home = home.clone().and_then(|home| unsafe { part.launch(home) });
    }
    let mut outcome = Ok(());
    for (part, home) in parts.zip(homes) {
        outcome = outcome.and(home.and_then(|home| part.scatter(home)));
    }
    outcome
}

/// Queues one call.
///
/// # Safety
/// As [`submit`].
#[inline(never)]
pub(crate) unsafe fn submit_one(engine: &Engine, call: &Call, stream: &Stream) -> Result<()> {
    // SAFETY: as this function's own.
    unsafe { Part { engine, calls: slice::from_ref(call), streams: slice::from_ref(stream) }.submit_alone() }
}
