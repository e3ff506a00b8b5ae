//! Tries all of a peer's addresses side by side, and keeps the first connection on which the peer proves itself.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix};

use super::handshake::{Greeting, Header, MAX_GREETING};
use super::listener::{is_same_user, socket, tcp_socket};
use super::wire::Wire;
use crate::patience::{Patience, Watch};
use crate::secret::Secret;
use crate::{Error, Result};

/// Lets the preferred address win if it works.
const HEAD_START: Duration = Duration::from_millis(10);
const CONNECT_LIMIT: Duration = Duration::from_secs(20);
/// The same, once another address has refused. It allows for one lost packet.
const CONNECT_LIMIT_AFTER_REFUSAL: Duration = Duration::from_millis(2500);
/// A callee that is crowded by strangers may hang up on a rank.
const MAX_REDIALS: u32 = 30;

/// Why a call has failed.
#[derive(Debug)]
pub enum Miss {
    /// The peer was there, and is not now.
    Gone,
    /// Nothing of ours listens at an address that may or may not be the peer's. With the addresses tried.
    Refused(String),
    Unreachable(String),
    Failed(Error),
}

impl Miss {
    pub fn into_error(self, from: usize, peer: usize) -> Error {
        match self {
            Self::Gone => Error::Departed(peer),
            Self::Refused(tried) | Self::Unreachable(tried) => Error::Unreachable { from, peer, tried },
            Self::Failed(error) => error,
        }
    }
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Clone)]
pub enum Place {
    Unix(SocketAddrUnix),
    Tcp(SocketAddr),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(_) => f.write_str("its Unix socket"),
            Self::Tcp(address) => address.fmt(f),
        }
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}

/// A connection whose callee has proved itself. The caller's proof goes out with its first message.
pub struct Line {
    pub wire: Wire,
    pub place: Place,
}

impl Line {
    pub fn tell(&mut self, body: &[u8], file: Option<BorrowedFd<'_>>, patience: Patience<'_>) -> Result<(), Miss> {
        self.wire.send(body, file, patience).map_err(|error| self.miss(error))
    }

    pub fn ask(&mut self, body: &[u8], file: Option<BorrowedFd<'_>>, patience: Patience<'_>) -> Result<Vec<u8>, Miss> {
        self.tell(body, file, patience)?;
        self.wire.receive(patience).map_err(|error| self.miss(error))
    }

    fn miss(&self, error: Error) -> Miss {
        match error {
            Error::Io(cause) if is_hang_up(&cause) => Miss::Gone,
            Error::Io(cause) if matches!(cause.kind(), ErrorKind::TimedOut | ErrorKind::HostUnreachable) => {
                Miss::Unreachable(format!("{} ({cause})", self.place))
            }
            other => Miss::Failed(other),
        }
    }
}

enum State {
    /// Waits until the better addresses have failed, or have had their head start.
    Reserve,
    Due(Instant),
    Calling(Wire, Greeting),
    /// With the reason, if the callee gave one.
    Refused(Option<Error>),
    Failed(io::Error),
}

struct Attempt {
    place: Place,
    state: State,
    redials: u32,
}

impl Attempt {
    fn is_over(&self) -> bool {
        matches!(self.state, State::Refused(_) | State::Failed(_))
    }

    fn start(&mut self, secret: Secret, header: Header) -> Result<()> {
        let (socket, outcome) = match &self.place {
            Place::Unix(address) => {
                let socket = socket(AddressFamily::UNIX)?;
                let outcome = net::connect(&socket, address);
                let outcome = outcome.and_then(|()| is_same_user(&socket).then_some(()).ok_or(Errno::CONNREFUSED));
                (socket, outcome)
            }
            Place::Tcp(address) => {
                let socket = match tcp_socket(*address) {
                    Err(errno @ Errno::AFNOSUPPORT) => {
                        self.fail(errno.into());
                        return Ok(());
                    }
                    other => other?,
                };
                let outcome = net::connect(&socket, address);
                (socket, outcome)
            }
        };
        match outcome {
            Ok(()) | Err(Errno::INPROGRESS) => {
                let mut wire = Wire::new(socket, matches!(self.place, Place::Unix(_)));
                let (greeting, hello) = Greeting::new(secret, header)?;
                wire.queue(&hello);
                let flushed = wire.flush();
                self.state = State::Calling(wire, greeting);
                flushed.unwrap_or_else(|error| self.fail(error));
            }
            // The backlog of a Unix socket is full.
            Err(Errno::AGAIN) => self.state = State::Due(Instant::now() + HEAD_START),
            Err(errno) => self.fail(errno.into()),
        }
        Ok(())
    }

