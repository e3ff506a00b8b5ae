//! Streams and events.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};

use crate::capture::Position;
use crate::config::{Config, Vendor};
use crate::error::{Error, Result, require, violation};
use crate::gpu::{Gpu, State};
use crate::queues::{Ticket, Work};

/// A stream as a call names it: the default streams are those of the caller's current device.
#[derive(Clone, Copy)]
pub struct StreamRef {
    pub handle: usize,
    pub current: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    Legacy,
    /// Takes turns with the legacy stream.
    Blocking,
    NonBlocking,
}

pub struct Stream {
    pub device: usize,
    pub queue: usize,
    pub last: Ticket,
    pub capture: Option<Position>,
    order: Order,
}

impl Stream {
    pub fn is_legacy(&self) -> bool {
        self.order == Order::Legacy
    }

    pub fn blocks_legacy_stream_of(&self, device: usize) -> bool {
        self.order == Order::Blocking && self.device == device
    }
}

#[derive(Clone)]
enum Record {
    Never,
    Queued(Ticket),
    Captured(Position),
}

struct Event {
    device: usize,
    record: Record,
    /// The stream of its last record, which HIP looks at whenever the event is used.
    tied_to: Option<usize>,
}

pub struct Streams {
    pub by_handle: BTreeMap<usize, Stream>,
    legacy: Vec<usize>,
    per_thread: HashMap<(ThreadId, usize), usize>,
    events: HashMap<usize, Event>,
    queues: usize,
}

/// Unique among all kinds of object and both vendors, so that a stale or mistaken handle is always noticed.
pub fn new_handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(16, Relaxed)
}

pub fn stale(kind: &str, handle: usize) -> ! {
    violation(format_args!("{handle:#x} is not a live {kind}"))
}

impl Streams {
    pub fn new(config: &Config) -> Self {
        let mut streams = Self {
            by_handle: BTreeMap::new(),
            legacy: Vec::new(),
            per_thread: HashMap::new(),
            events: HashMap::new(),
            queues: config.queues,
        };
        streams.legacy = (0..config.devices).map(|device| streams.create(device, Order::Legacy)).collect();
        streams
    }

    fn create(&mut self, device: usize, order: Order) -> usize {
        let users = |&queue: &usize| self.by_handle.values().filter(|s| (s.device, s.queue) == (device, queue)).count();
        let queue = (0..self.queues).min_by_key(users).unwrap_or(0);
        let handle = new_handle();
        self.by_handle.insert(handle, Stream { device, queue, last: Ticket::default(), capture: None, order });
        handle
    }

    pub fn resolve(&mut self, stream: StreamRef) -> Result<usize> {
        let current = stream.current.ok_or(Error::InvalidContext);
        match stream.handle {
            0 | 1 => Ok(self.legacy[current?]),
            2 => {
                let key = (thread::current().id(), current?);
                let handle = self.per_thread.get(&key).copied().unwrap_or_else(|| self.create(key.1, Order::Blocking));
                self.per_thread.insert(key, handle);
                Ok(handle)
            }
            handle => Ok(handle),
        }
    }

    pub fn get(&mut self, handle: usize) -> &mut Stream {
        self.by_handle.get_mut(&handle).unwrap_or_else(|| stale("stream", handle))
    }

    fn event(&mut self, handle: usize) -> &mut Event {
        self.events.get_mut(&handle).unwrap_or_else(|| stale("event", handle))
    }
}

impl State {
    /// What the next work on a stream that is not capturing has to wait for.
    pub fn predecessors(&mut self, handle: usize) -> Result<Vec<Ticket>> {
        let &mut Stream { device, last, order, .. } = self.streams.get(handle);
        let mut after = vec![last];
        match order {
            Order::Legacy => {
                self.refuse_if_capturing(|stream| stream.blocks_legacy_stream_of(device), Error::CaptureImplicit)?;
                let blocking = self.streams.by_handle.values().filter(|stream| stream.blocks_legacy_stream_of(device));
                after.extend(blocking.map(|stream| stream.last));
            }
            Order::Blocking => after.push(self.streams.get(self.streams.legacy[device]).last),
            Order::NonBlocking => {}
        }
        Ok(after)
    }

    /// What a host thread that synchronises with the stream waits for.
    fn awaited_in_stream(&mut self, stream: StreamRef) -> Result<Vec<Ticket>> {
        let handle = self.streams.resolve(stream)?;
        if let Some(Position { capture, .. }) = self.streams.get(handle).capture {
            return self.captures.invalidate(capture, Error::CaptureUnsupported);
        }
        self.check_unsafe_call()?;
        let mut tickets = self.predecessors(handle)?;
        if !self.streams.get(handle).is_legacy() {
            tickets.truncate(1);
        }
        Ok(tickets)
    }

    fn awaited_in_event(&mut self, event: usize) -> Result<Ticket> {
        if let Some(handle) = self.streams.event(event).tied_to {
            let stream = self.streams.by_handle.get(&handle);
            let stream =
                stream.unwrap_or_else(|| violation("HIP reads the destroyed stream of an event's last record"));
            if let Some(Position { capture, .. }) = stream.capture {
                return self.captures.invalidate(capture, Error::CapturedEvent);
            }
        }
        match self.streams.event(event).record {
            Record::Never => self.check_unsafe_call().map(|()| Ticket::default()),
            Record::Queued(ticket) => self.check_unsafe_call().map(|()| ticket),
            Record::Captured(Position { capture, .. }) => self.captures.invalidate(capture, Error::CapturedEvent),
        }
    }
}

