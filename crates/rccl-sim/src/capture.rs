//! Stream capture, what it forbids, and the graphs that come of it.
//!
//! A broken rule *spoils* a capture: from then on it takes no work, and ending it gives no graph.

use crate::driver::{Call, Handle};
use crate::edits::sorted;
use crate::event::Recorded;
use crate::settings::Ordinal;
use crate::status::{Result, Status, require};
use crate::stream::Kind;
use crate::tasks::{Stamp, TaskId, Work};
use rustix::thread::{Pid, gettid};
use std::cell::Cell;
use std::sync::Arc;

/// `CUstreamCaptureMode` and `hipStreamCaptureMode`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

impl Mode {
    fn parse(mode: u32) -> Result<Self> {
        [Self::Global, Self::ThreadLocal, Self::Relaxed]
            .get(mode as usize)
            .copied()
            .ok_or(Status::INVALID_VALUE)
    }
}

thread_local! {
    static THREAD_MODE: Cell<Mode> = const { Cell::new(Mode::Global) };
}

/// Sets how captures restrict this thread, and returns the previous mode.
pub(crate) fn exchange_mode(mode: u32) -> Result<u32> {
    Ok(THREAD_MODE.replace(Mode::parse(mode)?) as u32)
}

pub(crate) enum Action {
    Run(Work),
    Record(Handle),
    Await(Handle),
}

impl From<Work> for Action {
    fn from(work: Work) -> Self {
        Self::Run(work)
    }
}

pub(crate) struct Node {
    pub device: Ordinal,
    pub action: Action,
    /// Indices of the nodes that it follows.
    pub after: Vec<usize>,
    /// Whether an edit has excused it from being joined to the capture's origin.
    pub may_dangle: bool,
}

pub(crate) type Graph = Arc<[Node]>;

pub(crate) struct Executable {
    graph: Graph,
    /// The end of its latest launch, which the next must follow.
    last: TaskId,
}

pub(crate) struct Capture {
    origin: Handle,
    thread: Pid,
    mode: Mode,
    pub nodes: Vec<Node>,
    spoiled: bool,
}

/// A point in a capture: the nodes that the next one would follow.
#[derive(Clone)]
pub(crate) struct Position {
    pub capture: Handle,
    pub after: Vec<usize>,
}

impl Position {
    pub(crate) fn add(&mut self, node: usize) {
        if !self.after.contains(&node) {
            self.after.push(node);
        }
    }
}

impl Call {
    /// Spoils those of `captures` that are under way, and fails with `status` if there were any.
    pub(crate) fn spoil(&mut self, captures: &[Handle], status: Status) -> Result {
        let mut outcome = Ok(());
        for &capture in captures {
            if let Ok(capture) = self.captures.get(capture) {
                capture.spoiled = true;
                outcome = Err(status);
            }
        }
        outcome
    }

    /// Guards a call that a capture cannot record, such as an allocation.
    pub(crate) fn unsafe_during_capture(&mut self) -> Result {
        let forbids = |capture: &Capture| match (THREAD_MODE.get(), capture.mode) {
            (Mode::Relaxed, _) | (_, Mode::Relaxed) => false,
            (Mode::Global, Mode::Global) => true,
            _ => capture.thread == gettid(),
        };
        let broken = self.captures.0.iter().filter(|(_, capture)| forbids(capture));
        self.spoil(&broken.map(|(&handle, _)| handle).collect::<Vec<_>>(), Status::CAPTURE_UNSUPPORTED)
    }

    /// Guards a call that no mode allows on a capturing stream.
    pub(crate) fn refuse_if_capturing(&mut self, stream: Handle) -> Result {
        let capture = self.streams.get(stream)?.capturing.as_ref().map(|position| position.capture);
        self.spoil(capture.as_slice(), Status::CAPTURE_UNSUPPORTED)
    }

    pub(crate) fn is_capturing(&mut self, stream: Handle) -> bool {
        self.streams.get(stream).is_ok_and(|stream| stream.capturing.is_some())
    }

    /// Where a capturing stream stands, unless its capture is spoiled.
    pub(crate) fn position(&mut self, stream: Handle) -> Result<Position> {
        let position = self.streams.get(stream)?.capturing.clone().ok_or(Status::ILLEGAL_STATE)?;
        require(!self.captures.get(position.capture)?.spoiled, Status::CAPTURE_INVALIDATED)?;
        Ok(position)
    }

    /// A stream's `CUstreamCaptureStatus` (none, active or invalidated), and its capture's id.
    pub(crate) fn capture_status(&mut self, stream: Handle) -> Result<(u32, u64)> {
        let (stream, device) = self.stream(stream)?;
        if self.streams.get(stream)?.kind == Kind::Legacy {
            require(self.blocking_captures(device).is_empty(), Status::CAPTURE_IMPLICIT)?;
        }
        Ok(match self.position(stream) {
            Ok(position) => (1, position.capture as u64),
            Err(Status::CAPTURE_INVALIDATED) => (2, 0),
            Err(_) => (0, 0),
        })
    }

