//! The sending half of a pipe.

use std::collections::VecDeque;

use super::halves::Sending;
use super::liaison::Liaison;
use super::memory::Span;
use super::protocol::Operation::{self, ReceiveGrant, SendBody, SendHead, SendLabel};
use super::protocol::{GRANT_BYTES, Grant, head_bytes, is_short};
use super::seat::Seat;
use crate::{Error, Label, Result};

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Waiting,
    Posted,
    Done,
}

struct Outgoing {
    label: Label,
    data: *const u8,
    head: Part,
    body: Part,
}

// SAFETY: the data is lent to the pipe, not to a thread.
unsafe impl Send for Outgoing {}

#[derive(Default)]
pub struct Sender {
    finished: u64,
    outgoing: VecDeque<Outgoing>,
    grant: Grant,
    awaits_grant: bool,
    /// The provider has refused an operation for now.
    must_retry: bool,
}

impl Sender {
    fn take_grant(&mut self, seat: &mut Seat) -> Result<()> {
        let slot = seat.slot(ReceiveGrant, GRANT_BYTES);
        if let Some(bytes) = seat.complete(ReceiveGrant)? {
            self.awaits_grant = false;
            // SAFETY: the provider has done with the slot.
            let grant = unsafe { Grant::read(slot.start) };
            if bytes != GRANT_BYTES || grant > Grant::new(self.finished + self.outgoing.len() as u64, false) {
                return Err(Error::invalid("a grant for messages that were never sent"));
            }
            self.grant = self.grant.max(grant);
        }
        // SAFETY: the slot is read only after the completion.
        self.awaits_grant = self.awaits_grant || unsafe { seat.post(ReceiveGrant, slot) }?;
        self.must_retry |= !self.awaits_grant;
        Ok(())
    }
}

impl Sending for Sender {
    const REGISTERS: bool = true;

    fn finished(&self) -> u64 {
        self.finished
    }

    fn unfinished(&self) -> usize {
        self.outgoing.len()
    }

    unsafe fn start(&mut self, _: Span, label: Label, data: *const u8) {
        let body = if is_short(label) { Part::Done } else { Part::Waiting };
        self.outgoing.push_back(Outgoing { label, data, head: Part::Waiting, body });
    }

    fn advance(&mut self, seat: &mut Seat, _: &mut Liaison) -> Result<()> {
        self.must_retry = false;
        self.take_grant(seat)?;
        for (number, message) in (self.finished..).zip(&mut self.outgoing) {
            for (part, operation) in [(&mut message.head, SendHead(number)), (&mut message.body, SendBody(number))] {
                if *part == Part::Posted && seat.complete(operation)?.is_some() {
                    *part = Part::Done;
                }
            }
            let (part, operation, span) = if message.head == Part::Waiting && self.grant.allows_head(number) {
                let head = if is_short(message.label) { SendHead(number) } else { SendLabel(number) };
                (&mut message.head, head, seat.slot(head, head_bytes(message.label)))
            } else if message.body == Part::Waiting && self.grant.allows_body(number) {
                // SAFETY: promised to `start`.
                let span = unsafe {
                    seat.borrow(SendBody(number), number, message.data.cast_mut(), message.label.bytes as usize)
                };
                (&mut message.body, SendBody(number), span?)
            } else {
                continue;
            };
            // SAFETY: the memory is left alone until the send has finished.
            if unsafe { seat.post(operation, span) }? {
                *part = Part::Posted;
            } else {
                self.must_retry = true;
            }
        }
        while self.outgoing.pop_front_if(|message| message.head == Part::Done && message.body == Part::Done).is_some() {
            self.finished += 1;
        }
        Ok(())
    }

    fn finish_up_to(&mut self, seat: &mut Seat, received: u64) {
        while self.finished < received && self.outgoing.pop_front().is_some() {
            seat.give_back(SendBody(self.finished));
            self.finished += 1;
        }
    }

    fn must_retry(&self) -> bool {
        self.must_retry
    }

    fn awaited(&self) -> impl Iterator<Item = Operation> {
        let numbers = (self.finished..).take(self.outgoing.len());
        numbers.flat_map(|number| [SendHead(number), SendBody(number), ReceiveGrant])
    }
}
