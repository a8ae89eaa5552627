//! Edits to the graph that a stream is being captured into.
//!
//! Both vendors allow any edit but the removal of a node, and neither wants a node that was added by hand joined to
//! the stream. The flags that capture an event as a node are not used: HIP 6 refuses them, and the node that they
//! make could not be moved later.

use std::{ptr, slice};

use super::abi::{self, Handle};
use super::{Current, Event, RawStream};
use crate::{DeviceError, Result};

/// A node of a graph that is being captured. It means nothing in any other capture.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Node(Handle);

/// Where a capturing stream stands. It is out of date once anything more is queued on the stream.
pub struct Tail<'a> {
    current: &'a Current,
    stream: RawStream,
    graph: Handle,
    /// What the stream's next node will follow. Empty also if CUDA would not say.
    nodes: Vec<Handle>,
}

impl RawStream {
    /// Where the stream, which is being captured, stands.
    pub fn tail(self, current: &Current) -> Result<Tail<'_>> {
        let (mut status, mut graph, mut first, mut count) = (0, Handle::NULL, ptr::null(), 0);
        // SAFETY: the stream is alive, and the outputs are locals or optional.
        let mut ask = |first, count| unsafe {
            current.driver.capture_info(self.0, &mut status, ptr::null_mut(), &mut graph, first, count)
        };
        match ask(&raw mut first, &raw mut count) {
            // Some edge is programmatic, which this version of the call cannot express.
            Err(DeviceError::Driver { code: abi::LOSSY_QUERY, .. }) => {
                count = 0;
                ask(ptr::null_mut(), ptr::null_mut())?;
            }
            outcome => outcome?,
        }
        if status != abi::CAPTURING {
            return Err(DeviceError::Misuse("the stream's capture ended during the call".into()));
        }
        // SAFETY: the driver's array lasts until the next call on the stream.
        let nodes = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } }.to_vec();
        Ok(Tail { current, stream: self, graph, nodes })
    }
}

impl Tail<'_> {
    /// The node of the launch that was just captured.
    pub fn launch(&self) -> Result<Node> {
        match self.nodes[..] {
            [node] => Ok(Node(node)),
            _ => Err(DeviceError::Misuse("another thread used the capturing stream during the call".into())),
        }
    }

    /// Makes later work on the stream follow `node` too.
    ///
    /// # Safety
    /// The node is of this capture.
    pub unsafe fn follow(self, Node(mut node): Node) -> Result<()> {
        if self.nodes.contains(&node) {
            return Ok(());
        }
        // SAFETY: the stream is alive, and the caller vouches for the node.
        unsafe { self.current.driver.capture_follow(self.stream.0, &mut node, 1, abi::DEPENDENCIES_ADD) }
    }

    /// Makes later work on the stream wait, at each replay, for `event` as it stands when that replay is launched.
    pub fn wait_for(self, event: &Event) -> Result<()> {
        let (driver, after, mut node) = (self.current.driver, &self.nodes, Handle::NULL);
        // Taking the place of the nodes that it follows keeps a chain a chain, which drivers replay fastest.
        let how = if after.is_empty() { abi::DEPENDENCIES_ADD } else { abi::DEPENDENCIES_SET };
        let first = after.first().map_or(ptr::null(), |_| after.as_ptr());
        // SAFETY: the stream and the event are alive, and the nodes are of the stream's graph.
        unsafe {
            driver.graph_add_wait(&mut node, self.graph, first, after.len(), event.handle)?;
            driver.capture_follow(self.stream.0, &mut node, 1, how)
        }
    }

    /// Adds a node that records `event`, at each replay, behind the launch that was just captured. The stream's later
    /// work does not follow that node.
    pub fn record(self, event: &Event) -> Result<Node> {
        let (Node(launch), mut node) = (self.launch()?, Handle::NULL);
        // SAFETY: the event is alive, and the launch is of this graph.
        unsafe { self.current.driver.graph_add_record(&mut node, self.graph, &launch, 1, event.handle) }?;
        Ok(Node(node))
    }

    /// Moves `node` from behind `earlier` to behind the launch that was just captured, which follows `earlier`.
    ///
    /// # Safety
    /// Both nodes are of this capture.
    pub unsafe fn postpone(self, Node(node): Node, Node(earlier): Node) -> Result<()> {
        let (driver, Node(launch)) = (self.current.driver, self.launch()?);
        // SAFETY: the caller vouches for two nodes, and the launch is of this graph.
        unsafe {
            driver.graph_add_edges(self.graph, &launch, &node, 1)?;
            // CUDA refuses this in a graph that allocates memory. The old edge is then merely redundant.
            let _ = driver.graph_remove_edges(self.graph, &earlier, &node, 1);
        }
        Ok(())
    }
}
