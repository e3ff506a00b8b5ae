//! How messages cross a provider that is a stream of bytes, where each operation costs system calls at both ends.
//!
//! The sender writes straight from the caller's memory into a ring that the receiver owns, so a message is one operation
//! and not six. A long one is several *chunks*, and the first begins with the label. A chunk may overhang the ring's
//! end, and then the next is at its start. Credit returns on the pipe's socket: a connection that is closed with some
//! of it unread would be reset, and lose the sender's last messages.

use std::collections::VecDeque;

use super::abi::{FI_INJECT, FI_TRANSMIT_COMPLETE};
use super::halves::{Receiving, Sending};
use super::landing::Chunk;
use super::liaison::Liaison;
use super::memory::Span;
use super::protocol::Operation::{self, Landing, ReceiveHead, Write};
use super::protocol::{HEAD_BYTES, SHORT_BYTES, WRITES, is_short};
use super::seat::Seat;
use crate::{DEPTH, Error, Label, Result, Socket};

/// Of an endpoint's first rings, and the least.
const RING_BYTES: (usize, usize) = (1 << 20, 64 << 10);
const LINE_BYTES: usize = 64;
const SEAL_BYTES: usize = 8;
const LEAST_UNACKNOWLEDGED_BYTES: usize = 32 << 10;

const _: () = assert!(Label::BYTES + SHORT_BYTES + SEAL_BYTES <= HEAD_BYTES && SHORT_BYTES <= RING_BYTES.1 / 4);

/// What a writer needs to know of a ring.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ring {
    pub bytes: usize,
    pub address: u64,
    pub key: u64,
    /// For the [seals](super::landing).
    pub secret: u64,
}

impl Ring {
    /// Eight rings have the full size, and the next as many again half of it, and so on.
    pub fn bytes_after(earlier: usize) -> usize {
        (RING_BYTES.0 >> (earlier / 4).max(1).ilog2()).max(RING_BYTES.1)
    }

    pub fn is_valid(&self) -> bool {
        self.bytes.is_power_of_two() && (RING_BYTES.1..=RING_BYTES.0).contains(&self.bytes)
    }

    /// With the overhang.
    pub const fn memory_bytes(bytes: usize) -> usize {
        bytes + bytes / 4 + LINE_BYTES
    }
}

/// How far an end has come in a ring.
#[derive(Clone, Copy)]
pub struct Cursor {
    ring_bytes: usize,
    position: u64,
    seal: u64,
}

impl Cursor {
    fn new(ring: Ring) -> Self {
        Self { ring_bytes: ring.bytes, position: 0, seal: ring.secret }
    }

    pub fn offset(self) -> usize {
        self.position as usize & (self.ring_bytes - 1)
    }

    pub fn seal(self) -> [u8; SEAL_BYTES] {
        self.seal.to_le_bytes()
    }

    /// The next chunk's bytes of label and of data, when so many of a message's are done.
    pub fn chunk(self, label: Label, done: usize) -> (usize, usize) {
        (if done == 0 { Label::BYTES } else { 0 }, (label.bytes as usize - done).min(self.ring_bytes / 4))
    }

    /// Past a chunk of so many bytes and its seal.
    fn after(self, bytes: usize) -> Self {
        let step = (bytes + SEAL_BYTES).next_multiple_of(LINE_BYTES).min(self.ring_bytes - self.offset());
        Self { position: self.position + step as u64, seal: self.seal.wrapping_add(1), ..self }
    }
}

struct Outgoing {
    label: Label,
    /// Has the label, and a short message's data.
    head: Span,
    data: *const u8,
    written: usize,
    /// Set once all its writes are posted: how many writes must complete before it is finished.
    end: Option<u64>,
}

// SAFETY: the pointers are to memory that is lent to the pipe or its own, not a thread's.
unsafe impl Send for Outgoing {}

/// At most what the seal and the provider add to a write.
const FRAMING_BYTES: usize = 128;

