//! Messages through a pair of rings: each is its label and then its data.

use std::collections::VecDeque;

use rustix::event::PollFd;

use super::ring::Cursor;
use crate::lifeline::Lifeline;
use crate::{DEPTH, Error, Label, Pipe, Result, Socket};

/// Enough for a label and some data.
const LEAST_ROOM: usize = 64;
const DOORBELL: &[u8] = &[0];

struct Outgoing {
    label: Label,
    data: *const u8,
    /// `None` until the label is in the ring.
    written: Option<usize>,
}

pub struct SharedPipe {
    lifeline: Lifeline,
    writer: Cursor,
    reader: Cursor,
    outgoing: VecDeque<Outgoing>,
    /// The message that is arriving, and how much of it has.
    incoming: Option<(Label, usize)>,
}

// SAFETY: the pointers are to memory that is lent to the pipe, not to a thread.
unsafe impl Send for SharedPipe {}

impl SharedPipe {
    pub fn new(socket: Socket, (writer, reader): (Cursor, Cursor)) -> Self {
        let outgoing = VecDeque::with_capacity(DEPTH);
        Self { lifeline: Lifeline::new(socket), writer, reader, outgoing, incoming: None }
    }

    /// # Safety
    /// As for `receive`.
    unsafe fn read(&mut self, into: *mut u8, capacity: usize) -> Result<Option<Label>> {
        if self.incoming.is_none() && self.reader.available(Label::BYTES)? >= Label::BYTES {
            let mut label = [0; Label::BYTES];
            // SAFETY: that is the array's length.
            unsafe { self.reader.read(label.as_mut_ptr(), Label::BYTES) };
            self.incoming = Some((Label::from_bytes(label), 0));
        }
        let Some((label, arrived)) = &mut self.incoming else { return Ok(None) };
        let bytes = label.bytes as usize;
        if bytes > capacity {
            return Err(Error::TooLong { bytes, capacity });
        }
        loop {
            let wanted = (bytes - *arrived).min(self.reader.piece_bytes());
            let piece = self.reader.available(wanted)?.min(wanted);
            if piece == 0 && wanted > 0 {
                return Ok(None);
            }
            // SAFETY: the piece is within the message, which is within the capacity.
            unsafe { self.reader.read(into.add(*arrived), piece) };
            *arrived += piece;
            if self.reader.publish() {
                self.lifeline.tell(DOORBELL);
            }
            if *arrived == bytes {
                return Ok(self.incoming.take().map(|(label, _)| label));
            }
        }
    }
}

impl Pipe for SharedPipe {
    unsafe fn send(&mut self, label: Label, data: *const u8) -> Result<()> {
        self.outgoing.push_back(Outgoing { label, data, written: None });
        self.push().map(drop)
    }

    unsafe fn send_now(&mut self, label: Label, data: *const u8, spare: *mut u8) -> Result<()> {
        // SAFETY: what the ring does not take at once is moved to `spare`.
        let outcome = unsafe { self.send(label, data) };
        if let Some(last) = self.outgoing.back_mut() {
            let written = last.written.unwrap_or(0);
            // SAFETY: both hold the message.
            unsafe { data.add(written).copy_to_nonoverlapping(spare.add(written), label.bytes as usize - written) };
            last.data = spare;
        }
        outcome
    }

    unsafe fn send_lent(&mut self, label: Label, data: *const u8, _: *mut u8) -> Result<()> {
        // SAFETY: this pipe registers nothing.
        unsafe { self.send(label, data) }
    }

    fn push(&mut self) -> Result<usize> {
        while let Some(message) = self.outgoing.front_mut() {
            let (bytes, written) = (message.label.bytes as usize, message.written.unwrap_or(0));
            let wanted = (bytes - written).min(self.writer.piece_bytes());
            let room = self.writer.available(LEAST_ROOM + wanted)?;
            if room < LEAST_ROOM {
                return self.lifeline.check_if_due().map_or(Ok(self.outgoing.len()), |_| Err(Error::Closed));
            }
            let piece = wanted.min(room - Label::BYTES);
            // SAFETY: the label has that length, and the data was promised to `send`.
            unsafe {
                if message.written.is_none() {
                    self.writer.write(message.label.to_bytes().as_ptr(), Label::BYTES);
                }
                self.writer.write(message.data.add(written), piece);
            }
            message.written = Some(written + piece);
            if self.writer.publish() {
                self.lifeline.tell(DOORBELL);
            }
            if written + piece == bytes {
                self.outgoing.pop_front();
            }
        }
        Ok(0)
    }

    unsafe fn receive(&mut self, into: *mut u8, capacity: usize, _: bool) -> Result<Option<Label>> {
        // SAFETY: passed on from the caller.
        let label = unsafe { self.read(into, capacity) }?;
        if label.is_some() || self.lifeline.check_if_due().is_none() {
            return Ok(label);
        }
        // SAFETY: as above. The peer may have written more just before it left.
        unsafe { self.read(into, capacity) }?.map(Some).ok_or(Error::Closed)
    }

    fn prepare_to_sleep<'a>(&'a mut self, receiving: bool, files: &mut Vec<PollFd<'a>>) -> bool {
        let sending = !self.outgoing.is_empty();
        if !sending && !receiving {
            return true;
        }
        let awaited_bytes = if self.incoming.is_some() { 1 } else { Label::BYTES };
        // Old rings of the doorbell go first, lest the one that is asked for go with them.
        let may_sleep = self.lifeline.check().is_none()
            && (!sending || self.writer.may_sleep(LEAST_ROOM))
            && (!receiving || self.reader.may_sleep(awaited_bytes));
        files.push(self.lifeline.poll_file());
        may_sleep
    }
}
