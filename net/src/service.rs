//! A rank's one control thread. It sleeps until a peer calls or goes.
//!
//! Each rank holds a *lifeline*, an idle connection, to the next rank that is still there. When that closes, for
//! whatever reason, the rank tells all others and takes the next. So a rank holds a constant number of descriptors.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, Mutex};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::retry_on_intr;
use serde::{Deserialize, Serialize};

use crate::socket::{Connection, Listener};
use crate::{Error, Result, UniqueId};

/// What a rank does for its peers once it is set up.
pub trait Handler: Send + Sync + 'static {
    /// `peer` has left, or its process has ended. May be repeated.
    fn departed(&self, peer: usize);
    /// Runs on a thread of its own, and so may block.
    fn request(&self, peer: usize, body: &[u8], file: Option<OwnedFd>) -> Vec<u8>;
}

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    secret: u128,
    from: usize,
    ranks: usize,
    message: Message,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// Answered with the receiver's number of ranks.
    Contribution {
        round: u32,
        body: Vec<u8>,
    },
    /// Answered by the handler.
    Request(Vec<u8>),
    Departed(usize),
}

/// Where a rank stands in a communicator.
#[derive(Clone, Copy)]
pub struct Seat {
    pub id: UniqueId,
    pub rank: usize,
    pub ranks: usize,
}

impl Seat {
    /// The other ranks, starting with the next, so that not all ranks call the same peer first.
    pub fn peers(self) -> impl Iterator<Item = usize> {
        (1..self.ranks).map(move |distance| (self.rank + distance) % self.ranks)
    }

    pub fn call(&self, peer: usize) -> Result<Option<Connection>> {
        Connection::open(&self.id.address(peer)?)
    }

    pub fn envelope(&self, message: Message) -> Envelope {
        Envelope { secret: self.id.secret(), from: self.rank, ranks: self.ranks, message }
    }
}

#[derive(Default)]
pub struct Mail {
    /// By round and rank.
    pub contributions: HashMap<(u32, usize), (Vec<u8>, Option<OwnedFd>)>,
    pub departed: Vec<usize>,
    pub failure: Option<Error>,
    pub handler: Option<Arc<dyn Handler>>,
    /// Set once every peer is known to listen.
    watching: bool,
    closing: bool,
}

pub struct Shared {
    pub seat: Seat,
    pub mail: Mutex<Mail>,
    pub arrived: Condvar,
    wake: OwnedFd,
}

impl Shared {
    pub fn spread_departure(&self, departed: usize) -> Result<()> {
        for peer in self.seat.peers() {
            if !self.mail.lock().departed.contains(&peer)
                && let Some(connection) = self.seat.call(peer)?
            {
                connection.send(&self.seat.envelope(Message::Departed(departed)), None)?;
            }
        }
        Ok(())
    }
}

pub struct Service {
    pub shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Service {
    pub fn start(seat: Seat) -> Result<Self> {
        let listener = Listener::bind(&seat.id.address(seat.rank)?)?.ok_or(Error::RankTaken(seat.rank))?;
        let wake = eventfd(0, EventfdFlags::CLOEXEC)?;
        let shared = Arc::new(Shared { seat, mail: Mutex::default(), arrived: Condvar::new(), wake });
        let server = Server { shared: shared.clone(), listener, callers: Vec::new(), lifeline: None, jobs: Vec::new() };
        let thread = thread::Builder::new().name("anyccl-control".into()).spawn(|| server.run())?;
        Ok(Self { shared, thread: Some(thread) })
    }

    pub fn watch_peers(&self) {
        self.tell(|mail| mail.watching = true);
    }

    fn tell(&self, change: impl FnOnce(&mut Mail)) {
        change(&mut self.shared.mail.lock());
        // Writing to an eventfd fails only if its counter is full, and then the thread is awake.
        let _ = rustix::io::write(&self.shared.wake, &1u64.to_ne_bytes());
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.tell(|mail| mail.closing = true);
        self.thread.take().map(JoinHandle::join);
    }
}

struct Server {
    shared: Arc<Shared>,
    listener: Listener,
    /// Connections that have sent nothing yet, other ranks' lifelines among them.
    callers: Vec<Connection>,
    lifeline: Option<(usize, Connection)>,
    jobs: Vec<JoinHandle<()>>,
}

impl Server {
    fn run(mut self) {
        while !self.shared.mail.lock().closing {
            if let Err(error) = self.turn() {
                log::warn!("rank {}: {error}", self.shared.seat.rank);
                self.shared.mail.lock().failure.get_or_insert(error);
                self.shared.arrived.notify_all();
                // The likely cause, a lack of descriptors, may pass.
                thread::sleep(std::time::Duration::from_millis(100));
            }
        }
        self.jobs.drain(..).for_each(|job| drop(job.join()));
        self.shared.mail.lock().handler = None;
        for caller in &self.callers {
            // Ends a peer's lifeline even if a forked child still holds the descriptor.
            let _ = rustix::net::shutdown(caller, rustix::net::Shutdown::Both);
        }
    }

