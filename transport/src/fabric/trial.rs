//! Tries a new pipe with known data, in both directions.
//!
//! Providers connect at the first message, and one that cannot just asks to be tried again, as it does while the peer is
//! late. So the ends take turns on their socket, and time counts only while both are at it. Each ends with a verdict.

use std::io::{self, ErrorKind};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::library::lacks_descriptors;
use super::protocol::Operation::ReceiveGrant;
use super::protocol::{GRANT_BYTES, Grant};
use super::seat::Seat;
use super::stall::{SHORTEST_LIMIT, Stall};
use crate::opening::{Stage, Step, hear, say};
use crate::tcp::TcpPipe;
use crate::{Error, Pipe, Result, Socket};

const LONGEST: Duration = Duration::from_secs(20);
/// A lack of descriptors may pass, and a provider needs more of them while it connects.
const SHORTAGE_LIMIT: Duration = Duration::from_millis(500);

const TURN: u8 = b'.';
const PASSED: u8 = b'P';
const NO_DESCRIPTOR: u8 = b'D';
const FAILED: u8 = b'F';

pub type Opener = Box<dyn FnOnce(Socket, Seat) -> Box<dyn Pipe> + Send>;

pub struct Trial {
    socket: Socket,
    seat: Seat,
    limit: Duration,
    may_fall_back: bool,
    open: Opener,
    is_listening: bool,
    has_sent: bool,
    has_heard: bool,
    /// Whether the peer has taken a turn since this end's last.
    has_turn: bool,
    stall: Stall,
    /// Into the stall, when a descriptor was last to be had.
    had_descriptor: Duration,
    verdict: Option<io::Result<()>>,
    peer_verdict: Option<u8>,
}

fn no_descriptor(whose: &str) -> io::Error {
    io::Error::other(format!("{whose} has no file descriptor left for libfabric to connect with: {}", Errno::MFILE))
}

impl Trial {
    /// Both ends must agree on whether they `may_fall_back` on their socket.
    pub fn start(socket: Socket, seat: Seat, limit: Option<Duration>, may_fall_back: bool, open: Opener) -> Stage {
        Stage::Busy(Box::new(Self {
            socket,
            seat,
            limit: limit.map_or(LONGEST, |limit| limit.clamp(SHORTEST_LIMIT, LONGEST)),
            may_fall_back,
            open,
            is_listening: false,
            has_sent: false,
            has_heard: false,
            has_turn: true,
            stall: Stall::new(),
            had_descriptor: Duration::ZERO,
            verdict: None,
            peer_verdict: None,
        }))
    }

    /// Each end is sent its own tag, in place of a grant. Returns whether this end has done its part.
    fn exchange(&mut self) -> Result<bool> {
        let (slot, seat) = (self.seat.slot(ReceiveGrant, GRANT_BYTES), &mut self.seat);
        // SAFETY: the slot is read only after the completion.
        self.is_listening = self.is_listening || unsafe { seat.post(ReceiveGrant, slot) }?;
        self.has_sent = self.has_sent || seat.send_grant(Grant(seat.peer.1))?;
        seat.progress()?;
        if let Some(bytes) = seat.complete(ReceiveGrant)? {
            // SAFETY: the provider has done with the slot.
            if (bytes, unsafe { Grant::read(slot.start) }) != (GRANT_BYTES, Grant(seat.tag)) {
                return Err(io::Error::other("libfabric has spoilt a trial message").into());
            }
            self.has_heard = true;
        }
        Ok(self.has_sent && self.has_heard)
    }

    /// `None` while it is too early to say.
    fn judge(&mut self) -> Result<Option<(u8, io::Result<()>)>> {
        let shortage = || Ok(Some((NO_DESCRIPTOR, Err(no_descriptor("this end")))));
        match self.exchange() {
            Ok(true) => return Ok(Some((PASSED, Ok(())))),
            Ok(false) if self.peer_verdict.is_some_and(|verdict| verdict != PASSED) => {
                return Ok(Some((FAILED, Ok(()))));
            }
            Ok(false) => {}
            Err(_) if lacks_descriptors(1) => return shortage(),
            Err(error) => return Ok(Some((FAILED, Err(io::Error::other(error.to_string()))))),
        }
        // A peer that has passed has handed its message over.
        let is_peer_at_it = || std::mem::take(&mut self.has_turn) || self.peer_verdict.is_some();
        let Some(lasted) = self.stall.round(0, is_peer_at_it) else { return Ok(None) };
        say(&self.socket, &[TURN])?;
        if !lacks_descriptors(1) {
            self.had_descriptor = lasted;
        } else if lasted - self.had_descriptor >= SHORTAGE_LIMIT {
            return shortage();
        }
        let limit = self.limit;
        let text = || format!("libfabric has carried no trial message in {limit:?}: is there no route, or a firewall?");
        Ok((lasted >= limit).then(|| (FAILED, Err(io::Error::new(ErrorKind::TimedOut, text())))))
    }

    fn conclude(self, verdict: io::Result<()>, peer_verdict: u8) -> Result<Stage> {
        let error = match (verdict, peer_verdict) {
            (Ok(()), PASSED) => return Ok(Stage::Open((self.open)(self.socket, self.seat))),
            (_, NO_DESCRIPTOR) => no_descriptor("the other end"),
            (Err(error), _) => error,
            (Ok(()), _) => io::Error::other("libfabric has carried no trial message to the other end"),
        };
        if !self.may_fall_back {
            return Err(error.into());
        }
        log::warn!("a pipe is falling back on TCP: {error}");
        Ok(Stage::Open(Box::new(TcpPipe::new(self.socket))))
    }
}

impl Step for Trial {
    fn advance(mut self: Box<Self>) -> Result<Stage> {
        // Byte by byte, since what follows a verdict is the pipe's.
        let mut byte = [0];
        while self.peer_verdict.is_none() && hear(&self.socket, &mut byte)? > 0 {
            match byte[0] {
                TURN => self.has_turn = true,
                PASSED | NO_DESCRIPTOR | FAILED => self.peer_verdict = Some(byte[0]),
                _ => return Err(Error::invalid("no verdict on libfabric")),
            }
        }
        if self.verdict.is_some() {
            // The peer may still need this end's provider. A failure shows again.
            let _ = self.seat.progress();
        } else if let Some((word, verdict)) = self.judge()? {
            say(&self.socket, &[word])?;
            self.verdict = Some(verdict);
        }
        match self.peer_verdict.and_then(|theirs| Some((self.verdict.take()?, theirs))) {
            Some((ours, theirs)) => self.conclude(ours, theirs),
            None => Ok(Stage::Busy(self)),
        }
    }

    fn prepare_to_sleep<'a>(&'a mut self, files: &mut Vec<PollFd<'a>>) -> bool {
        files.extend(self.peer_verdict.is_none().then(|| PollFd::new(&self.socket, PollFlags::IN)));
        // A provider that cannot accept a connection has its file readable all the time.
        self.seat.prepare_to_nap(files);
        true
    }
}
