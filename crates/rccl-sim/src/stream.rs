//! Streams: each runs its work in order, and blocking ones also keep order with the legacy default stream.

use crate::capture::Position;
use crate::driver::{Call, Handle};
use crate::settings::Ordinal;
use crate::status::{Result, Status, require};
use crate::tasks::{TaskId, Work};

/// The legacy default stream, as synchronous calls name it.
pub(crate) const LEGACY: Handle = 0;
const LEGACY_BY_NAME: Handle = 1;
const PER_THREAD: Handle = 2;
const NON_BLOCKING: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Legacy,
    Blocking,
    NonBlocking,
}

pub(crate) struct Stream {
    pub device: Ordinal,
    pub kind: Kind,
    /// The task queued last, or zero.
    last: TaskId,
    /// Where in a capture its next work goes, instead of running.
    pub capturing: Option<Position>,
    /// The answer to the latest query of that position.
    pub tail: Vec<Handle>,
}

impl Call {
    pub(crate) fn create_stream(&mut self, flags: u32) -> Result<Handle> {
        require(flags <= NON_BLOCKING, Status::INVALID_VALUE)?;
        self.add_stream(if flags == NON_BLOCKING { Kind::NonBlocking } else { Kind::Blocking })
    }

    fn add_stream(&mut self, kind: Kind) -> Result<Handle> {
        let device = self.current()?;
        self.start_threads()?;
        Ok(self.streams.add(Stream { device, kind, last: 0, capturing: None, tail: Vec::new() }))
    }

    /// Returns at once; the stream's work still runs.
    pub(crate) fn destroy_stream(&mut self, handle: Handle) -> Result {
        let Stream { device, kind, last, capturing, .. } = self.streams.remove(handle)?;
        if kind == Kind::Blocking {
            let earlier = self.contexts[device].orphaned;
            self.contexts[device].orphaned = self.submit(device, Work::Nothing, &[earlier, last]);
        }
        if let Some(position) = capturing {
            self.abandon_capture(position.capture, handle);
        }
        Ok(())
    }

    /// The stream that a client's handle means, and its device, which is healthy.
    pub(crate) fn stream(&mut self, handle: Handle) -> Result<(Handle, Ordinal)> {
        let handle = match handle {
            LEGACY | LEGACY_BY_NAME => {
                let device = self.current()?;
                let legacy =
                    self.contexts[device].legacy.map_or_else(|| self.add_stream(Kind::Legacy), Ok)?;
                *self.contexts[device].legacy.insert(legacy)
            }
            PER_THREAD => return Err(Status::NOT_SUPPORTED),
            _ => handle,
        };
        let device = self.streams.get(handle)?.device;
        self.healthy(device).map(|()| (handle, device))
    }

    /// The captures that hold blocking streams of a device. While there are any, its legacy stream is
    /// unusable.
    pub(crate) fn blocking_captures(&self, device: Ordinal) -> Vec<Handle> {
        let blocking = self.streams.0.values().filter(|s| s.device == device && s.kind == Kind::Blocking);
        blocking.filter_map(|stream| Some(stream.capturing.as_ref()?.capture)).collect()
    }

    /// What the next work on a stream that is not capturing must wait for.
    pub(crate) fn predecessors(&mut self, handle: Handle) -> Result<Vec<TaskId>> {
        let &mut Stream { device, kind, last, .. } = self.streams.get(handle)?;
        let (ordered_with, orphaned) = match kind {
            Kind::NonBlocking => return Ok(vec![last]),
            Kind::Blocking => (Kind::Legacy, 0),
            Kind::Legacy => {
                self.spoil(&self.blocking_captures(device), Status::CAPTURE_IMPLICIT)?;
                (Kind::Blocking, self.contexts[device].orphaned)
            }
        };
        let others = self.streams.0.values().filter(|s| s.device == device && s.kind == ordered_with);
        Ok(others.map(|stream| stream.last).chain([last, orphaned]).collect())
    }

    /// Queues work on a stream that is not capturing, to follow `also_after` too.
    pub(crate) fn append(&mut self, handle: Handle, work: Work, also_after: &[TaskId]) -> Result<TaskId> {
        let mut after = self.predecessors(handle)?;
        after.extend(also_after);
        let device = self.streams.get(handle)?.device;
        let task = self.submit(device, work, &after);
        self.streams.get(handle)?.last = task;
        Ok(task)
    }

    /// Queues or captures work.
    pub(crate) fn enqueue(&mut self, stream: Handle, work: Work) -> Result {
        let (stream, _) = self.stream(stream)?;
        if self.is_capturing(stream) {
            self.capture(stream, work.into())
        } else {
            self.append(stream, work, &[]).map(drop)
        }
    }

    /// What the host must see finished to call a stream idle.
    fn outstanding(&mut self, stream: Handle) -> Result<(Ordinal, Vec<TaskId>)> {
        let (stream, device) = self.stream(stream)?;
        self.refuse_if_capturing(stream)?;
        let tasks = self.predecessors(stream)?;
        self.unsafe_during_capture().map(|()| (device, tasks))
    }

    pub(crate) fn query_stream(&mut self, stream: Handle) -> Result {
        let (_, tasks) = self.outstanding(stream)?;
        require(tasks.iter().all(|&task| self.tasks.is_finished(task)), Status::NOT_READY)
    }

    pub(crate) fn synchronize_stream(&mut self, stream: Handle) -> Result {
        let (device, tasks) = self.outstanding(stream)?;
        self.wait_for(device, &tasks);
        self.healthy(device)
    }

    pub(crate) fn synchronize_device(&mut self) -> Result {
        let device = self.current()?;
        let streams = self.streams.0.iter().filter(|(_, stream)| stream.device == device);
        for stream in streams.map(|(&handle, _)| handle).collect::<Vec<_>>() {
            self.refuse_if_capturing(stream)?;
        }
        self.drain(device);
        self.healthy(device)
    }
}
