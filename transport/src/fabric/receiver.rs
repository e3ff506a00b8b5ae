//! The receiving half of a pipe.

use super::halves::Receiving;
use super::liaison::Liaison;
use super::memory::Span;
use super::protocol::Operation::{self, Flush, ReceiveBody, ReceiveHead};
use super::protocol::{Grant, HEAD_BYTES, WINDOW, head_bytes, is_short};
use super::seat::Seat;
use crate::{Error, Label, Result};

#[derive(Default)]
pub struct Receiver {
    received: u64,
    /// The number of the first head that has no receive posted yet.
    posted: u64,
    granted: Grant,
    /// Set once the next message's head has come.
    label: Option<Label>,
    /// Set once the receive for its body is posted.
    body: Option<Span>,
    /// Set once that body is in device memory: whether its flush is posted.
    flush: Option<bool>,
    /// The provider has refused an operation for now.
    must_retry: bool,
}

// SAFETY: the pointers are to memory that is lent to the pipe or its own, not a thread's.
unsafe impl Send for Receiver {}

impl Receiver {
    pub fn fill_window(&mut self, seat: &mut Seat) -> Result<()> {
        while self.posted < self.received + WINDOW as u64 {
            // SAFETY: the slot's last message has been handed over, and it is read only after the completion.
            if !unsafe { seat.post(ReceiveHead(self.posted), seat.slot(ReceiveHead(self.posted), HEAD_BYTES)) }? {
                self.must_retry = true;
                break;
            }
            self.posted += 1;
        }
        Ok(())
    }

    /// The completion goes to host memory, and may overtake the writes to the device. A read through the same adapter
    /// cannot, so once that has ended a running kernel sees them.
    fn take_device_body(&mut self, seat: &mut Seat, body: Span) -> Result<bool> {
        if self.flush.is_none() && has_arrived(seat, body)? {
            self.flush = Some(false);
        }
        if self.flush == Some(false) {
            // SAFETY: it is not posted, and it is for this body.
            let is_posted = unsafe { seat.post(Flush, body) }?;
            (self.flush, self.must_retry) = (Some(is_posted), self.must_retry || !is_posted);
        }
        Ok(self.flush == Some(true) && seat.complete(Flush)?.is_some())
    }

    fn take_head(&mut self, seat: &mut Seat) -> Result<Option<Label>> {
        let operation = ReceiveHead(self.received);
        if self.label.is_none()
            && let Some(bytes) = seat.complete(operation)?
        {
            // SAFETY: the provider has done with the slot.
            let label = unsafe { Label::read(seat.slot(operation, Label::BYTES).start) };
            if bytes != head_bytes(label) {
                return Err(Error::invalid("a head that does not match its label"));
            }
            self.label = Some(label);
        }
        Ok(self.label)
    }

    /// Tells the sender how far this has come, if it waits for that or soon would.
    fn grant(&mut self, seat: &mut Seat) -> Result<()> {
        let grant = Grant::new(self.received, self.body.is_some());
        let is_window_half_used = self.received >= self.granted.received() + WINDOW as u64 / 2;
        if grant > self.granted && (self.body.is_some() || is_window_half_used) {
            if seat.send_grant(grant)? {
                self.granted = grant;
            } else {
                self.must_retry = true;
            }
        }
        Ok(())
    }
}

impl Receiving for Receiver {
    fn received(&self) -> u64 {
        self.received
    }

    unsafe fn advance(
        &mut self,
        seat: &mut Seat,
        _: &Liaison,
        (into, capacity): (*mut u8, usize),
        lasts: bool,
    ) -> Result<Option<Label>> {
        self.must_retry = false;
        self.fill_window(seat)?;
        // A sender that has left cannot take a grant, yet its last messages may be here.
        let granting = self.grant(seat);
        let Some(label) = self.take_head(seat)? else { return granting.map(|()| None) };
        let bytes = label.bytes as usize;
        if bytes > capacity {
            return Err(Error::TooLong { bytes, capacity });
        }
        let data = if is_short(label) {
            seat.slot(ReceiveHead(self.received), HEAD_BYTES).start.wrapping_add(Label::BYTES)
        } else if let (Some(body), true) = (self.body, seat.has_device_memory()) {
            if !self.take_device_body(seat, body)? {
                return if self.flush.is_some() { Ok(None) } else { granting.map(|()| None) };
            }
            into
        } else if let Some(body) = self.body {
            if !has_arrived(seat, body)? {
                return granting.map(|()| None);
            }
            body.start
        } else {
            // SAFETY: the message fits, and the caller leaves its memory to the pipe until it has a label.
            unsafe {
                let span = if lasts || seat.has_device_memory() {
                    seat.borrow(ReceiveBody, self.received, into, bytes)
                } else {
                    seat.bounce_buffer(bytes)
                }?;
                self.body = seat.post(ReceiveBody, span)?.then_some(span);
            }
            self.must_retry |= self.body.is_none();
            return self.grant(seat).map(|()| None);
        };
        if data != into {
            // SAFETY: the provider has done with the data, and the message fits.
            unsafe { into.copy_from_nonoverlapping(data, bytes) };
        }
        (self.received, self.label, self.body, self.flush) = (self.received + 1, None, None, None);
        Ok(Some(label))
    }

    fn must_retry(&self) -> bool {
        self.must_retry
    }

    fn awaited(&self) -> Operation {
        match (self.body, self.flush) {
            (None, _) => ReceiveHead(self.received),
            (_, None) => ReceiveBody,
            _ => Flush,
        }
    }
}

fn has_arrived(seat: &mut Seat, body: Span) -> Result<bool> {
    match seat.complete(ReceiveBody)? {
        Some(bytes) if bytes != body.bytes => Err(Error::invalid("less data than its label says")),
        arrived => Ok(arrived.is_some()),
    }
}
