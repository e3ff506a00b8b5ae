//! Joins a sender and a receiver to the socket, which tells when the peer has gone.

use std::io;
use std::time::{Duration, Instant};

use rustix::event::PollFd;

use super::protocol::{Farewell, is_short};
use super::receiver::Receiver;
use super::seat::Seat;
use super::sender::Sender;
use crate::lifeline::Lifeline;
use crate::{Error, Label, Pipe, Result, Socket};

/// How long a peer's last messages may take to show after its socket has closed, if it was killed and if it has said
/// that there are some.
const UNANNOUNCED_GRACE: Duration = Duration::from_millis(250);
const ANNOUNCED_GRACE: Duration = Duration::from_secs(5);
/// How long an error of the provider is held back, since a peer that leaves causes all kinds.
const DIAGNOSIS_TIME: Duration = Duration::from_millis(250);

pub struct FabricPipe {
    lifeline: Lifeline,
    seat: Seat,
    sender: Sender,
    receiver: Receiver,
    sending_fault: Option<Fault>,
    receiving_fault: Option<Fault>,
}

// SAFETY: the pointers are to memory that is lent to the pipe or its own, not a thread's.
unsafe impl Send for FabricPipe {}

/// The error that has ended one direction.
struct Fault {
    since: Instant,
    /// `None` if the connection was closed.
    cause: Option<(io::ErrorKind, String)>,
}

impl Fault {
    fn new(error: Error) -> Self {
        let cause = if let Error::Io(error) = error { Some((error.kind(), error.to_string())) } else { None };
        Self { since: Instant::now(), cause }
    }

    /// Succeeds while the socket may yet show that the peer has left.
    fn report(&self) -> Result<()> {
        match &self.cause {
            _ if self.since.elapsed() < DIAGNOSIS_TIME => Ok(()),
            Some((kind, text)) => Err(io::Error::new(*kind, text.clone()).into()),
            None => Err(Error::Closed),
        }
    }
}

impl FabricPipe {
    pub fn new(socket: Socket, seat: Seat, receiver: Receiver) -> Self {
        let (lifeline, sender) = (Lifeline::new(socket), Sender::default());
        Self { lifeline, seat, sender, receiver, sending_fault: None, receiving_fault: None }
    }

    fn farewell(&self) -> Option<Farewell> {
        Farewell::from_bytes(self.lifeline.heard())
    }

    fn advance_sender(&mut self) {
        if self.sending_fault.is_none() {
            self.sending_fault = self.sender.advance(&mut self.seat).err().map(Fault::new);
        }
    }
}

impl Pipe for FabricPipe {
    unsafe fn send(&mut self, label: Label, data: *const u8) -> Result<()> {
        // The slots of sends that a farewell has finished may still be the provider's.
        if self.farewell().is_some() {
            return Err(Error::Closed);
        }
        // SAFETY: passed on from the caller.
        unsafe { self.sender.start(&self.seat, label, data) };
        self.advance_sender();
        Ok(())
    }

    unsafe fn send_now(&mut self, label: Label, data: *const u8, spare: *mut u8) -> Result<()> {
        // SAFETY: a short message is copied as it starts, and a long one here.
        unsafe {
            if is_short(label) {
                return self.send(label, data);
            }
            data.copy_to_nonoverlapping(spare, label.bytes as usize);
            self.send(label, spare)
        }
    }

    fn push(&mut self) -> Result<usize> {
        if self.sender.unfinished() == 0 {
            return Ok(0);
        }
        let closed_at = self.lifeline.check_if_due();
        self.seat.progress()?;
        self.advance_sender();
        let farewell = self.farewell();
        if let Some(farewell) = farewell {
            self.sender.finish_up_to(&mut self.seat, farewell.received);
        }
        match (self.sender.unfinished(), closed_at) {
            (0, _) => Ok(0),
            (_, Some(time)) if farewell.is_some() || time.elapsed() > UNANNOUNCED_GRACE => Err(Error::Closed),
            (unfinished, Some(_)) => Ok(unfinished),
            (unfinished, None) => self.sending_fault.as_ref().map_or(Ok(()), Fault::report).map(|()| unfinished),
        }
    }

    unsafe fn receive(&mut self, into: *mut u8, capacity: usize, lasts: bool) -> Result<Option<Label>> {
        // Taken first, so that the provider has a last turn after the grace has run out.
        let closed_for = self.lifeline.check_if_due().map(|time| time.elapsed());
        self.seat.progress()?;
        if self.receiving_fault.is_none() {
            // SAFETY: passed on from the caller.
            match unsafe { self.receiver.advance(&mut self.seat, into, capacity, lasts) } {
                Ok(None) => {}
                Err(error @ (Error::Io(_) | Error::Closed)) => self.receiving_fault = Some(Fault::new(error)),
                outcome => return outcome,
            }
        }
        let grace = match self.farewell() {
            None => UNANNOUNCED_GRACE,
            Some(farewell) if farewell.sent > self.receiver.received => ANNOUNCED_GRACE,
            Some(_) => Duration::ZERO,
        };
        match closed_for {
            Some(time) if time >= grace => Err(Error::Closed),
            Some(_) => Ok(None),
            None => self.receiving_fault.as_ref().map_or(Ok(()), Fault::report).map(|()| None),
        }
    }

    fn prepare_to_sleep<'a>(&'a mut self, receiving: bool, files: &mut Vec<PollFd<'a>>) -> bool {
        let sending = self.sender.unfinished() > 0;
        if !sending && !receiving {
            return true;
        }
        // A closed socket is always readable, so the rest of a grace is passed in naps.
        let is_closed = self.lifeline.check().is_some();
        files.extend((!is_closed).then(|| self.lifeline.poll_file()));
        let must_retry = is_closed
            || sending && (self.sender.must_retry || self.sending_fault.is_some())
            || receiving && (self.receiver.must_retry || self.receiving_fault.is_some());
        self.seat.prepare_to_sleep(
            self.sender.awaited().chain(receiving.then(|| self.receiver.awaited())),
            must_retry,
            files,
        )
    }
}

impl Drop for FabricPipe {
    fn drop(&mut self) {
        self.lifeline.tell(&Farewell { received: self.receiver.received, sent: self.sender.finished }.to_bytes());
    }
}
