//! What a rank asks of one peer, on a connection that it makes for that.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Mesh, NEWS_LIMIT, check_length};
use crate::call::dial::Miss;
use crate::call::wire::{MAX_FRAME, decode, encode};
use crate::control::Departure;
use crate::control::message::{Opening, Reply};
use crate::parking::Key;
use crate::patience::Patience;
use crate::{Error, Result, Socket, liveness};

/// How long to wait for the connection that a peer is making, before looking whether it still is.
const REDIAL_PAUSE: Duration = Duration::from_millis(50);

fn read_reply(peer: usize, reply: &[u8]) -> Result<Vec<u8>> {
    decode::<Reply<'_>>(reply)?.map(<[u8]>::to_vec).map_err(|cause| Error::Failed { rank: peer, cause: cause.into() })
}

impl Mesh {
    /// Asks `peer`'s observer. The answer is empty if there is none yet.
    pub fn question(&self, peer: usize, body: &[u8], limit: Duration, give_up: &dyn Fn() -> bool) -> Result<Vec<u8>> {
        let (seat, patience) = (&self.shared().seat, Patience::new(limit, give_up));
        let line = seat.call(peer, &self.row(peer)?.contact, patience);
        let answer = line.and_then(|mut line| line.ask(&encode(&Opening::Question(body)), None, patience));
        answer.map_err(|miss| miss.into_error(seat.rank, peer))
    }

    /// Asks `peer`'s handler, and waits for its answer. Files pass only between local ranks.
    pub fn request(
        &self,
        peer: usize,
        body: Vec<u8>,
        file: Option<BorrowedFd<'_>>,
    ) -> Result<(Vec<u8>, Option<OwnedFd>)> {
        self.request_unless(peer, body, file, &|| false)
    }

    /// As [`request`](Self::request), but asks now and then whether to give up.
    pub fn request_unless(
        &self,
        peer: usize,
        body: Vec<u8>,
        file: Option<BorrowedFd<'_>>,
        give_up: &dyn Fn() -> bool,
    ) -> Result<(Vec<u8>, Option<OwnedFd>)> {
        let contact = &self.row(peer)?.contact;
        check_length(&body, MAX_FRAME / 2)?;
        if file.is_some() && !self.is_local(peer) {
            return Err(Error::Invalid(format!("a file cannot pass to rank {peer}, which is on another host")));
        }
        let is_in_vain = self.watch_call_to(peer);
        let give_up = || is_in_vain() || give_up();
        let patience = Patience::new(self.timeout, &give_up);
        let explain = |miss| self.explain(peer, miss);
        let mut line = self.shared().seat.call(peer, contact, patience).map_err(explain)?;
        let reply = line.ask(&encode(&Opening::Request(&body)), file, patience).map_err(explain)?;
        Ok((read_reply(peer, &reply)?, line.wire.take_file()?))
    }

    /// As [`request`](Self::request), without a file. Reads `clock` just before the request leaves, once the line is
    /// open, and again when the answer has come.
    pub fn timed_request(
        &self,
        peer: usize,
        body: &[u8],
        limit: Duration,
        give_up: &dyn Fn() -> bool,
        clock: fn() -> u64,
    ) -> Result<(Vec<u8>, [u64; 2])> {
        let (seat, patience) = (&self.shared().seat, Patience::new(limit, give_up));
        let explain = |miss: Miss| miss.into_error(seat.rank, peer);
        let mut line = seat.call(peer, &self.row(peer)?.contact, patience).map_err(explain)?;
        let (before, reply, after) = (clock(), line.ask(&encode(&Opening::Request(body)), None, patience), clock());
        Ok((read_reply(peer, &reply.map_err(explain)?)?, [before, after]))
    }

    /// The one TCP connection with this `tag` between this rank and `peer`. Each end asks at most once, and neither
    /// waits for the other to ask.
    pub fn socket(&self, peer: usize, tag: u32) -> Result<Socket> {
        let (parking, key) = (&self.shared().parking, (peer, tag));
        self.row(peer)?;
        if peer == self.shared().seat.rank || !parking.claim(key) {
            return Err(Error::Invalid(format!("socket {tag} to rank {peer} is this rank's own, or is already taken")));
        }
        let socket = self.connect(key).or_else(|miss| {
            // The peer may have connected, written and left meanwhile.
            let error = self.explain(peer, miss);
            parking.take(key, Duration::ZERO).ok_or(error).inspect_err(|_| parking.renounce(key))
        })?;
        self.heartbeat_limit().map(|limit| liveness::probe_after(&socket, limit)).transpose()?;
        parking.note_use(key, &socket);
        Ok(socket)
    }

    /// A peer that is still there, though one of its [sockets](Self::socket) has had no answer for so long.
    pub fn lost_socket(&self, limit: Duration) -> Option<usize> {
        let is_lost =
            |(peer, socket): &(_, _)| liveness::is_unanswered_for(socket, limit) && self.departure(*peer).is_none();
        self.shared().parking.in_use().into_iter().find(is_lost).map(|(peer, _)| peer)
    }

    fn connect(&self, key @ (peer, tag): Key) -> Result<Socket, Miss> {
        let is_in_vain = self.watch_call_to(peer);
        let (patience, mut pause) = (Patience::new(self.timeout, &is_in_vain), Duration::ZERO);
        loop {
            if let Some(socket) = self.shared().parking.take(key, pause) {
                return Ok(socket);
            }
            let mut line = self.shared().seat.call_over_tcp(peer, &self.row(peer)?.contact, patience)?;
            if decode(&line.ask(&encode(&Opening::Socket { tag }), None, patience)?)? {
                return Ok(Socket::new(line.wire));
            }
            pause = REDIAL_PAUSE;
        }
    }

    /// Tells whether this rank has withdrawn since, or the peer is silent.
    fn watch_call_to(&self, peer: usize) -> impl Fn() -> bool {
        let before = self.withdrawals.load(Relaxed);
        move || self.withdrawals.load(Relaxed) != before || matches!(self.departure(peer), Some(Departure::Silent(_)))
    }

    /// A refusal comes from a peer that has gone or from a firewall, and only the news tells which.
    fn explain(&self, peer: usize, miss: Miss) -> Error {
        if let Some(Departure::Silent(limit)) = self.departure(peer) {
            return Error::Silent { rank: peer, limit };
        }
        let grace = match miss {
            Miss::Refused(_) => NEWS_LIMIT,
            Miss::Unreachable(_) => Duration::ZERO,
            Miss::Gone | Miss::Failed(_) => return miss.into_error(self.shared().seat.rank, peer),
        };
        let mut mail = self.shared().mail.lock();
        self.shared().delivered.wait_while_for(&mut mail, |mail| !mail.departures.contains_key(&peer), grace);
        if mail.departures.contains_key(&peer) {
            Error::Departed(peer)
        } else {
            miss.into_error(self.shared().seat.rank, peer)
        }
    }
}
