//! Stream capture, and the calls that it forbids.

use std::cell::Cell;
use std::collections::HashMap;
use std::thread::{self, ThreadId};

use crate::config::Vendor;
use crate::error::{Error, Result, require, violation};
use crate::gpu::{Gpu, State};
use crate::graph::{Node, UserObject};
use crate::queues::Work;
use crate::streams::{Stream, StreamRef, new_handle};

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

thread_local! {
    /// Each vendor keeps its own.
    static THREAD_MODES: [Cell<u32>; 2] = const { [Cell::new(GLOBAL), Cell::new(GLOBAL)] };
}

/// Where a stream or an event stands in a capture.
#[derive(Clone)]
pub struct Position {
    pub capture: u64,
    /// Numbers the streams of a capture, from 0 for the one that began it.
    pub branch: usize,
    /// The nodes that the next one follows.
    after: Vec<usize>,
}

struct Capture {
    mode: u32,
    thread: ThreadId,
    nodes: Vec<Node>,
    objects: Vec<UserObject>,
    branches: usize,
    /// On HIP: each branch that has waited for an event, after the event's branch. The first never counts as waiting.
    forks: Vec<[usize; 2]>,
    valid: bool,
}

pub struct Captures {
    open: HashMap<u64, Capture>,
    vendor: usize,
}

impl Captures {
    pub fn new(vendor: Vendor) -> Self {
        Self { open: HashMap::new(), vendor: vendor as usize }
    }

    pub fn invalidate<T>(&mut self, id: u64, error: Error) -> Result<T> {
        if let Some(capture) = self.open.get_mut(&id) {
            capture.valid = false;
        }
        Err(error)
    }

    fn valid(&mut self, id: u64) -> Result<&mut Capture> {
        let capture = self.open.get_mut(&id).ok_or(Error::InvalidValue)?;
        require(capture.valid, Error::CaptureInvalidated)?;
        Ok(capture)
    }

    pub fn add(&mut self, position: &mut Position, device: usize, work: Work) -> Result {
        let nodes = &mut self.valid(position.capture)?.nodes;
        let after = std::mem::replace(&mut position.after, vec![nodes.len()]);
        nodes.push(Node { work, device, branch: position.branch, after });
        Ok(())
    }

    /// Makes a stream wait for a captured event, which draws the stream into the capture.
    pub fn join(&mut self, stream: &mut Stream, event: Position) -> Result {
        let (is_hip, from) = (self.vendor == Vendor::Hip as usize, event.branch);
        let capture = self.valid(event.capture)?;
        if stream.is_legacy() {
            return self.invalidate(event.capture, Error::CaptureImplicit);
        }
        match &mut stream.capture {
            Some(own) if own.capture == event.capture => own.after.extend(event.after),
            Some(own) => {
                capture.valid = false;
                return self.invalidate(own.capture, Error::CaptureMerge);
            }
            None => {
                stream.capture = Some(Position { branch: capture.branches, ..event });
                capture.branches += 1;
            }
        }
        let waiting = stream.capture.as_ref().filter(|own| is_hip && own.branch != 0);
        capture.forks.extend(waiting.map(|own| [from, own.branch]));
        Ok(())
    }
}

impl State {
    /// Refuses a "potentially unsafe" call, such as an allocation, where the capture modes forbid it.
    pub fn check_unsafe_call(&mut self) -> Result {
        let own_mode = THREAD_MODES.with(|modes| modes[self.captures.vendor].get());
        let mut result = Ok(());
        for capture in self.captures.open.values_mut().filter(|_| own_mode != RELAXED) {
            let is_own = capture.thread == thread::current().id();
            if (is_own && capture.mode != RELAXED) || (own_mode == GLOBAL && capture.mode == GLOBAL) {
                capture.valid = false;
                result = Err(Error::CaptureUnsupported);
            }
        }
        result
    }

    /// Refuses a call that involves some streams if any of them is capturing.
    pub fn refuse_if_capturing(&mut self, involves: impl Fn(&Stream) -> bool, error: Error) -> Result {
        let involved = self.streams.by_handle.values().filter(|stream| involves(stream));
        let mut result = Ok(());
        for position in involved.filter_map(|stream| stream.capture.as_ref()) {
            result = self.captures.invalidate(position.capture, error);
        }
        result
    }
}

/// Whether every node comes before one of `last`, or is one.
fn all_joined(nodes: &[Node], last: &[usize]) -> bool {
    let mut joined = vec![false; nodes.len()];
    last.iter().for_each(|&index| joined[index] = true);
    nodes.iter().enumerate().rev().all(|(index, node)| {
        node.after.iter().for_each(|&earlier| joined[earlier] = true);
        joined[index]
    })
}

