//! One pipe's share of an endpoint: its tags, its operations and its registered memory.

mod writes;

use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFd;

use super::abi::*;
use super::alarm::Alarm;
use super::device::{DeviceSlots, Registered};
use super::endpoint::{Endpoint, Occupant, State, Status};
use super::library::{check, failure};
use super::memory::{Buffer, Cache, Span};
use super::protocol::{GRANT_BYTES, Grant, HEAD_BYTES, OPERATIONS, Operation, RECEIVES, TAG_INDEX_MASK};
use crate::opening::random;
use crate::{DEPTH, Error, Result};

/// How long a dropped pipe waits to get the caller's memory back, before it closes the endpoint.
const RECALL_TIME: Duration = Duration::from_millis(100);
/// The sleep of a pipe that the provider may not wake. It grows with the wait.
const NAPS: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(5));
/// Some providers can lose a wake-up between threads, and advise a time limit.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

pub struct Seat {
    pub endpoint: Arc<Endpoint>,
    pub index: usize,
    pub tag: u64,
    /// The peer's number in the endpoint, and its tag.
    pub peer: (u64, u64),
    /// The slots for heads and grants, and then perhaps a bounce buffer.
    buffers: Vec<Buffer>,
    /// Where the bodies are, if not in the caller's memory.
    device: Option<Registered>,
    sending_cache: Cache,
    receiving_cache: Cache,
    /// The operations that were last posted with the caller's memory.
    borrows: [bool; OPERATIONS],
    idle_since: Option<Instant>,
    alarm: Arc<Alarm>,
}

fn error(what: &str, code: c_int) -> Error {
    use libc::{ECANCELED, ECONNABORTED, ECONNRESET, ENOTCONN, EPIPE, ESHUTDOWN};
    let is_disconnection = matches!(code, ECANCELED | ECONNABORTED | ECONNRESET | ENOTCONN | EPIPE | ESHUTDOWN);
    if is_disconnection { Error::Closed } else { failure(what, code) }
}

fn next_nap(idle_since: &mut Option<Instant>) -> Duration {
    (idle_since.get_or_insert_with(Instant::now).elapsed() / 8).clamp(NAPS.0, NAPS.1)
}

impl Seat {
    /// `None` if the endpoint is full or closed.
    pub fn take(endpoint: &Arc<Endpoint>) -> Result<Option<Self>> {
        let tag = u64::from_le_bytes(random()?) & endpoint.domain.limits.tag_mask & !TAG_INDEX_MASK;
        let (slots, alarm) = (Buffer::new(&endpoint.domain, (RECEIVES + DEPTH) * HEAD_BYTES)?, Alarm::new()?);
        let mut state = endpoint.state.lock();
        let (Ok(_), Some(index)) = (state.handle(), state.seats.iter().position(Option::is_none)) else {
            return Ok(None);
        };
        state.seats[index] = Some(Occupant::new());
        Ok(Some(Self {
            endpoint: endpoint.clone(),
            index,
            tag,
            peer: (FI_ADDR_UNSPEC, 0),
            buffers: vec![slots],
            device: None,
            sending_cache: Cache::new(FI_SEND),
            receiving_cache: Cache::new(FI_RECV),
            borrows: [false; OPERATIONS],
            idle_since: None,
            alarm: Arc::new(alarm),
        }))
    }

    /// # Safety
    /// The slots must stay allocated while the seat lives.
    pub unsafe fn keep_bodies_in(&mut self, slots: DeviceSlots) -> Result<()> {
        // SAFETY: passed on from the caller.
        let (registered, region) = unsafe { Registered::new(&self.endpoint, slots) }?;
        let mut state = self.endpoint.state.lock();
        if self.endpoint.domain.limits.binds_registrations {
            // SAFETY: both are open, and the endpoint closes the region before itself.
            unsafe {
                check("fi_mr_bind", ((*(*region.fid()).ops).bind)(region.fid(), state.handle()?.cast(), 0))?;
                region.control("fi_mr_enable", FI_ENABLE, std::ptr::null_mut())?;
            }
        }
        self.device = Some(registered.named_by(&region));
        state.occupant(self.index).region = Some(region);
        Ok(())
    }

    pub fn has_device_memory(&self) -> bool {
        self.device.is_some()
    }

