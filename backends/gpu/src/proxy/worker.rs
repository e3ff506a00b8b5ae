//! The proxy's loop.

use std::convert::Infallible;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyccl_core::device::Control;
use anyccl_core::{Fault, FaultKind, Peers};

use super::{Bell, Link};
use crate::control::GpuControl;

/// How long it polls after the last launch, since waking it costs the next one a system call.
const LINGER: Duration = Duration::from_micros(200);
/// While a launch is outstanding and nothing moves, it polls for so long. Then it naps, and later dozes.
const POLL_FOR: Duration = Duration::from_millis(2);
const NAP: Duration = Duration::from_micros(50);
const NAP_FOR: Duration = Duration::from_secs(1);
const DOZE: Duration = Duration::from_millis(1);
/// A far peer's data may be slower than the news that it has left. Usually its pipe closes, and tells sooner.
const PATIENCE_WITH_DEPARTED: Duration = Duration::from_secs(3);

pub enum Request {
    Adopt(Link),
    /// Answered by dropping it.
    Flush(mpsc::Sender<Infallible>),
    Stop,
}

pub struct Worker {
    links: Vec<Link>,
    requests: mpsc::Receiver<Request>,
    flushes: Vec<mpsc::Sender<Infallible>>,
    /// Flushes that give up on a kernel that has not ended for a while.
    exits: Vec<mpsc::Sender<Infallible>>,
    bell: Arc<Bell>,
    control: Arc<GpuControl>,
    peers: Arc<Peers>,
}

impl Worker {
    pub fn new(
        peers: Arc<Peers>,
        control: Arc<GpuControl>,
        bell: Arc<Bell>,
        requests: mpsc::Receiver<Request>,
    ) -> Self {
        Self { links: Vec::new(), requests, flushes: Vec::new(), exits: Vec::new(), bell, control, peers }
    }

    pub fn run(mut self) {
        // A kernel may end before its last messages have left, and the process may exit as soon as it has.
        let (bell, (exits, waiting)) = (self.bell.clone(), mpsc::channel());
        let _hook = self.peers.before_exit(move || {
            let (unfinished, finished) = mpsc::channel();
            let _ = exits.send(unfinished);
            bell.ring();
            let Err(mpsc::RecvError) = finished.recv();
        });
        if let Err(fault) = self.serve(waiting) {
            self.control.raise(fault);
            self.links.clear();
            self.peers.withdraw();
        }
    }

    fn serve(&mut self, exits: mpsc::Receiver<mpsc::Sender<Infallible>>) -> Result<(), Fault> {
        let (mut last_progress, mut ended, mut was_running) = (Instant::now(), 0, false);
        loop {
            if self.bell.answer() {
                self.exits.extend(exits.try_iter());
                if !self.take_requests() {
                    return Ok(());
                }
            }
            self.control.fault().map_or(Ok(()), Err)?;
            // Before the links are looked at, so that they show all that those blocks have posted.
            let has_ended = std::mem::replace(&mut ended, self.control.ended_blocks()) != ended;
            let is_running = ended != self.bell.announced_blocks();
            let progressed = self.advance_links()?;
            if has_ended {
                self.links.iter_mut().for_each(|link| link.reads_ahead = false);
            }
            if !self.links.iter().any(Link::is_sending) {
                self.flushes.clear();
                self.exits.clear();
            }
            if std::mem::replace(&mut was_running, is_running) != is_running || progressed || has_ended {
                last_progress = Instant::now();
            } else {
                self.rest(is_running, last_progress.elapsed());
            }
        }
    }

    /// False if it is to stop.
    fn take_requests(&mut self) -> bool {
        for request in self.requests.try_iter() {
            match request {
                Request::Adopt(link) => self.links.push(link),
                Request::Flush(unfinished) => self.flushes.push(unfinished),
                Request::Stop => return false,
            }
        }
        true
    }

    /// Returns whether anything got done.
    fn advance_links(&mut self) -> Result<bool, Fault> {
        let mut progressed = false;
        for link in &mut self.links {
            if link.advance().map_err(|error| self.peers.fault_of(link.peer, &error))? {
                (progressed, link.forsaken_since) = (true, None);
            } else if (link.is_sending() || link.is_awaited())
                && self.control.has_departed_afar(link.peer)
                && link.forsaken_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE_WITH_DEPARTED
            {
                return Err(Fault { kind: FaultKind::PeerDeparted, rank: self.peers.team.rank, peer: link.peer });
            }
        }
        Ok(progressed)
    }

    fn rest(&mut self, is_running: bool, quiet_for: Duration) {
        if is_running && quiet_for > NAP_FOR {
            self.exits.clear();
        }
        let is_forsaken = self.links.iter().any(|link| link.forsaken_since.is_some());
        let mut files = Vec::new();
        if quiet_for < if is_running { POLL_FOR } else { LINGER }
            || !self.links.iter_mut().all(|link| link.prepare_to_sleep(&mut files))
        {
            return std::thread::yield_now();
        }
        let limit = match is_running {
            true => Some(if quiet_for < NAP_FOR { NAP } else { DOZE }),
            false => is_forsaken.then_some(PATIENCE_WITH_DEPARTED / 8),
        };
        self.bell.sleep(files, limit);
    }
}

impl Drop for Worker {
    /// No kernel may wait for a proxy that has gone: neither a late replay, nor any after a panic.
    fn drop(&mut self) {
        if std::thread::panicking() { self.control.abort() } else { self.control.leave() }
    }
}
