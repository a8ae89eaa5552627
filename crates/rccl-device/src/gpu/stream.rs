//! Streams, events and graphs.
//!
//! A driver keeps each of them alive until its queued work has run, so dropping one does not cancel anything.

use std::ffi::c_void;
use std::ptr;

use super::abi::{self, Handle};
use super::{Current, Gpu};
use crate::{DeviceError, Graph, Result, Stream};

/// A stream that someone else owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawStream(pub(super) Handle);

impl RawStream {
    /// Wraps a `hipStream_t` or `cudaStream_t`.
    ///
    /// # Safety
    /// It is one of the default streams, or stays alive while it is passed to this crate.
    pub unsafe fn new(stream: *mut c_void) -> Self {
        Self(Handle(stream))
    }

    /// Whether work on one of two streams of a GPU may wait for earlier work on the other without being told to:
    /// they are the same, or one is the legacy default stream, with which most others take turns.
    pub fn may_wait_for(self, other: Self) -> bool {
        let is_legacy = |stream: Self| [0, abi::LEGACY_STREAM].contains(&stream.0.0.addr());
        self == other || is_legacy(self) || is_legacy(other)
    }

    /// A number that tells live streams apart, also each thread's own default stream, which all have one handle.
    pub fn identity(self) -> usize {
        match self.0.0.addr() {
            // SAFETY: the call cannot fail.
            abi::PER_THREAD_STREAM => unsafe { libc::pthread_self() as usize },
            address => address,
        }
    }

    /// The capture that is recording the stream, if any, by a number that the process never reuses.
    pub fn capture(self, current: &Current) -> Result<Option<u64>> {
        let (mut status, mut id) = (abi::NOT_CAPTURING, 0);
        let (graph, nodes, count) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream is alive, and the outputs are locals or optional.
        unsafe { current.driver.capture_info(self.0, &mut status, &mut id, graph, nodes, count) }?;
        match status {
            abi::NOT_CAPTURING => Ok(None),
            abi::CAPTURING => Ok(Some(id)),
            _ => Err(DeviceError::Misuse("an earlier error invalidated the stream's capture".into())),
        }
    }
}

/// A point in a stream's work.
pub struct Event {
    gpu: &'static Gpu,
    pub(super) handle: Handle,
}

impl Event {
    /// An event that counts as reached until it is first recorded.
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a local.
        gpu.beside_captures(|_| unsafe { gpu.driver.event_create(&mut handle, abi::EVENT_WITHOUT_TIMING) })?;
        Ok(Self { gpu, handle })
    }

    /// Moves the event to the present end of `stream`.
    pub fn record(&self, current: &Current, stream: RawStream) -> Result<()> {
        // SAFETY: the event and the stream are alive.
        unsafe { current.driver.event_record(self.handle, stream.0) }
    }

    /// Makes later work on `stream` wait for the event as last recorded. Both must be in the same capture, or
    /// neither in any.
    pub fn precede(&self, current: &Current, stream: RawStream) -> Result<()> {
        // SAFETY: the event and the stream are alive.
        unsafe { current.driver.stream_wait_event(stream.0, self.handle, 0) }
    }

    /// Whether the GPU has passed an event recorded outside a capture, or by a replay. After any kernel of the process has
    /// crashed on this GPU, it gives that error.
    ///
    /// Never poll a recorded event in the background: if the stream on which it was recorded has since begun a capture,
    /// HIP invalidates that capture.
    pub fn is_reached(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        match self.gpu.beside_captures(|_| unsafe { self.gpu.driver.event_query(self.handle) }) {
            Ok(()) => Ok(true),
            Err(DeviceError::Driver { code: abi::NOT_READY, .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is this value's own.
        self.gpu.release(|| unsafe { self.gpu.driver.event_destroy(self.handle) });
    }
}

/// A stream of our own, which neither waits for the default stream nor makes it wait.
pub(super) struct OwnedStream {
    gpu: &'static Gpu,
    handle: Handle,
}

impl OwnedStream {
    pub(super) fn new(gpu: &'static Gpu) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a local.
        gpu.beside_captures(|_| unsafe { gpu.driver.stream_create(&mut handle, abi::STREAM_NON_BLOCKING) })?;
        Ok(Self { gpu, handle })
    }
}

impl Gpu {
    /// The error that a crashed kernel has left, which the driver gives for any call, even on an event that was
    /// never recorded. Other errors, such as that of a driver that is shutting down, are no crash.
    pub fn crash(&'static self) -> Option<DeviceError> {
        let symptom = Event::new(self).and_then(|event| event.is_reached()).err()?;
        let DeviceError::Driver { code, .. } = symptom else { return None };
        let in_hardware = [abi::MEMORY_FAULT, abi::LINK_FAULT, abi::CONTAINED_FAULT].contains(&code);
        (in_hardware || (abi::FIRST_CRASH..=abi::LAST_CRASH).contains(&code)).then(|| DeviceError::Crashed {
            bus_id: self.description().bus_id.clone(),
            symptom: symptom.into(),
        })
    }

    /// Queues work on a stream made for it, and waits for that work alone. No stream is kept, because HIP
    /// has few hardware queues, and an idle stream would push the program's own to share one.
    pub fn run_aside(&'static self, queue: impl FnOnce(&Current, RawStream) -> Result<()>) -> Result<()> {
        let stream = OwnedStream::new(self)?;
        let queued = self.beside_captures(|current| queue(current, RawStream(stream.handle)));
        queued.and(stream.synchronize())
    }
}

impl Stream for OwnedStream {
    fn as_raw(&self) -> *mut c_void {
        self.handle.0
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        self.gpu.beside_captures(|_| unsafe { self.gpu.driver.stream_synchronize(self.handle) })
    }

    fn begin_capture(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { self.gpu.enter()?.driver.capture_begin(self.handle, abi::CAPTURE_THREAD_LOCAL) }
    }

    fn end_capture(&self) -> Result<Box<dyn Graph>> {
        let (gpu, mut graph, mut handle) = (self.gpu, Handle::NULL, Handle::NULL);
        // SAFETY: the stream is alive, and the pointer is to a local.
        unsafe { gpu.enter()?.driver.capture_end(self.handle, &mut graph) }?;
        // SAFETY: the driver has just given the graph, and the pointer is to a local.
        let made = gpu.beside_captures(|_| unsafe { gpu.driver.graph_instantiate(&mut handle, graph, 0) });
        // SAFETY: an executable does not refer to the graph that it was made from.
        gpu.release(|| unsafe { gpu.driver.graph_destroy(graph) });
        made.map(|()| Box::new(Executable { gpu, handle }) as _)
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        // SAFETY: the stream is this value's own.
        self.gpu.release(|| unsafe { self.gpu.driver.stream_destroy(self.handle) });
    }
}

struct Executable {
    gpu: &'static Gpu,
    handle: Handle,
}

impl Graph for Executable {
    fn replay(&self, stream: &dyn Stream) -> Result<()> {
        // SAFETY: the graph is alive, and so is the borrowed stream.
        unsafe { self.gpu.enter()?.driver.executable_launch(self.handle, Handle(stream.as_raw())) }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: the graph is this value's own.
        self.gpu.release(|| unsafe { self.gpu.driver.executable_destroy(self.handle) });
    }
}
