//! One channel to one far peer: a pipe, and the FIFOs that it fills and empties.

use std::time::Instant;

use anyccl_kernels::abi::SLOTS;
use anyccl_transport::{DEPTH, Error, Pipe, Result};
use rustix::event::PollFd;

use super::Fifos;

const _: () = assert!(SLOTS <= DEPTH);

pub struct Link {
    pub peer: usize,
    pipe: Box<dyn Pipe>,
    fifos: Fifos,
    /// The last outbound messages that the pipe has been given, and has finished.
    started: u32,
    sent: u32,
    /// The last inbound messages that have arrived, and that a kernel has asked for.
    received: u32,
    wanted: u32,
    /// Whether it receives messages before they are asked for, which it does from a kernel's first request on.
    pub reads_ahead: bool,
    /// A peer may close its end once it has done its part, so this counts only when a kernel asks for more.
    end_of_input: Option<Error>,
    /// Since when it has been needed in vain, with its peer gone.
    pub forsaken_since: Option<Instant>,
}

impl Link {
    pub fn new(peer: usize, pipe: Box<dyn Pipe>, fifos: Fifos, count: u32) -> Self {
        Self {
            peer,
            pipe,
            fifos,
            started: count,
            sent: count,
            received: count,
            wanted: count,
            reads_ahead: false,
            end_of_input: None,
            forsaken_since: None,
        }
    }

    /// Returns whether anything got done.
    pub fn advance(&mut self) -> Result<bool> {
        let before = (self.started, self.sent, self.received, self.wanted);
        self.send()?;
        self.receive()?;
        Ok(before != (self.started, self.sent, self.received, self.wanted))
    }

    pub fn is_sending(&self) -> bool {
        self.started != self.sent
    }

    pub fn is_awaited(&self) -> bool {
        self.wanted == self.received.wrapping_add(1)
    }

    /// False if it is no time to sleep.
    pub fn prepare_to_sleep<'a>(&'a mut self, files: &mut Vec<PollFd<'a>>) -> bool {
        let is_receiving = self.is_receiving();
        !(is_receiving || self.is_sending()) || self.pipe.prepare_to_sleep(is_receiving, files)
    }

    fn send(&mut self) -> Result<()> {
        while let Some(label) = self.fifos.posted(self.started.wrapping_add(1)) {
            self.started = self.started.wrapping_add(1);
            assert!(label.bytes as usize <= self.fifos.slot_bytes, "a kernel's messages fit its slots");
            // SAFETY: the slot holds all that the pipe takes from it, outlives the pipe, and is not written until it is released.
            unsafe { self.pipe.send(label, self.fifos.slot_out(self.started)) }?;
        }
        if self.is_sending() {
            self.sent = self.started.wrapping_sub(self.pipe.push()? as u32);
            self.fifos.release(self.sent);
        }
        Ok(())
    }

    fn is_receiving(&self) -> bool {
        (self.reads_ahead || self.is_awaited())
            && self.end_of_input.is_none()
            && self.fifos.has_room_for(self.received.wrapping_add(1))
    }

    fn receive(&mut self) -> Result<()> {
        self.reads_ahead |= std::mem::replace(&mut self.wanted, self.fifos.wanted()) != self.wanted;
        while self.is_receiving() {
            let message = self.received.wrapping_add(1);
            // SAFETY: the slot holds all that the pipe puts there, outlives it, and is not read until it is posted.
            match unsafe { self.pipe.receive(self.fifos.slot_in(message), self.fifos.slot_bytes, true) } {
                Ok(Some(label)) => {
                    self.fifos.post(message, label);
                    self.received = message;
                }
                Ok(None) => break,
                Err(error) => self.end_of_input = Some(error),
            }
        }
        let is_awaited = self.is_awaited();
        self.end_of_input.take_if(|_| is_awaited).map_or(Ok(()), Err)
    }
}