pub struct Writer {
    ring: Ring,
    cursor: Cursor,
    finished: u64,
    outgoing: VecDeque<Outgoing>,
    /// Writes that have been posted, and that have completed.
    posted: u64,
    completed: u64,
    unacknowledged: usize,
    /// What the kernel is sure to take. Beyond that a write asks to be acknowledged, since a provider that has found its
    /// socket full may report a completion and still hold the last bytes.
    most_unacknowledged: usize,
    /// The credit that a chunk waits for.
    wanted_credit: Option<u64>,
    must_retry: bool,
}

impl Writer {
    /// The pipe's socket takes the route of the provider's, so their buffers start alike. Other pipes share that one.
    pub fn new(ring: Ring, socket: &Socket) -> Self {
        let buffer_bytes = rustix::net::sockopt::socket_send_buffer_size(socket).unwrap_or(0);
        Self {
            most_unacknowledged: (buffer_bytes / 4).max(LEAST_UNACKNOWLEDGED_BYTES),
            ring,
            cursor: Cursor::new(ring),
            finished: 0,
            outgoing: VecDeque::with_capacity(DEPTH),
            posted: 0,
            completed: 0,
            unacknowledged: 0,
            wanted_credit: None,
            must_retry: false,
        }
    }

    /// False if there is no chunk to write, or it must wait.
    fn write_chunk(&mut self, seat: &mut Seat, liaison: &mut Liaison) -> Result<bool> {
        let message = self.outgoing.iter_mut().find(|message| message.end.is_none());
        let Some(message) = message.filter(|_| self.posted - self.completed < WRITES as u64) else { return Ok(false) };
        let (label_bytes, data_bytes) = self.cursor.chunk(message.label, message.written);
        let (bytes, is_last) = (label_bytes + data_bytes, message.written + data_bytes == message.label.bytes as usize);
        let next = self.cursor.after(bytes);
        let credit = next.position.saturating_sub(self.ring.bytes as u64);
        if liaison.heard.credit < credit {
            liaison.listen();
        }
        if liaison.heard.credit < credit {
            self.wanted_credit = Some(credit);
            return Ok(false);
        }
        let (head, place) =
            (message.head.start, (self.ring.address.wrapping_add(self.cursor.offset() as u64), self.ring.key));
        let is_short = is_short(message.label);
        // A pipe with a ring posts no receives, so their slots are free.
        let seal =
            if is_short { head.wrapping_add(bytes) } else { seat.slot(ReceiveHead(self.posted), SEAL_BYTES).start };
        let whole = [(head.cast_const(), bytes + SEAL_BYTES)];
        let parts = [
            (head.cast_const(), label_bytes),
            (message.data.wrapping_add(message.written), data_bytes),
            (seal, SEAL_BYTES),
        ];
        let needs_receipt = is_last && self.unacknowledged + bytes + FRAMING_BYTES > self.most_unacknowledged;
        // The provider copies an injected message, so its send need not wait for the completion.
        let is_injected = is_short && !needs_receipt && whole[0].1 <= seat.endpoint.domain.limits.injected_bytes;
        let manner = if is_injected {
            FI_INJECT
        } else if needs_receipt {
            FI_TRANSMIT_COMPLETE
        } else {
            0
        };
        // SAFETY: the last write with this operation or these slots has completed, and they and the data are left
        // alone until this one has.
        self.must_retry = !unsafe {
            seal.cast::<[u8; SEAL_BYTES]>().write(self.cursor.seal());
            match is_short {
                true => seat.write(Write(self.posted), &whole, place, manner),
                false => seat.write(Write(self.posted), &parts[usize::from(label_bytes == 0)..], place, manner),
            }
        }?;
        if !self.must_retry {
            (self.cursor, self.posted) = (next, self.posted + 1);
            self.unacknowledged = if needs_receipt { 0 } else { self.unacknowledged + bytes + FRAMING_BYTES };
            (message.written, message.end) =
                (message.written + data_bytes, is_last.then_some(if is_injected { 0 } else { self.posted }));
        }
        Ok(!self.must_retry)
    }
}

