//! Joins the halves of a protocol to the socket, which tells when the peer has gone or the fabric has failed.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFd;

use super::halves::{Receiving, Sending};
use super::liaison::{Counts, Liaison};
use super::protocol::Operation::SendHead;
use super::protocol::{head_bytes, is_short};
use super::seat::Seat;
use super::trial::Opener;
use crate::{DEPTH, Error, Label, Pipe, Result};

/// How long a peer's last messages may take to show after its socket has closed, if it was killed and if it has said
/// that there are some.
const UNANNOUNCED_GRACE: Duration = Duration::from_millis(250);
const ANNOUNCED_GRACE: Duration = Duration::from_secs(5);
/// How long an error of the provider is held back, since a peer that leaves causes all kinds.
const DIAGNOSIS_TIME: Duration = Duration::from_millis(250);

pub struct FabricPipe<S: Sending, R: Receiving> {
    liaison: Liaison,
    seat: Seat,
    sender: S,
    receiver: R,
    sending_fault: Option<Fault>,
    receiving_fault: Option<Fault>,
}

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

impl<S: Sending + 'static, R: Receiving + 'static> FabricPipe<S, R> {
    /// The fabric may fail to deliver for twice the `limit`, so that a peer that is cut off is found to be that first.
    pub fn opener(sender: S, receiver: R, limit: Option<Duration>) -> Opener {
        Box::new(move |socket, seat| {
            let liaison = Liaison::new(socket, limit.map(|limit| limit.saturating_mul(2)));
            seat.endpoint.state.lock().occupant(seat.index).herald = Arc::downgrade(&liaison.herald);
            Box::new(Self { liaison, seat, sender, receiver, sending_fault: None, receiving_fault: None })
        })
    }
}

impl<S: Sending, R: Receiving> FabricPipe<S, R> {
    fn counts(&self) -> Counts {
        Counts { received: self.receiver.received(), sent: self.sender.finished() }
    }

    fn farewell(&self) -> Option<Counts> {
        self.liaison.heard.is_farewell.then_some(self.liaison.heard.counts)
    }

    fn advance_sender(&mut self) {
        if self.sending_fault.is_none() {
            self.sending_fault = self.sender.advance(&mut self.seat, &mut self.liaison).err().map(Fault::new);
            self.liaison.count(self.counts());
        }
    }

    /// # Safety
    /// As for [`Pipe::receive`].
    unsafe fn advance_receiver(&mut self, room: (*mut u8, usize), lasts: bool) -> Result<Option<Label>> {
        if self.receiving_fault.is_some() {
            return Ok(None);
        }
        // SAFETY: passed on from the caller.
        match unsafe { self.receiver.advance(&mut self.seat, &self.liaison, room, lasts) } {
            Ok(label) => Ok(label.inspect(|_| self.liaison.count(self.counts()))),
            Err(error @ (Error::Io(_) | Error::Closed)) => {
                self.receiving_fault = Some(Fault::new(error));
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

impl<S: Sending, R: Receiving> Pipe for FabricPipe<S, R> {
    unsafe fn send(&mut self, label: Label, data: *const u8) -> Result<()> {
        // Sends that finish at once would otherwise leave the peer's notes to fill the socket.
        self.liaison.listen_if_due();
        // The slots of sends that a farewell has finished may still be the provider's.
        if self.farewell().is_some() {
            return Err(Error::Closed);
        }
        assert!(self.sender.unfinished() < DEPTH, "too many sends are unfinished");
        let number = self.sender.finished() + self.sender.unfinished() as u64;
        let head = self.seat.slot(SendHead(number), head_bytes(label));
        // SAFETY: the send that last used the slot has finished, and the caller vouches for the data.
        unsafe {
            head.start.cast::<[u8; Label::BYTES]>().write(label.to_bytes());
            head.start.add(Label::BYTES).copy_from_nonoverlapping(data, head.bytes - Label::BYTES);
            self.sender.start(head, label, data);
        }
        self.advance_sender();
        Ok(())
    }

    unsafe fn send_lent(&mut self, label: Label, data: *const u8, spare: *mut u8) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { if S::REGISTERS { self.send_now(label, data, spare) } else { self.send(label, data) } }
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
        let closed_at = self.liaison.listen_if_due();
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
            (unfinished, None) => {
                self.sending_fault.as_ref().map_or(Ok(()), Fault::report)?;
                self.liaison.await_send(self.sender.finished()).map(|()| unfinished)
            }
        }
    }

    unsafe fn receive(&mut self, into: *mut u8, capacity: usize, lasts: bool) -> Result<Option<Label>> {
        // Taken first, so that the provider has a last turn after the grace has run out.
        let closed_for = self.liaison.listen_if_due().map(|time| time.elapsed());
        // The provider's turn costs a system call, and an earlier one may have brought the message.
        for gives_turn in [false, true] {
            gives_turn.then(|| self.seat.progress()).transpose()?;
            // SAFETY: passed on from the caller.
            if let Some(label) = unsafe { self.advance_receiver((into, capacity), lasts) }? {
                return Ok(Some(label));
            }
        }
        let grace = match self.farewell() {
            None => UNANNOUNCED_GRACE,
            Some(farewell) if farewell.sent > self.receiver.received() => ANNOUNCED_GRACE,
            Some(_) => Duration::ZERO,
        };
        match closed_for {
            Some(time) if time >= grace => Err(Error::Closed),
            Some(_) => Ok(None),
            None => {
                self.receiving_fault.as_ref().map_or(Ok(()), Fault::report)?;
                self.liaison.await_message(self.receiver.received()).map(|()| None)
            }
        }
    }

    fn prepare_to_sleep<'a>(&'a mut self, receiving: bool, files: &mut Vec<PollFd<'a>>) -> bool {
        let sending = self.sender.unfinished() > 0;
        if !sending && !receiving {
            return true;
        }
        let (has_news, closed_at) = self.liaison.listen();
        // The receiving half may have heard the credit that the sending half waits for.
        if has_news || sending && self.sender.can_go_on(&self.liaison) {
            return false;
        }
        // A closed socket is always readable, so the rest of a grace is passed in naps.
        files.extend(closed_at.is_none().then(|| self.liaison.poll_file()));
        let must_retry = closed_at.is_some()
            || sending && (self.sender.must_retry() || self.sending_fault.is_some())
            || receiving && (self.receiver.must_retry() || self.receiving_fault.is_some());
        self.seat.prepare_to_sleep(
            self.sender.awaited().chain(receiving.then(|| self.receiver.awaited())),
            must_retry,
            files,
        )
    }
}

impl<S: Sending, R: Receiving> Drop for FabricPipe<S, R> {
    fn drop(&mut self) {
        self.liaison.say_farewell(self.counts());
    }
}
