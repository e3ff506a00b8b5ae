//! A pipe whose ends must first talk over their socket. It holds sends back until they have.

use std::io::ErrorKind;
use std::mem;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use crate::{Error, Label, Pipe, Result, Socket};

type Continuation = Box<dyn FnOnce(Socket, &[u8]) -> Result<Stage> + Send>;

/// A part of a handshake that waits for more than its socket.
pub trait Step: Send {
    fn advance(self: Box<Self>) -> Result<Stage>;

    /// As for a pipe.
    fn prepare_to_sleep<'a>(&'a mut self, files: &mut Vec<PollFd<'a>>) -> bool;
}

pub enum Stage {
    Waiting { socket: Socket, message: Vec<u8>, arrived: usize, then: Continuation },
    Busy(Box<dyn Step>),
    Open(Box<dyn Pipe>),
    Failed,
}

impl Stage {
    pub fn after_reading(
        socket: Socket,
        bytes: usize,
        then: impl FnOnce(Socket, &[u8]) -> Result<Self> + Send + 'static,
    ) -> Self {
        Self::Waiting { socket, message: vec![0; bytes], arrived: 0, then: Box::new(then) }
    }
}

/// Sends a step of a handshake, for which an idle socket has room. A lost peer is left for the next read to find.
pub fn say(socket: &Socket, message: &[u8]) -> Result<()> {
    match net::send(socket, message, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
        Ok(bytes) if bytes < message.len() => Err(Error::Io(ErrorKind::WriteZero.into())),
        Ok(_) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Returns how much of `into` it has filled, which is nothing if it would have had to wait.
pub fn hear(socket: &Socket, into: &mut [u8]) -> Result<usize> {
    match net::recv(socket, into, RecvFlags::DONTWAIT) {
        Ok((0, _)) | Err(Errno::CONNRESET | Errno::PIPE) => Err(Error::Closed),
        Ok((bytes, _)) => Ok(bytes),
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        Err(errno) => Err(errno.into()),
    }
}

pub fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    // The kernel never cuts a request of up to 256 bytes short.
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))?;
    Ok(bytes)
}

pub struct OpeningPipe {
    stage: Stage,
    /// With its spare memory, if it is only lent.
    held_back: Vec<(Label, *const u8, Option<*mut u8>)>,
    /// Sends that `receive` has released may have finished without the caller's knowing.
    owes_count: bool,
}

// SAFETY: the pointers are to memory that is lent to the pipe, not to a thread.
unsafe impl Send for OpeningPipe {}

impl OpeningPipe {
    pub fn new(stage: Stage) -> Self {
        Self { stage, held_back: Vec::new(), owes_count: false }
    }

    /// Carries on with the handshake, and returns the pipe once there is one.
    fn open(&mut self) -> Result<Option<&mut dyn Pipe>> {
        while let Stage::Waiting { socket, message, arrived, .. } = &mut self.stage {
            match hear(socket, &mut message[*arrived..])? {
                0 => return Ok(None),
                bytes => *arrived += bytes,
            }
            if *arrived == message.len()
                && let Stage::Waiting { socket, message, then, .. } = mem::replace(&mut self.stage, Stage::Failed)
            {
                self.stage = then(socket, &message)?;
            }
        }
        if matches!(self.stage, Stage::Busy(_))
            && let Stage::Busy(step) = mem::replace(&mut self.stage, Stage::Failed)
        {
            self.stage = step.advance()?;
        }
        let pipe = match &mut self.stage {
            Stage::Open(pipe) => pipe,
            Stage::Failed => return Err(Error::Closed),
            Stage::Waiting { .. } | Stage::Busy(_) => return Ok(None),
        };
        for (label, data, spare) in self.held_back.drain(..) {
            self.owes_count = true;
            // SAFETY: promised with the send. A failure shows again in `push`, and must not hide what has arrived.
            let _ = unsafe {
                match spare {
                    None => pipe.send(label, data),
                    Some(spare) => pipe.send_lent(label, data, spare),
                }
            };
        }
        Ok(Some(pipe.as_mut()))
    }
}

impl Pipe for OpeningPipe {
    unsafe fn send(&mut self, label: Label, data: *const u8) -> Result<()> {
        match self.open()? {
            // SAFETY: passed on from the caller.
            Some(pipe) => unsafe { pipe.send(label, data)? },
            None => self.held_back.push((label, data, None)),
        }
        Ok(())
    }

    unsafe fn send_now(&mut self, label: Label, data: *const u8, spare: *mut u8) -> Result<()> {
        if let Some(pipe) = self.open()? {
            // SAFETY: passed on from the caller.
            return unsafe { pipe.send_now(label, data, spare) };
        }
        // SAFETY: both hold the message.
        unsafe { data.copy_to_nonoverlapping(spare, label.bytes as usize) };
        self.held_back.push((label, spare, None));
        Ok(())
    }

    unsafe fn send_lent(&mut self, label: Label, data: *const u8, spare: *mut u8) -> Result<()> {
        match self.open()? {
            // SAFETY: passed on from the caller.
            Some(pipe) => unsafe { pipe.send_lent(label, data, spare)? },
            None => self.held_back.push((label, data, Some(spare))),
        }
        Ok(())
    }

    fn push(&mut self) -> Result<usize> {
        let unfinished = self.open()?.map(Pipe::push);
        self.owes_count = false;
        unfinished.unwrap_or(Ok(self.held_back.len()))
    }

    unsafe fn receive(&mut self, into: *mut u8, capacity: usize, lasts: bool) -> Result<Option<Label>> {
        // SAFETY: passed on from the caller.
        self.open()?.map_or(Ok(None), |pipe| unsafe { pipe.receive(into, capacity, lasts) })
    }

    fn prepare_to_sleep<'a>(&'a mut self, receiving: bool, files: &mut Vec<PollFd<'a>>) -> bool {
        let is_wanted = receiving || !self.held_back.is_empty();
        match &mut self.stage {
            Stage::Waiting { socket, .. } => {
                files.extend(is_wanted.then(|| PollFd::new(&*socket, PollFlags::IN)));
                true
            }
            Stage::Busy(step) => !is_wanted || step.prepare_to_sleep(files),
            Stage::Open(pipe) => !self.owes_count && pipe.prepare_to_sleep(receiving, files),
            Stage::Failed => !is_wanted,
        }
    }
}
