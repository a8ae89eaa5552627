//! Events: each remembers the point in a stream, or in a capture, where it was last recorded.

use crate::capture::{Action, Position};
use crate::driver::{Call, Handle};
use crate::settings::{Ordinal, Vendor};
use crate::status::{Result, Status, require};
use crate::tasks::{Stamp, TaskId, Work};
use std::time::Instant;

const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;
/// Makes a captured record or wait act on the real event at each launch.
const EXTERNAL: u32 = 1;

pub(crate) struct Event {
    pub device: Ordinal,
    timed: bool,
    pub recorded: Recorded,
    /// The stream and the task of its last record outside any graph.
    eager: Option<(Handle, TaskId)>,
}

#[derive(Clone)]
pub(crate) enum Recorded {
    Never,
    Queued(TaskId, Stamp),
    Captured(Position),
}

impl Call {
    pub(crate) fn create_event(&mut self, flags: u32) -> Result<Handle> {
        let device = self.current()?;
        require(flags & !(BLOCKING_SYNC | DISABLE_TIMING) == 0, Status::INVALID_VALUE)?;
        Ok(self.events.add(Event {
            device,
            timed: flags & DISABLE_TIMING == 0,
            recorded: Recorded::Never,
            eager: None,
        }))
    }

    pub(crate) fn record_event(&mut self, event: Handle, stream: Handle, flags: u32) -> Result {
        let (stream, device) = self.stream(stream)?;
        require(self.events.get(event)?.device == device, Status::INVALID_HANDLE)?;
        self.events.get(event)?.recorded = match (self.is_capturing(stream), flags) {
            (false, 0) => {
                let stamp = Stamp::default();
                let task = self.append(stream, Work::Stamp(stamp.clone()), &[])?;
                self.events.get(event)?.eager = Some((stream, task));
                Recorded::Queued(task, stamp)
            }
            (true, 0) => Recorded::Captured(self.position(stream)?),
            (true, EXTERNAL) => return self.capture(stream, Action::Record(event)),
            (false, EXTERNAL) => return Err(Status::ILLEGAL_STATE),
            _ => return Err(Status::INVALID_VALUE),
        };
        Ok(())
    }

    pub(crate) fn wait_event(&mut self, stream: Handle, event: Handle, flags: u32) -> Result {
        let (stream, _) = self.stream(stream)?;
        match (self.events.get(event)?.recorded.clone(), self.is_capturing(stream), flags) {
            (Recorded::Never, _, 0) => Ok(()),
            (Recorded::Queued(task, _), false, 0) => {
                // HIP takes the event for reached once that stream is gone, and so misses a graph's later record.
                let eager = self.events.get(event)?.eager.filter(|_| self.settings.vendor == Vendor::Hip);
                let orphaned = eager.filter(|&(on, _)| self.streams.get(on).is_err());
                self.append(stream, Work::Nothing, &[orphaned.map_or(task, |(_, task)| task)]).map(drop)
            }
            (Recorded::Queued(..), true, 0) => {
                let capture = self.position(stream)?.capture;
                self.spoil(&[capture], Status::CAPTURE_ISOLATION)
            }
            (Recorded::Captured(position), _, 0) => self.join_capture(stream, position),
            (_, true, EXTERNAL) => self.capture(stream, Action::Await(event)),
            (_, false, EXTERNAL) => Err(Status::ILLEGAL_STATE),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    /// The device of an event that the host asks about, and the task that stands for it (zero if none).
    fn observe(&mut self, event: Handle) -> Result<(Ordinal, TaskId)> {
        let &mut Event { device, ref recorded, .. } = self.events.get(event)?;
        let task = match *recorded {
            Recorded::Never => 0,
            Recorded::Queued(task, _) => task,
            Recorded::Captured(Position { capture, .. }) => {
                self.spoil(&[capture], Status::CAPTURED_EVENT)?;
                return Err(Status::INVALID_VALUE);
            }
        };
        self.healthy(device)?;
        self.unsafe_during_capture().map(|()| (device, task))
    }

    pub(crate) fn query_event(&mut self, event: Handle) -> Result {
        let (_, task) = self.observe(event)?;
        require(self.tasks.is_finished(task), Status::NOT_READY)
    }

    pub(crate) fn synchronize_event(&mut self, event: Handle) -> Result {
        let (device, task) = self.observe(event)?;
        self.wait_for(device, &[task]);
        self.healthy(device)
    }

    fn event_time(&mut self, event: Handle) -> Result<Instant> {
        self.observe(event)?;
        match self.events.get(event)? {
            Event { timed: true, recorded: Recorded::Queued(_, stamp), .. } => {
                stamp.get().copied().ok_or(Status::NOT_READY)
            }
            _ => Err(Status::INVALID_HANDLE),
        }
    }

    pub(crate) fn elapsed_milliseconds(&mut self, start: Handle, end: Handle) -> Result<f32> {
        let (start, end) = (self.event_time(start)?, self.event_time(end)?);
        // Each difference saturates at zero, so this is signed.
        Ok(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
    }
}