    /// The start of the memory for a head or a grant.
    pub fn slot(&self, operation: Operation, bytes: usize) -> Span {
        self.buffers[0].span(operation.index() * HEAD_BYTES, bytes).expect("the operation has a slot")
    }

    /// Memory for a body. It must not be asked for more while a receive is posted on it.
    pub fn bounce_buffer(&mut self, bytes: usize) -> Result<Span> {
        if self.buffers.get(1).is_none_or(|buffer| buffer.span(0, bytes).is_none()) {
            self.buffers.truncate(1);
            self.buffers.push(Buffer::new(&self.endpoint.domain, bytes.next_power_of_two())?);
        }
        Ok(self.buffers[1].span(0, bytes).expect("the buffer is long enough"))
    }

    /// The memory for the body of message `number`: its slot on the device, or else the caller's, which is registered.
    ///
    /// # Safety
    /// Without device memory, the pages of these bytes must stay mapped while the seat lives.
    pub unsafe fn borrow(&mut self, operation: Operation, number: u64, start: *mut u8, bytes: usize) -> Result<Span> {
        let is_inbound = operation.index() < RECEIVES;
        let cache = if is_inbound { &mut self.receiving_cache } else { &mut self.sending_cache };
        let span = match &self.device {
            Some(device) => device.span(is_inbound, number, bytes)?,
            // SAFETY: passed on from the caller.
            None => unsafe { cache.span(&self.endpoint.domain, start, bytes) }?,
        };
        self.borrows[operation.index()] = true;
        Ok(span)
    }

    /// Notes that the provider will not touch the caller's memory again for this operation.
    pub fn give_back(&mut self, operation: Operation) {
        self.borrows[operation.index()] = false;
    }

    /// False if it must be tried again later.
    ///
    /// # Safety
    /// The operation must not be posted already, and a flush takes the body that it is for. The span must be from this seat, and be left to the provider until
    /// the operation completes or the seat is dropped.
    pub unsafe fn post(&mut self, operation: Operation, Span { start, bytes, descriptor }: Span) -> Result<bool> {
        let mut state = self.endpoint.state.lock();
        let (handle, context) = (state.handle()?, self.endpoint.context(self.index, operation.index()));
        // SAFETY: the endpoint is open, and the caller vouches for the memory and the context.
        let status = unsafe {
            let calls = &*(*handle).tagged;
            let send = |to, flags| {
                let (range, mut descriptor) = (libc::iovec { iov_base: start.cast(), iov_len: bytes }, descriptor);
                let (msg_iov, desc, addr, tag) =
                    (&raw const range, &raw mut descriptor, self.peer.0, self.peer_tag(to));
                let message = fi_msg_tagged { msg_iov, desc, iov_count: 1, addr, tag, ignore: 0, context, data: 0 };
                (calls.sendmsg)(handle, &message, FI_COMPLETION | flags)
            };
            match operation {
                Operation::SendHead(number) => send(Operation::ReceiveHead(number), FI_TRANSMIT_COMPLETE),
                Operation::SendLabel(number) => send(Operation::ReceiveHead(number), 0),
                Operation::SendBody(_) => send(Operation::ReceiveBody, FI_TRANSMIT_COMPLETE),
                Operation::Flush => {
                    let device = self.device.as_ref().expect("only device memory is flushed");
                    let (from, to) = (device.name_of(start.addr() + bytes - 1), self.slot(Operation::ReceiveBody, 1));
                    self.borrows[operation.index()] = true;
                    ((*(*handle).rma).read)(
                        handle,
                        to.start,
                        1,
                        to.descriptor,
                        device.own_address,
                        from,
                        device.key,
                        context,
                    )
                }
                _ => {
                    let tag = self.tag | operation.index() as u64;
                    (calls.recv)(handle, start, bytes, descriptor, FI_ADDR_UNSPEC, tag, 0, context)
                }
            }
        };
        if status == 0 {
            state.occupant(self.index).statuses[operation.index()] = Status::Posted;
        }
        drop(state);
        self.was_accepted(status)
    }