    pub(crate) fn begin_capture(&mut self, stream: Handle, mode: u32) -> Result {
        let ((origin, _), mode) = (self.stream(stream)?, Mode::parse(mode)?);
        require(self.streams.get(origin)?.kind != Kind::Legacy, Status::CAPTURE_UNSUPPORTED)?;
        require(!self.is_capturing(origin), Status::ILLEGAL_STATE)?;
        let capture =
            self.captures.add(Capture { origin, thread: gettid(), mode, nodes: Vec::new(), spoiled: false });
        self.streams.get(origin)?.capturing = Some(Position { capture, after: Vec::new() });
        Ok(())
    }

    /// Adds a node at a capturing stream's position.
    pub(crate) fn capture(&mut self, stream: Handle, action: Action) -> Result {
        let Position { capture, after } = self.position(stream)?;
        let device = self.streams.get(stream)?.device;
        let nodes = &mut self.captures.get(capture)?.nodes;
        nodes.push(Node { device, action, after, may_dangle: false });
        self.streams.get(stream)?.capturing = Some(Position { capture, after: vec![nodes.len() - 1] });
        Ok(())
    }

    /// Makes a stream wait for a point in a capture, which draws the stream into that capture.
    pub(crate) fn join_capture(&mut self, stream: Handle, mut point: Position) -> Result {
        let capture = self.captures.get(point.capture).map_err(|_| Status::INVALID_VALUE)?;
        require(!capture.spoiled, Status::CAPTURE_INVALIDATED)?;
        if self.streams.get(stream)?.kind == Kind::Legacy {
            return self.spoil(&[point.capture], Status::CAPTURE_IMPLICIT);
        }
        if self.is_capturing(stream) {
            let own = self.position(stream)?;
            if own.capture != point.capture {
                return self.spoil(&[own.capture, point.capture], Status::CAPTURE_MERGE);
            }
            own.after.into_iter().for_each(|node| point.add(node));
        }
        self.streams.get(stream)?.capturing = Some(point);
        Ok(())
    }

    pub(crate) fn end_capture(&mut self, stream: Handle) -> Result<Handle> {
        let (stream, _) = self.stream(stream)?;
        let end = self.streams.get(stream)?.capturing.clone().ok_or(Status::ILLEGAL_STATE)?;
        if self.captures.get(end.capture)?.origin != stream {
            self.spoil(&[end.capture], Status::CAPTURE_UNMATCHED)?;
        }
        let Capture { thread, mode, nodes, spoiled, .. } = self.close_capture(end.capture)?;
        require(mode == Mode::Relaxed || thread == gettid(), Status::CAPTURE_WRONG_THREAD)?;
        require(!spoiled, Status::CAPTURE_INVALIDATED)?;
        // Every node leads to the origin's end exactly if none but those at that end lacks a successor.
        let mut followed = nodes.iter().map(|node| node.may_dangle).collect::<Vec<_>>();
        for &index in nodes.iter().flat_map(|node| &node.after).chain(&end.after) {
            followed[index] = true;
        }
        require(!followed.contains(&false), Status::CAPTURE_UNJOINED)?;
        Ok(self.graphs.add(nodes.into()))
    }

    /// A stream of the capture has been destroyed. If it was the origin, nothing else could end the capture.
    pub(crate) fn abandon_capture(&mut self, capture: Handle, stream: Handle) {
        if self.captures.get(capture).is_ok_and(|capture| capture.origin == stream) {
            _ = self.close_capture(capture);
        }
    }

    fn close_capture(&mut self, capture: Handle) -> Result<Capture> {
        for stream in self.streams.0.values_mut() {
            stream.capturing.take_if(|position| position.capture == capture);
        }
        self.captures.remove(capture)
    }

    pub(crate) fn instantiate(&mut self, graph: Handle) -> Result<Handle> {
        let graph = self.graphs.get(graph).map_err(|_| Status::INVALID_VALUE)?.clone();
        Ok(self.executables.add(Executable { graph, last: 0 }))
    }

    pub(crate) fn launch_graph(&mut self, executable: Handle, stream: Handle) -> Result {
        let (stream, _) = self.stream(stream)?;
        self.refuse_if_capturing(stream)?;
        let Executable { graph, last } =
            self.executables.get(executable).map_err(|_| Status::INVALID_VALUE)?;
        let (graph, last) = (graph.clone(), *last);
        let start = self.append(stream, Work::Nothing, &[last])?;
        let mut tasks = vec![0; graph.len()];
        for index in sorted(&graph)? {
            let after = graph[index].after.iter().map(|&earlier| tasks[earlier]).chain([start]).collect();
            tasks[index] = self.submit_node(&graph[index], after)?;
        }
        self.executables.get(executable)?.last = self.append(stream, Work::Nothing, &tasks)?;
        Ok(())
    }

    fn submit_node(&mut self, node: &Node, mut after: Vec<TaskId>) -> Result<TaskId> {
        Ok(match node.action {
            Action::Run(ref work) => self.submit(node.device, work.clone(), &after),
            Action::Record(event) => {
                let stamp = Stamp::default();
                let task = self.submit(node.device, Work::Stamp(stamp.clone()), &after);
                self.events.get(event)?.recorded = Recorded::Queued(task, stamp);
                task
            }
            Action::Await(event) => {
                if let Recorded::Queued(task, _) = self.events.get(event)?.recorded {
                    after.push(task);
                }
                self.submit(node.device, Work::Nothing, &after)
            }
        })
    }
}
