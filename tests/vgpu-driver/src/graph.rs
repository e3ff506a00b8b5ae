//! Captured graphs and their replay.

use std::collections::HashMap;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::gpu::Gpu;
use crate::queues::{Ticket, Work};
use crate::streams::{StreamRef, new_handle, stale};

pub struct Node {
    pub work: Work,
    pub device: usize,
    /// Branches go to different hardware queues while there are enough.
    pub branch: usize,
    /// Indices of earlier nodes.
    pub after: Vec<usize>,
}

struct Instance {
    nodes: Arc<[Node]>,
    /// Launches of one instance never overlap.
    last_launch: Ticket,
}

#[derive(Default)]
pub struct Graphs {
    definitions: HashMap<usize, Arc<[Node]>>,
    instances: HashMap<usize, Instance>,
}

impl Graphs {
    pub fn define(&mut self, nodes: Vec<Node>) -> usize {
        let handle = new_handle();
        self.definitions.insert(handle, nodes.into());
        handle
    }

    pub fn instantiate(&mut self, graph: usize) -> usize {
        let nodes = self.definitions.get(&graph).unwrap_or_else(|| stale("graph", graph)).clone();
        let handle = new_handle();
        self.instances.insert(handle, Instance { nodes, last_launch: Ticket::default() });
        handle
    }

    pub fn destroy_definition(&mut self, graph: usize) {
        self.definitions.remove(&graph).unwrap_or_else(|| stale("graph", graph));
    }

    pub fn destroy_instance(&mut self, instance: usize) {
        self.instances.remove(&instance).unwrap_or_else(|| stale("graph instance", instance));
    }

    fn instance(&mut self, instance: usize) -> &mut Instance {
        self.instances.get_mut(&instance).unwrap_or_else(|| stale("graph instance", instance))
    }
}

impl Gpu {
    pub fn launch_graph(&self, instance: usize, stream: StreamRef) -> Result {
        let state = &mut *self.state.lock();
        let handle = state.streams.resolve(stream)?;
        let stream = state.streams.get(handle);
        if let Some(position) = &stream.capture {
            return state.captures.invalidate(position.capture, Error::CaptureUnsupported);
        }
        let first_queue = stream.queue;
        let mut start = state.predecessors(handle)?;
        let Instance { nodes, last_launch } = state.graphs.instance(instance);
        start.push(*last_launch);
        let mut tickets = Vec::with_capacity(nodes.len());
        for node in nodes.iter() {
            let after = node.after.iter().map(|&index| tickets[index]).chain(start.iter().copied()).collect();
            tickets.push(state.queues.push(node.device, first_queue + node.branch, node.work.clone(), after));
        }
        state.graphs.instance(instance).last_launch = self.enqueue(state, handle, Work::Marker, &tickets)?;
        Ok(())
    }
}
