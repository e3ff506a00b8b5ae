use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::service::{Handler, Message, Seat, Service};
use crate::{Error, Result, UniqueId};

/// One rank's connection to all others. Dropping it tells them that the rank has left.
pub struct Mesh {
    service: Service,
    rounds: AtomicU32,
    timeout: Duration,
}

impl Mesh {
    /// Starts to listen. The first [`exchange`](Self::exchange) waits for the peers; each may take `timeout`.
    pub fn join(id: UniqueId, rank: usize, ranks: usize, timeout: Duration) -> Result<Self> {
        Ok(Self { service: Service::start(Seat { id, rank, ranks })?, rounds: AtomicU32::new(0), timeout })
    }

    /// Gives every rank each rank's value and file, in rank order. A rank's own file is not returned to it.
    pub fn exchange<T>(&self, value: &T, file: Option<BorrowedFd<'_>>) -> Result<Vec<(T, Option<OwnedFd>)>>
    where
        T: Serialize + DeserializeOwned,
    {
        self.exchange_unless(value, file, &|| false)
    }

    /// As [`exchange`](Self::exchange), but asks now and then whether to give up.
    pub fn exchange_unless<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
        file: Option<BorrowedFd<'_>>,
        give_up: &dyn Fn() -> bool,
    ) -> Result<Vec<(T, Option<OwnedFd>)>> {
        let (shared, round) = (&*self.service.shared, self.rounds.fetch_add(1, Relaxed));
        let seat = shared.seat;
        let body = postcard::to_stdvec(value)?;
        let started = Instant::now();
        let mut unsent: Vec<usize> = seat.peers().collect();
        loop {
            if give_up() {
                return Err(Error::GivenUp);
            }
            for peer in std::mem::take(&mut unsent) {
                // A rank listens before it first sends, so one that has been heard and does not answer has gone.
                let has_listened = round > 0 || shared.mail.lock().contributions.contains_key(&(round, peer));
                match self.contribute(peer, round, &body, file)? {
                    true => {}
                    false if has_listened => return Err(self.failure().unwrap_or(Error::Departed(peer))),
                    false => unsent.push(peer),
                }
            }
            if round == 0 && unsent.is_empty() {
                self.service.watch_peers();
            }

            let mut mail = shared.mail.lock();
            if let Some(failure) = mail.failure.take() {
                return Err(failure);
            }
            let heard = |peer: &usize| mail.contributions.contains_key(&(round, *peer));
            if unsent.iter().any(heard) {
                continue;
            }
            let mut missing: Vec<usize> = seat.peers().filter(|peer| !heard(peer)).collect();
            if missing.is_empty() {
                mail.contributions.insert((round, seat.rank), (body, None));
                let all = (0..seat.ranks).filter_map(|rank| mail.contributions.remove(&(round, rank)));
                return all.map(|(body, file)| Ok((postcard::from_bytes(&body)?, file))).collect();
            }
            if let Some(&peer) = missing.iter().find(|peer| mail.departed.contains(peer)) {
                return Err(Error::Departed(peer));
            }
            let Some(left) = self.timeout.checked_sub(started.elapsed()) else {
                missing.sort_unstable();
                return Err(Error::Timeout { missing, waited: self.timeout });
            };
            // A latecomer calls every rank that listens, which ends this wait. One with another idea of the
            // communicator's size may not, so look again now and then.
            shared.arrived.wait_for(&mut mail, left.min(Duration::from_millis(100)));
        }
    }

    fn failure(&self) -> Option<Error> {
        self.service.shared.mail.lock().failure.take()
    }

    /// False if the peer is not there.
    fn contribute(&self, peer: usize, round: u32, body: &[u8], file: Option<BorrowedFd<'_>>) -> Result<bool> {
        let ours = self.service.shared.seat.ranks;
        match self.ask(peer, Message::Contribution { round, body: body.to_vec() }, file)? {
            Some(theirs) if theirs != ours => Err(Error::SizeDisagreement { peer, theirs, ours }),
            answer => Ok(answer.is_some()),
        }
    }

    fn ask<R: DeserializeOwned>(&self, peer: usize, message: Message, file: Option<BorrowedFd>) -> Result<Option<R>> {
        let seat = self.service.shared.seat;
        let Some(connection) = seat.call(peer)? else { return Ok(None) };
        if !connection.send(&seat.envelope(message), file)? {
            return Ok(None);
        }
        Ok(connection.receive()?.map(|(answer, _)| answer))
    }

    /// From now on `handler` answers requests. It hears at once of those who have already left.
    pub fn serve(&self, handler: Arc<dyn Handler>) {
        let mut mail = self.service.shared.mail.lock();
        mail.departed.iter().for_each(|&peer| handler.departed(peer));
        mail.handler = Some(handler);
    }

    /// Asks `peer`'s handler, and waits for its answer.
    pub fn request(&self, peer: usize, body: Vec<u8>, file: Option<BorrowedFd<'_>>) -> Result<Vec<u8>> {
        self.ask(peer, Message::Request(body), file)?.ok_or(Error::Departed(peer))
    }

    /// Tells the peers that this rank has left, but goes on answering their requests.
    pub fn withdraw(&self) -> Result<()> {
        self.service.shared.spread_departure(self.service.shared.seat.rank)
    }

    pub fn roster(&self) -> Roster {
        Roster(self.service.shared.seat)
    }
}

/// Outlives a [`Mesh`], to tell when its peers have gone too.
#[derive(Clone, Copy)]
pub struct Roster(Seat);

impl Roster {
    pub fn all_peers_left(&self) -> bool {
        self.0.peers().all(|peer| matches!(self.0.call(peer), Ok(None)))
    }
}