    fn turn(&mut self) -> Result<()> {
        self.take_lifeline()?;
        let files = [self.shared.wake.as_fd(), self.listener.as_fd()].into_iter();
        let files = files.chain(self.callers.iter().chain(self.lifeline.iter().map(|(_, c)| c)).map(AsFd::as_fd));
        let mut polled: Vec<_> = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
        retry_on_intr(|| poll(&mut polled, None))?;
        let ready: Vec<bool> = polled.iter().map(|file| !file.revents().is_empty()).collect();

        if ready[0] {
            rustix::io::read(&self.shared.wake, &mut [0; 8])?;
        }
        if ready.get(2 + self.callers.len()) == Some(&true)
            && let Some((peer, _)) = self.lifeline.take()
        {
            self.announce_departure(peer)?;
        }
        for index in (0..self.callers.len()).rev().filter(|index| ready[2 + index]) {
            let caller = self.callers.swap_remove(index);
            self.answer(caller)?;
        }
        if ready[1] {
            self.callers.extend(self.listener.accept()?);
        }
        Ok(())
    }

    fn take_lifeline(&mut self) -> Result<()> {
        if self.lifeline.is_some() || !self.shared.mail.lock().watching {
            return Ok(());
        }
        for peer in self.shared.seat.peers() {
            if self.shared.mail.lock().departed.contains(&peer) {
                continue;
            }
            self.lifeline = self.shared.seat.call(peer)?.map(|connection| (peer, connection));
            if self.lifeline.is_some() {
                break;
            }
            self.announce_departure(peer)?;
        }
        Ok(())
    }

    fn announce_departure(&self, departed: usize) -> Result<()> {
        self.note_departure(departed);
        self.shared.spread_departure(departed)
    }

    fn note_departure(&self, peer: usize) {
        let mut mail = self.shared.mail.lock();
        if !mail.departed.contains(&peer) {
            mail.departed.push(peer);
            mail.handler.iter().for_each(|handler| handler.departed(peer));
            self.shared.arrived.notify_all();
        }
    }

    fn answer(&mut self, caller: Connection) -> Result<()> {
        let seat = self.shared.seat;
        let (Envelope { secret, from, ranks, message }, file) = match caller.receive() {
            Ok(Some(received)) => received,
            Ok(None) | Err(Error::Malformed(_)) => return Ok(()),
            Err(error) => return Err(error),
        };
        if secret != seat.id.secret() {
            return Ok(());
        }
        match message {
            Message::Contribution { round, body } => {
                caller.send(&seat.ranks, None)?;
                let mut mail = self.shared.mail.lock();
                if ranks == seat.ranks {
                    mail.contributions.insert((round, from), (body, file));
                } else {
                    mail.failure = Some(Error::SizeDisagreement { peer: from, theirs: ranks, ours: seat.ranks });
                }
                self.shared.arrived.notify_all();
            }
            Message::Request(body) => {
                let Some(handler) = self.shared.mail.lock().handler.clone() else { return Ok(()) };
                self.jobs.retain(|job| !job.is_finished());
                // If the answer cannot be sent, the caller sees the connection close.
                let job = move || drop(caller.send(&handler.request(from, &body, file), None));
                self.jobs.push(thread::Builder::new().name("anyccl-request".into()).spawn(job)?);
            }
            Message::Departed(peer) if peer < seat.ranks => self.note_departure(peer),
            Message::Departed(_) => {}
        }
        Ok(())
    }
}