impl Gpu {
    pub fn enqueue(&self, state: &mut State, handle: usize, work: Work, also_after: &[Ticket]) -> Result<Ticket> {
        let mut after = state.predecessors(handle)?;
        after.extend(also_after);
        let stream = state.streams.get(handle);
        stream.last = state.queues.push(stream.device, stream.queue, work, after);
        self.work_arrived.notify_one();
        Ok(stream.last)
    }

    /// Queues the work, or adds it to the stream's capture.
    pub fn submit(&self, stream: StreamRef, work: Work) -> Result<Ticket> {
        let state = &mut *self.state.lock();
        let handle = state.streams.resolve(stream)?;
        let stream = state.streams.get(handle);
        if let Work::Kernel(launch) = &work {
            require(launch.function.device == stream.device, Error::InvalidHandle)?;
        }
        match &mut stream.capture {
            Some(position) => state.captures.add(position, stream.device, work).map(|()| Ticket::default()),
            None => self.enqueue(state, handle, work, &[]),
        }
    }

    pub fn create_stream(&self, device: usize, flags: u32) -> Result<usize> {
        let order = *[Order::Blocking, Order::NonBlocking].get(flags as usize).ok_or(Error::InvalidValue)?;
        Ok(self.state.lock().streams.create(device, order))
    }

    /// Work that is already queued still runs.
    pub fn destroy_stream(&self, handle: usize) -> Result {
        require(handle > 2, Error::InvalidHandle)?;
        let mut state = self.state.lock();
        match state.streams.by_handle.remove(&handle).unwrap_or_else(|| stale("stream", handle)).capture {
            Some(position) if position.branch == 0 => violation("a stream is destroyed while it captures"),
            _ => Ok(()),
        }
    }

    pub fn synchronize_stream(&self, stream: StreamRef) -> Result {
        let mut state = self.state.lock();
        for ticket in state.awaited_in_stream(stream)? {
            self.wait_for(&mut state, ticket);
        }
        Ok(())
    }

    pub fn query_stream(&self, stream: StreamRef) -> Result {
        let mut state = self.state.lock();
        let tickets = state.awaited_in_stream(stream)?;
        require(tickets.into_iter().all(|ticket| state.queues.is_finished(ticket)), Error::NotReady)
    }

    pub fn stream_id(&self, stream: StreamRef) -> Result<u64> {
        let state = &mut *self.state.lock();
        let handle = state.streams.resolve(stream)?;
        match state.streams.get(handle).capture {
            Some(Position { capture, .. }) => state.captures.invalidate(capture, Error::CaptureUnsupported),
            None => Ok(handle as u64),
        }
    }

    pub fn create_event(&self, device: usize) -> usize {
        let handle = new_handle();
        self.state.lock().streams.events.insert(handle, Event { device, record: Record::Never, tied_to: None });
        handle
    }

    pub fn destroy_event(&self, event: usize) {
        self.state.lock().streams.events.remove(&event).unwrap_or_else(|| stale("event", event));
    }

    pub fn record_event(&self, event: usize, stream: StreamRef) -> Result {
        let state = &mut *self.state.lock();
        let handle = state.streams.resolve(stream)?;
        require(state.streams.event(event).device == state.streams.get(handle).device, Error::InvalidHandle)?;
        state.streams.event(event).record = match state.streams.get(handle).capture.clone() {
            Some(position) => Record::Captured(position),
            None => Record::Queued(self.enqueue(state, handle, Work::Marker, &[])?),
        };
        state.streams.event(event).tied_to = (self.config.vendor == Vendor::Hip).then_some(handle);
        Ok(())
    }

    /// Makes the event stand for the stream's last job.
    pub fn bind_event(&self, event: usize, stream: StreamRef) -> Result {
        let streams = &mut self.state.lock().streams;
        let handle = streams.resolve(stream)?;
        streams.event(event).record = Record::Queued(streams.get(handle).last);
        Ok(())
    }

    pub fn wait_event(&self, stream: StreamRef, event: usize, flags: u32) -> Result {
        require(flags == 0, Error::NotSupported)?;
        let state = &mut *self.state.lock();
        let handle = state.streams.resolve(stream)?;
        let record = state.streams.event(event).record.clone();
        let tied_to = state.streams.event(event).tied_to.and_then(|it| state.streams.by_handle.get(&it));
        let is_isolated = tied_to.is_some_and(|it| it.capture.is_some());
        let stream = state.streams.get(handle);
        match (record, &stream.capture) {
            (Record::Queued(_), None) if is_isolated => Err(Error::CaptureIsolation),
            (Record::Never, _) => Ok(()),
            (Record::Queued(ticket), None) => self.enqueue(state, handle, Work::Marker, &[ticket]).map(drop),
            (Record::Queued(_), Some(own)) => state.captures.invalidate(own.capture, Error::CaptureIsolation),
            (Record::Captured(position), _) => state.captures.join(stream, position),
        }
    }

    pub fn synchronize_event(&self, event: usize) -> Result {
        let mut state = self.state.lock();
        let ticket = state.awaited_in_event(event)?;
        self.wait_for(&mut state, ticket);
        Ok(())
    }

    pub fn query_event(&self, event: usize) -> Result {
        let mut state = self.state.lock();
        let ticket = state.awaited_in_event(event)?;
        require(state.queues.is_finished(ticket), Error::NotReady)
    }
}
