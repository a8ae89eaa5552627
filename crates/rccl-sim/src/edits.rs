//! Edits to a graph that is being captured. The graph's handle is its capture's.

use crate::capture::{Action, Node};
use crate::driver::{Call, Handle};
use crate::status::{Result, Status, require};

/// A node's handle is its capture's, and then this many bits of its index.
const INDEX_BITS: u32 = 24;
const SET_DEPENDENCIES: u32 = 1;

fn handle(graph: Handle, index: usize) -> Handle {
    graph << INDEX_BITS | index
}

/// The nodes in an order in which each comes after those that it follows. A cycle is an error.
pub(crate) fn sorted(nodes: &[Node]) -> Result<Vec<usize>> {
    let (mut order, mut placed) = (Vec::new(), vec![false; nodes.len()]);
    while order.len() < nodes.len() {
        let before = order.len();
        for (index, node) in nodes.iter().enumerate() {
            if !placed[index] && node.after.iter().all(|&earlier| placed[earlier]) {
                placed[index] = true;
                order.push(index);
            }
        }
        require(order.len() > before, Status::INVALID_VALUE)?;
    }
    Ok(order)
}

impl Call {
    fn nodes(&mut self, graph: Handle) -> Result<&mut Vec<Node>> {
        Ok(&mut self.captures.get(graph).map_err(|_| Status::INVALID_VALUE)?.nodes)
    }

    fn index(&mut self, graph: Handle, node: Handle) -> Result<usize> {
        let index = node ^ handle(graph, 0);
        require(index < self.nodes(graph)?.len(), Status::INVALID_VALUE).map(|()| index)
    }

    /// What a capturing stream's next node will follow, in an array that lasts until the next such query.
    pub(crate) fn tail(&mut self, stream: Handle) -> Result<&[Handle]> {
        let position = self.position(stream)?;
        let tail = &mut self.streams.get(stream)?.tail;
        *tail = position.after.iter().map(|&index| handle(position.capture, index)).collect();
        Ok(tail)
    }

    /// Adds to, or replaces, what a capturing stream's next node will follow.
    pub(crate) fn follow(&mut self, stream: Handle, nodes: &[Handle], flags: u32) -> Result {
        require(flags <= SET_DEPENDENCIES, Status::INVALID_VALUE)?;
        let mut position = self.position(stream)?;
        if flags == SET_DEPENDENCIES {
            let graph = self.nodes(position.capture)?;
            position.after.drain(..).for_each(|index| graph[index].may_dangle = true);
        }
        for &node in nodes {
            position.add(self.index(position.capture, node)?);
        }
        self.streams.get(stream)?.capturing = Some(position);
        Ok(())
    }

    pub(crate) fn add_event_node(
        &mut self,
        graph: Handle,
        after: &[Handle],
        event: Handle,
        action: fn(Handle) -> Action,
    ) -> Result<Handle> {
        let device = self.events.get(event)?.device;
        let nodes = self.nodes(graph)?;
        let node = handle(graph, nodes.len());
        nodes.push(Node { device, action: action(event), after: Vec::new(), may_dangle: true });
        after.iter().try_for_each(|&earlier| self.set_edge(graph, earlier, node, true)).map(|()| node)
    }

    /// Adds or removes an edge. It is an error if that changes nothing.
    pub(crate) fn set_edge(&mut self, graph: Handle, from: Handle, to: Handle, present: bool) -> Result {
        let (from, to) = (self.index(graph, from)?, self.index(graph, to)?);
        let after = &mut self.nodes(graph)?[to].after;
        require(from != to && after.contains(&from) != present, Status::INVALID_VALUE)?;
        after.retain(|&earlier| earlier != from);
        after.extend(present.then_some(from));
        Ok(())
    }
}
