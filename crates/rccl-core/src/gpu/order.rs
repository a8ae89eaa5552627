//! Keeps a rank's launches in the order in which the host made them, eagerly or by replaying a graph.
//!
//! Two launches of one rank must never overlap. An eager one waits for an event, and then records it. In a graph each
//! follows the one before by an edge; a node before the first waits for the event, and a node behind the last records
//! it. Nobody says which launch of a capture is the last, so that node moves along as the capture grows.

use std::collections::VecDeque;
use std::time::Duration;

use rccl_device::gpu::{Current, Event, Gpu, Node, RawStream};
use rccl_device::{Backend, Device, Result};

/// Nobody says when a capture ends either. One counts as ended once the rank has been used in this many others.
const REMEMBERED_CAPTURES: usize = 1024;

/// The stream that a launch goes on, and the capture that records it.
pub(super) type Home = (RawStream, Option<u64>);

pub(super) struct Order {
    gpu: &'static Gpu,
    /// Behind the latest launch.
    latest: Event,
    /// On HIP, what replays record instead. HIP skips a wait if the stream of the event's last eager record has been
    /// destroyed, even if a graph has recorded the event since.
    replayed: Option<Event>,
    /// False if the program has promised to order its replays itself.
    orders_replays: bool,
    /// The one used last is at the back.
    captures: VecDeque<Capture>,
}

/// The rank's latest launch in one capture.
struct Capture {
    id: u64,
    stream: usize,
    launch: Node,
    record: Option<Node>,
}

impl Order {
    pub(super) fn new(gpu: &'static Gpu, orders_replays: bool) -> Result<Self> {
        let apart = orders_replays && gpu.backend() == Backend::Hip;
        let replayed = apart.then(|| Event::new(gpu)).transpose()?;
        Ok(Self { gpu, latest: Event::new(gpu)?, replayed, orders_replays, captures: VecDeque::new() })
    }

    fn events(&self) -> impl Iterator<Item = &Event> {
        [&self.latest].into_iter().chain(&self.replayed)
    }

    fn find(&self, capture: u64) -> Option<usize> {
        self.captures.iter().rposition(|known| known.id == capture)
    }

    /// Makes the stream wait for the rank's earlier launches.
    pub(super) fn before_launch(&self, current: &Current, (stream, capture): Home) -> Result<()> {
        let Some(capture) = capture else {
            return self.events().try_for_each(|event| event.precede(current, stream));
        };
        match self.find(capture).map(|at| &self.captures[at]) {
            Some(earlier) if earlier.stream == stream.identity() => Ok(()),
            // SAFETY: the node is of this capture, whose id no other has.
            Some(earlier) => unsafe { stream.tail(current)?.follow(earlier.launch) },
            None if self.orders_replays => {
                self.events().try_for_each(|event| stream.tail(current)?.wait_for(event))
            }
            None => Ok(()),
        }
    }

    /// Notes the launch that has just been queued on the stream.
    pub(super) fn after_launch(&mut self, current: &Current, (stream, capture): Home) -> Result<()> {
        let Some(id) = capture else { return self.latest.record(current, stream) };
        let tail = stream.tail(current)?;
        let launch = tail.launch()?;
        let record = match self.find(id).and_then(|at| self.captures.remove(at)) {
            Some(Capture { record: Some(record), launch: earlier, .. }) => {
                // SAFETY: the nodes are of this capture, whose id no other has.
                unsafe { tail.postpone(record, earlier) }?;
                Some(record)
            }
            None if self.orders_replays => Some(tail.record(self.replayed.as_ref().unwrap_or(&self.latest))?),
            _ => None,
        };
        if self.captures.len() == REMEMBERED_CAPTURES {
            self.captures.pop_front();
        }
        self.captures.push_back(Capture { id, stream: stream.identity(), launch, record });
        Ok(())
    }

    /// Whether every launch has ended, but for replays that the program orders itself.
    pub(super) fn is_finished(&self) -> Result<bool> {
        self.events().try_fold(true, |all, event| Ok(all && event.is_reached()?))
    }
}

/// Waits for the launches, because CUDA does not promise to before it frees their memory. HIP does, and there a query
/// could ruin a capture.
impl Drop for Order {
    fn drop(&mut self) {
        while self.gpu.backend() == Backend::Cuda && matches!(self.is_finished(), Ok(false)) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}