    /// False if it must be tried again later.
    pub fn send_grant(&mut self, grant: Grant) -> Result<bool> {
        let (state, bytes) = (self.endpoint.state.lock(), grant.0.to_le_bytes());
        let (handle, tag) = (state.handle()?, self.peer_tag(Operation::ReceiveGrant));
        // SAFETY: the endpoint is open, and the call is done with the bytes when it returns.
        let status = unsafe { ((*(*handle).tagged).inject)(handle, bytes.as_ptr(), GRANT_BYTES, self.peer.0, tag) };
        drop(state);
        self.was_accepted(status)
    }

    fn peer_tag(&self, receive: Operation) -> u64 {
        self.peer.1 | receive.index() as u64
    }

    fn was_accepted(&mut self, status: isize) -> Result<bool> {
        match -status as c_int {
            0 => self.idle_since = None,
            FI_EAGAIN => {}
            code => return Err(error("posting a message", code)),
        }
        Ok(status == 0)
    }

    pub fn progress(&self) -> Result<()> {
        self.endpoint.progress(&mut self.endpoint.state.lock())
    }

    /// Takes the operation's completion, which has a receive's length. A failure stays.
    pub fn complete(&mut self, operation: Operation) -> Result<Option<usize>> {
        let mut state = self.endpoint.state.lock();
        let status = &mut state.occupant(self.index).statuses[operation.index()];
        match *status {
            Status::Idle | Status::Posted => Ok(None),
            Status::Failed(code) => Err(error("transferring a message", code)),
            Status::Done(bytes) => {
                (*status, self.borrows[operation.index()], self.idle_since) = (Status::Idle, false, None);
                Ok(Some(bytes))
            }
        }
    }

    /// Adds what to poll for, to sleep until one of these completes. With `must_retry`, the sleep is short.
    pub fn prepare_to_sleep<'a>(
        &'a mut self,
        mut awaited: impl Iterator<Item = Operation>,
        must_retry: bool,
        files: &mut Vec<PollFd<'a>>,
    ) -> bool {
        let mut state = self.endpoint.state.lock();
        if self.endpoint.progress(&mut state).is_err() || !self.endpoint.arm(&mut state) {
            return false;
        }
        let occupant = state.occupant(self.index);
        if awaited.any(|operation| matches!(occupant.statuses[operation.index()], Status::Done(_) | Status::Failed(_)))
        {
            return false;
        }
        let provider_file = self.endpoint.poll_file();
        let nap = next_nap(&mut self.idle_since);
        self.alarm.set(if must_retry || provider_file.is_none() { nap } else { LONGEST_SLEEP });
        occupant.alarm = Some(self.alarm.clone());
        files.extend(provider_file.into_iter().chain([self.alarm.poll_file()]));
        true
    }

    /// Adds what to poll for, to sleep for a short while whatever the provider does.
    pub fn prepare_to_nap<'a>(&'a mut self, files: &mut Vec<PollFd<'a>>) {
        self.alarm.set(next_nap(&mut self.idle_since));
        files.push(self.alarm.poll_file());
    }

    fn has_borrowed(&self, state: &mut State) -> bool {
        let statuses = state.occupant(self.index).statuses;
        statuses.into_iter().zip(self.borrows).any(|(status, borrows)| borrows && status == Status::Posted)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut state = self.endpoint.state.lock();
        if let Ok(handle) = state.handle() {
            let statuses = state.occupant(self.index).statuses;
            for receive in (0..RECEIVES).filter(|&receive| statuses[receive] == Status::Posted) {
                // SAFETY: the endpoint is open. Success or not, the receive's completion tells when it is over.
                unsafe { ((*(*handle).ops).cancel)(handle.cast(), self.endpoint.context(self.index, receive)) };
            }
            let start = Instant::now();
            while self.endpoint.progress(&mut state).is_ok()
                && self.has_borrowed(&mut state)
                && start.elapsed() < RECALL_TIME
            {
                parking_lot::MutexGuard::unlocked(&mut state, std::thread::yield_now);
            }
            if self.has_borrowed(&mut state) {
                state.close();
            }
        }
        state.awaited_chunks.retain(|&(seat, _)| seat != self.index);
        state.occupant(self.index).region = None;
        self.sending_cache.clear();
        self.receiving_cache.clear();
        state.occupant(self.index).left_behind = Some(std::mem::take(&mut self.buffers));
        state.free_if_vacated(self.index);
    }
}