    /// True when the callee has proved itself.
    fn advance(&mut self) -> bool {
        let State::Calling(wire, greeting) = &mut self.state else { return false };
        match wire.flush().and_then(|()| wire.try_receive(MAX_GREETING)) {
            Ok(None) => {}
            Ok(Some(answer)) => match greeting.conclude(&answer) {
                Ok(Some(proof)) => {
                    wire.queue(&proof);
                    return true;
                }
                refusal => self.state = State::Refused(refusal.err()),
            },
            Err(error) => self.fail(error),
        }
        false
    }

    fn fail(&mut self, error: io::Error) {
        self.state = if is_hang_up(&error) && self.redials < MAX_REDIALS {
            let pause = Duration::from_millis(self.redials.into());
            self.redials += 1;
            State::Due(Instant::now() + pause)
        } else if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::InvalidData) {
            State::Refused(None)
        } else {
            State::Failed(error)
        };
    }
}

pub fn dial(places: Vec<Place>, secret: Secret, header: Header, patience: Patience<'_>) -> Result<Line, Miss> {
    let started = Instant::now();
    let mut attempts: Vec<_> =
        places.into_iter().map(|place| Attempt { place, state: State::Reserve, redials: 0 }).collect();
    loop {
        let was_refused = attempts.iter().any(|attempt| matches!(attempt.state, State::Refused(_)));
        let is_late = started.elapsed() > if was_refused { CONNECT_LIMIT_AFTER_REFUSAL } else { CONNECT_LIMIT };
        let mut all_over = true;
        for attempt in &mut attempts {
            match &attempt.state {
                State::Reserve if all_over || started.elapsed() >= HEAD_START => attempt.start(secret, header)?,
                State::Due(time) if *time <= Instant::now() => attempt.start(secret, header)?,
                // A callee that has the greeting is only slow.
                State::Calling(wire, _) if is_late && !wire.is_flushed() => attempt.fail(ErrorKind::TimedOut.into()),
                _ => {}
            }
            all_over &= attempt.is_over();
        }
        let Some(slice) = patience.slice()?.filter(|_| !all_over) else { return Err(verdict(attempts)) };

        let mut watch = Watch::default();
        watch.wake_by(Some(Instant::now() + slice));
        for attempt in &attempts {
            match &attempt.state {
                State::Reserve => watch.wake_by(Some(started + HEAD_START)),
                State::Due(time) => watch.wake_by(Some(*time)),
                State::Calling(wire, _) => wire.watch(&mut watch),
                State::Refused(_) | State::Failed(_) => {}
            }
        }
        watch.wait()?;
        if let Some(winner) = attempts.iter_mut().position(Attempt::advance)
            && let Attempt { place, state: State::Calling(wire, _), .. } = attempts.swap_remove(winner)
        {
            return Ok(Line { wire, place });
        }
    }
}

fn verdict(attempts: Vec<Attempt>) -> Miss {
    let was_refused = attempts.iter().any(|attempt| matches!(attempt.state, State::Refused(_)));
    let is_settled = attempts.iter().all(Attempt::is_over);
    let mut tried = Vec::new();
    for Attempt { place, state, .. } in attempts {
        tried.push(match state {
            State::Refused(Some(reason)) => return Miss::Failed(reason),
            State::Refused(None) => format!("{place} (refused)"),
            State::Failed(error) => format!("{place} ({error})"),
            State::Reserve | State::Due(_) | State::Calling(..) => format!("{place} (no answer)"),
        });
    }
    if was_refused && is_settled { Miss::Refused(tried.join(", ")) } else { Miss::Unreachable(tried.join(", ")) }
}