impl Sending for Writer {
    const REGISTERS: bool = false;

    fn finished(&self) -> u64 {
        self.finished
    }

    fn unfinished(&self) -> usize {
        self.outgoing.len()
    }

    unsafe fn start(&mut self, head: Span, label: Label, data: *const u8) {
        self.outgoing.push_back(Outgoing { label, head, data, written: 0, end: None });
    }

    fn advance(&mut self, seat: &mut Seat, liaison: &mut Liaison) -> Result<()> {
        self.wanted_credit = None;
        while self.completed < self.posted && seat.complete(Write(self.completed))?.is_some() {
            self.completed += 1;
        }
        while self.write_chunk(seat, liaison)? {}
        while self.outgoing.pop_front_if(|message| message.end.is_some_and(|end| end <= self.completed)).is_some() {
            self.finished += 1;
        }
        Ok(())
    }

    fn finish_up_to(&mut self, seat: &mut Seat, received: u64) {
        while self.finished < received
            && let Some(message) = self.outgoing.pop_front()
        {
            (self.completed..message.end.unwrap_or(0)).for_each(|write| seat.give_back(Write(write)));
            self.finished += 1;
        }
    }

    fn can_go_on(&self, liaison: &Liaison) -> bool {
        self.wanted_credit.is_some_and(|credit| liaison.heard.credit >= credit)
    }

    fn must_retry(&self) -> bool {
        self.must_retry
    }

    fn awaited(&self) -> impl Iterator<Item = Operation> {
        (self.completed < self.posted).then_some(Write(self.completed)).into_iter()
    }
}

pub struct Reader {
    next: Chunk,
    credited: u64,
    received: u64,
    /// Whether it has found that the next chunk has yet to come.
    is_waiting: bool,
}

impl Reader {
    /// # Safety
    /// That must be the ring of the seat that it is used with.
    pub unsafe fn new(start: *const u8, ring: Ring) -> Self {
        let next = Chunk { ring: start, cursor: Cursor::new(ring), begun: None };
        Self { next, credited: 0, received: 0, is_waiting: false }
    }
}

impl Receiving for Reader {
    fn received(&self) -> u64 {
        self.received
    }

    unsafe fn advance(
        &mut self,
        seat: &mut Seat,
        liaison: &Liaison,
        (into, capacity): (*mut u8, usize),
        _: bool,
    ) -> Result<Option<Label>> {
        loop {
            // SAFETY: promised to `new`.
            let landed = unsafe { seat.await_chunk(self.next) };
            self.is_waiting = landed.is_none();
            let Some((label, done)) = landed else { return Ok(None) };
            if label.bytes as usize > capacity {
                return Err(Error::TooLong { bytes: label.bytes as usize, capacity });
            }
            let (label_bytes, data_bytes) = self.next.cursor.chunk(label, done);
            // SAFETY: the provider has done with the chunk, and the message fits.
            unsafe { into.add(done).copy_from_nonoverlapping(self.next.start().add(label_bytes), data_bytes) };
            let cursor = self.next.cursor.after(label_bytes + data_bytes);
            if cursor.position - self.credited >= cursor.ring_bytes as u64 / 2 {
                self.credited = cursor.position;
                liaison.give_credit(self.credited);
            }
            let begun = Some((label, done + data_bytes)).filter(|&(_, done)| done < label.bytes as usize);
            self.next = Chunk { cursor, begun, ..self.next };
            if begun.is_none() {
                self.received += 1;
                return Ok(Some(label));
            }
        }
    }

    fn must_retry(&self) -> bool {
        !self.is_waiting
    }

    fn awaited(&self) -> Operation {
        Landing
    }
}
