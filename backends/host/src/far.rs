//! A pipe as a FIFO: the link to a rank of another island.

use anyccl_transport::{DEPTH, Error, Label, Pipe, Result};
use rustix::event::PollFd;

use crate::allocation::zeros;

pub struct FarLink {
    /// First, since it may still be using the memory.
    pipe: Option<Box<dyn Pipe>>,
    /// `DEPTH` outgoing messages and an incoming one. Only what is used of them takes memory.
    memory: Vec<u8>,
    message_bytes: usize,
    sent: usize,
    unfinished: usize,
    /// Whether an unfinished send may be reading the caller's memory.
    has_loan: bool,
    /// Whether the next message is in `memory`.
    has_arrived: bool,
    /// Whether a lane has found no message since this was last cleared.
    pub is_awaited: bool,
    pub peer: usize,
}

impl FarLink {
    pub fn new(pipe: Box<dyn Pipe>, peer: usize, message_bytes: usize) -> anyccl_core::Result<Self> {
        let memory =
            zeros((DEPTH + 1) * message_bytes + 64).map_err(anyccl_core::Error::system("make room for messages"))?;
        Ok(Self {
            pipe: Some(pipe),
            memory,
            message_bytes,
            sent: 0,
            unfinished: 0,
            has_loan: false,
            has_arrived: false,
            is_awaited: false,
            peer,
        })
    }

    fn pipe(&mut self) -> Result<&mut Box<dyn Pipe>> {
        self.pipe.as_mut().ok_or(Error::Closed)
    }

    fn slot(&mut self, slot: usize) -> *mut u8 {
        let start = self.memory.as_mut_ptr();
        start.wrapping_add(start.align_offset(64) + slot * self.message_bytes)
    }

    /// Where the next message may be written, if there is room for it.
    pub fn room(&mut self) -> Result<Option<*mut u8>> {
        if self.unfinished == DEPTH {
            self.push()?;
        }
        Ok((self.unfinished < DEPTH).then(|| self.slot(self.sent % DEPTH)))
    }

    /// Sends a message, after [`room`](Self::room) has found some.
    ///
    /// # Safety
    /// `data` must be that room, or valid for the label's bytes, which fit a message. If it `is_lent`, it must stay
    /// valid and unchanged until [`repay`](Self::repay) succeeds or the link is closed.
    pub unsafe fn send(&mut self, label: Label, data: *const u8, is_lent: bool) -> Result<()> {
        assert!(label.bytes as usize <= self.message_bytes && self.unfinished < DEPTH);
        let room = self.slot(self.sent % DEPTH);
        self.sent += 1;
        self.has_loan |= is_lent;
        let pipe = self.pipe()?;
        // SAFETY: the room is not used again until this send has finished.
        unsafe {
            match is_lent {
                _ if data == room => pipe.send(label, room),
                true => pipe.send_lent(label, data, room),
                false => pipe.send_now(label, data, room),
            }
        }?;
        self.unfinished += 1;
        self.push().map(drop)
    }

    /// Carries on sending, and returns whether anything is left.
    pub fn push(&mut self) -> Result<bool> {
        if self.unfinished > 0 {
            self.unfinished = self.pipe()?.push()?;
        }
        Ok(self.unfinished > 0)
    }

    /// `Some` once the link is done with all memory that was lent to it.
    pub fn repay(&mut self) -> Result<Option<()>> {
        self.has_loan = self.has_loan && self.push()?;
        Ok((!self.has_loan).then_some(()))
    }

    pub fn is_busy(&self) -> bool {
        self.is_awaited || self.unfinished > 0
    }

    /// The next message, if it has come; it stays the next until it is consumed. Any other label than the expected
    /// one is [`Error::TooLong`].
    ///
    /// # Safety
    /// `into` must be `None`, for the link's own memory, or writable for the expected bytes, which fit a message. It
    /// must stay the same, and valid, until the message is consumed or the link closed.
    pub unsafe fn receive(&mut self, expected: Label, into: Option<*mut u8>) -> Result<Option<*mut u8>> {
        let (place, bytes) = (into.unwrap_or_else(|| self.slot(DEPTH)), expected.bytes as usize);
        if !self.has_arrived {
            assert!(bytes <= self.message_bytes);
            // SAFETY: passed on from the caller.
            match unsafe { self.pipe()?.receive(place, bytes, into.is_none()) }? {
                Some(label) if label == expected => self.has_arrived = true,
                Some(label) => return Err(Error::TooLong { bytes: label.bytes as usize, capacity: bytes }),
                None => self.is_awaited = true,
            }
        }
        Ok(self.has_arrived.then_some(place))
    }

    pub fn consume(&mut self) {
        self.has_arrived = false;
    }

    /// False if it is no time to sleep.
    pub fn prepare_to_sleep<'a>(&'a mut self, files: &mut Vec<PollFd<'a>>) -> bool {
        let is_awaited = self.is_awaited;
        self.pipe.as_mut().is_some_and(|pipe| pipe.prepare_to_sleep(is_awaited, files))
    }

    /// Ends all use of the caller's memory, and the peer's waits.
    pub fn close(&mut self) {
        (self.pipe, self.unfinished, self.is_awaited) = (None, 0, false);
    }
}
