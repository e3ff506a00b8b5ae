//! Captured graphs and their replay.

use std::collections::HashMap;
use std::sync::Arc;

use crate::error::{Error, Result, require};
use crate::gpu::Gpu;
use crate::queues::{HostFunction, Ticket, Work};
use crate::streams::{StreamRef, new_handle, stale};

pub struct Node {
    pub work: Work,
    pub device: usize,
    /// Branches go to different hardware queues while there are enough.
    pub branch: usize,
    /// Indices of earlier nodes.
    pub after: Vec<usize>,
}

/// Graphs take it whole, and it ends with the last of them and of their launches.
pub struct UserObject(HostFunction, usize);

impl UserObject {
    /// Returns its handle.
    pub fn create(data: usize, destroy: Option<HostFunction>, references: u32, flags: u32) -> Result<usize> {
        require(flags == 1, Error::InvalidValue)?;
        require(references == 1, Error::NotSupported)?;
        Ok(Box::into_raw(Box::new(Self(destroy.ok_or(Error::InvalidValue)?, data))) as usize)
    }
}

impl Drop for UserObject {
    fn drop(&mut self) {
        (self.0)(self.1);
    }
}

struct Definition {
    nodes: Vec<Node>,
    _objects: Vec<UserObject>,
}

extern "C" fn end_launch(definition: usize) {
    // SAFETY: it is from `into_raw`, and a launch ends once.
    drop(unsafe { Arc::from_raw(definition as *const Definition) });
}

struct Instance {
    definition: Arc<Definition>,
    /// Launches of one instance never overlap.
    last_launch: Ticket,
}

#[derive(Default)]
pub struct Graphs {
    definitions: HashMap<usize, Arc<Definition>>,
    instances: HashMap<usize, Instance>,
}

impl Graphs {
    pub fn define(&mut self, nodes: Vec<Node>, objects: Vec<UserObject>) -> usize {
        let handle = new_handle();
        self.definitions.insert(handle, Arc::new(Definition { nodes, _objects: objects }));
        handle
    }

    pub fn instantiate(&mut self, graph: usize) -> usize {
        let definition = self.definitions.get(&graph).unwrap_or_else(|| stale("graph", graph)).clone();
        let handle = new_handle();
        self.instances.insert(handle, Instance { definition, last_launch: Ticket::default() });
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
        let Instance { definition, last_launch } = state.graphs.instance(instance);
        start.push(*last_launch);
        let (end, nodes) = (Work::Host(end_launch, Arc::into_raw(definition.clone()) as usize), &definition.nodes);
        let mut tickets = Vec::with_capacity(nodes.len());
        for node in nodes.iter() {
            let after = node.after.iter().map(|&index| tickets[index]).chain(start.iter().copied()).collect();
            tickets.push(state.queues.push(node.device, first_queue + node.branch, node.work.clone(), after));
        }
        state.graphs.instance(instance).last_launch = self.enqueue(state, handle, end, &tickets)?;
        Ok(())
    }
}