fn has_circle(mut forks: Vec<[usize; 2]>) -> bool {
    while let Some(last) = forks.iter().position(|&[_, to]| forks.iter().all(|&[from, _]| from != to)) {
        forks.swap_remove(last);
    }
    !forks.is_empty()
}

impl Gpu {
    pub fn exchange_capture_mode(&self, mode: &mut u32) -> Result {
        require(*mode <= RELAXED, Error::InvalidValue)?;
        *mode = THREAD_MODES.with(|modes| modes[self.config.vendor as usize].replace(*mode));
        Ok(())
    }

    pub fn begin_capture(&self, stream: StreamRef, mode: u32) -> Result {
        require(mode <= RELAXED, Error::InvalidValue)?;
        let state = &mut *self.state.lock();
        let handle = state.streams.resolve(stream)?;
        let stream = state.streams.get(handle);
        require(!stream.is_legacy(), Error::CaptureUnsupported)?;
        require(stream.capture.is_none(), Error::IllegalState)?;
        let id = new_handle() as u64;
        stream.capture = Some(Position { capture: id, branch: 0, after: Vec::new() });
        let (thread, nodes, forks) = (thread::current().id(), Vec::new(), Vec::new());
        state
            .captures
            .open
            .insert(id, Capture { mode, thread, nodes, objects: Vec::new(), branches: 1, forks, valid: true });
        Ok(())
    }

    /// The id of the stream's capture, and whether that is still valid.
    pub fn capture_of(&self, stream: StreamRef) -> Result<Option<(u64, bool)>> {
        let state = &mut *self.state.lock();
        let handle = state.streams.resolve(stream)?;
        let stream = state.streams.get(handle);
        let id = stream.capture.as_ref().map(|position| position.capture);
        if stream.is_legacy() {
            let device = stream.device;
            let mut blocking = state.streams.by_handle.values().filter(|other| other.blocks_legacy_stream_of(device));
            require(blocking.all(|other| other.capture.is_none()), Error::CaptureImplicit)?;
        }
        Ok(id.map(|id| (id, state.captures.open[&id].valid)))
    }

    /// The nodes that the stream's next one follows, in the stream's own array.
    pub fn capture_dependencies(&self, stream: StreamRef) -> Result<(*const usize, usize)> {
        let state = &mut *self.state.lock();
        let handle = state.streams.resolve(stream)?;
        let nodes = state.streams.get(handle).capture.as_ref().map_or(&[][..], |position| &position.after);
        Ok((nodes.as_ptr(), nodes.len()))
    }

    pub fn add_capture_dependencies(&self, stream: StreamRef, nodes: &[usize]) -> Result {
        let state = &mut *self.state.lock();
        let handle = state.streams.resolve(stream)?;
        let position = state.streams.get(handle).capture.as_mut().ok_or(Error::IllegalState)?;
        let known = state.captures.valid(position.capture)?.nodes.len();
        require(nodes.iter().all(|&node| node < known), Error::InvalidValue)?;
        position.after.extend(nodes);
        position.after.sort_unstable();
        position.after.dedup();
        Ok(())
    }

    /// While it is captured, a graph's handle is the capture's id.
    ///
    /// # Safety
    /// `object` must be from [`UserObject::create`], and not have been moved yet.
    pub unsafe fn retain_in_graph(&self, graph: usize, object: usize, references: u32, flags: u32) -> Result {
        require((references, flags) == (1, 1), Error::NotSupported)?;
        let state = &mut *self.state.lock();
        let capture = state.captures.valid(graph as u64)?;
        // SAFETY: passed on from the caller.
        capture.objects.push(*unsafe { Box::from_raw(object as *mut UserObject) });
        Ok(())
    }

    /// Returns the graph.
    pub fn end_capture(&self, stream: StreamRef) -> Result<usize> {
        let state = &mut *self.state.lock();
        let handle = state.streams.resolve(stream)?;
        let position = state.streams.get(handle).capture.clone().ok_or(Error::IllegalState)?;
        let id = position.capture;
        if position.branch != 0 {
            return state.captures.invalidate(id, Error::CaptureUnmatched);
        }
        let capture = state.captures.open.remove(&id).expect("a capturing stream has an open capture");
        for stream in state.streams.by_handle.values_mut() {
            stream.capture.take_if(|position| position.capture == id);
        }
        require(capture.mode == RELAXED || capture.thread == thread::current().id(), Error::CaptureWrongThread)?;
        require(capture.valid, Error::CaptureInvalidated)?;
        require(all_joined(&capture.nodes, &position.after), Error::CaptureUnjoined)?;
        if has_circle(capture.forks) {
            violation("captured streams have waited in a circle, which HIP follows until its stack overflows");
        }
        Ok(state.graphs.define(capture.nodes, capture.objects))
    }
}
