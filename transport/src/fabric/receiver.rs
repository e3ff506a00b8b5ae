//! The receiving half of a pipe.

use super::memory::Span;
use super::protocol::Operation::{self, ReceiveBody, ReceiveHead};
use super::protocol::{Grant, HEAD_BYTES, WINDOW, head_bytes, is_short};
use super::seat::Seat;
use crate::{Error, Label, Result};

#[derive(Default)]
pub struct Receiver {
    /// How many messages have been handed over, which is the number of the next.
    pub received: u64,
    /// The number of the first head that has no receive posted yet.
    posted: u64,
    granted: Grant,
    /// Set once the next message's head has come.
    label: Option<Label>,
    /// Set once the receive for its body is posted.
    body: Option<Span>,
    /// The provider has refused an operation for now.
    pub must_retry: bool,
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

    /// # Safety
    /// As for `Pipe::receive`.
    pub unsafe fn advance(
        &mut self,
        seat: &mut Seat,
        into: *mut u8,
        capacity: usize,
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
        } else if let Some(body) = self.body {
            match seat.complete(ReceiveBody)? {
                None => return granting.map(|()| None),
                Some(arrived) if arrived == bytes => body.start,
                Some(_) => return Err(Error::invalid("less data than its label says")),
            }
        } else {
            // SAFETY: the message fits, and the caller leaves its memory to the pipe until it has a label.
            unsafe {
                let span = if lasts { seat.borrow(ReceiveBody, into, bytes) } else { seat.bounce_buffer(bytes) }?;
                self.body = seat.post(ReceiveBody, span)?.then_some(span);
            }
            self.must_retry |= self.body.is_none();
            return self.grant(seat).map(|()| None);
        };
        if data != into {
            // SAFETY: the provider has done with the data, and the message fits.
            unsafe { into.copy_from_nonoverlapping(data, bytes) };
        }
        (self.received, self.label, self.body) = (self.received + 1, None, None);
        Ok(Some(label))
    }

    fn take_head(&mut self, seat: &mut Seat) -> Result<Option<Label>> {
        let operation = ReceiveHead(self.received);
        if self.label.is_none()
            && let Some(bytes) = seat.complete(operation)?
        {
            // SAFETY: the provider has done with the slot.
            let label = Label::from_bytes(unsafe { seat.slot(operation, Label::BYTES).start.cast::<[u8; _]>().read() });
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

    pub fn awaited(&self) -> Operation {
        if self.body.is_some() { ReceiveBody } else { ReceiveHead(self.received) }
    }
}
