mod calls;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::call::dial::Miss;
use crate::call::listener::Listener;
use crate::call::wire::{MAX_FRAME, decode};
use crate::control::link::{Link, Role};
use crate::control::message::{Cause, Gathered};
use crate::control::shared::{Event, Shared};
use crate::control::table::{Row, Table};
use crate::control::{Departure, Handler, Observer, Service};
use crate::interfaces;
use crate::patience::Patience;
use crate::rendezvous::arrival::arrive;
use crate::seat::Seat;
use crate::site::Site;
use crate::{Error, Options, Result, Roster, UniqueId, status};

const MAX_RANKS: usize = 1 << 18;
/// How long a rank that has run out of time waits to hear who is missing.
const ROLL_CALL_LIMIT: Duration = Duration::from_secs(3);
/// How long news of a departure may take.
const NEWS_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For the join, and for every later wait.
    pub wait: Duration,
    /// How long a peer may be silent.
    pub heartbeat: Option<Duration>,
}

impl From<Duration> for Limits {
    fn from(wait: Duration) -> Self {
        Self { wait, heartbeat: None }
    }
}

/// One rank's connection to all others. Dropping it tells them that the rank has left.
pub struct Mesh {
    service: Service,
    /// The last round that this rank has entered. Held during an exchange.
    round: Mutex<u64>,
    withdrawals: AtomicU32,
    timeout: Duration,
}

impl Mesh {
    /// Returns when all ranks have arrived, and asks now and then whether to give up.
    pub fn join(
        id: UniqueId,
        rank: usize,
        ranks: usize,
        options: &Options,
        limits: impl Into<Limits>,
        give_up: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let Limits { wait: timeout, heartbeat } = limits.into();
        if rank >= ranks || ranks > MAX_RANKS {
            return Err(Error::Invalid(format!("no communicator has a rank {rank} of {ranks}")));
        }
        let patience = Patience::new(timeout, give_up);
        let (seat, listeners) = Seat::take(id.invitation()?, rank, ranks, Site::survey(options))?;
        let service = Service::start(seat, listeners, heartbeat)?;
        let mesh = Self { service, round: Mutex::new(0), withdrawals: AtomicU32::new(0), timeout };
        let position = if rank == 0 { 0 } else { mesh.take_place(patience)? };
        mesh.shared().tell(Event::Seated { position });
        mesh.await_outcome(0, patience)?;
        Ok(mesh)
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.service.shared
    }

    fn table(&self) -> &Table {
        self.shared().table.get().expect("a mesh has joined")
    }

    fn row(&self, peer: usize) -> Result<&Row> {
        self.table().rows.get(peer).ok_or_else(|| Error::Invalid(format!("there is no rank {peer}")))
    }

    /// Finds rank 0, and links to the neighbours that it names.
    fn take_place(&self, patience: Patience<'_>) -> Result<usize> {
        let (shared, seat) = (self.shared(), &self.shared().seat);
        let (admission, entry) = arrive(seat, self.timeout, patience)?;
        shared.tell(Event::Link(Link::new(0, Role::Entry, entry)));
        let is_pointless = || (patience.give_up)() || shared.mail.lock().broken.is_some();
        let ring = admission.ring.iter().map(|neighbour| (neighbour, Role::Neighbour));
        for ((peer, contact), role) in ring.chain([(&admission.parent, Role::Parent)]) {
            match Link::open(seat, *peer, contact, role, Patience::new(patience.left(), &is_pointless)) {
                Ok(link) => shared.tell(Event::Link(link)),
                Err(miss) => {
                    // A neighbour that has gone has most likely failed for a reason that rank 0 is about to tell.
                    let grace =
                        if matches!(miss, Miss::Gone | Miss::Refused(_)) { NEWS_LIMIT / 4 } else { Duration::ZERO };
                    let mut mail = shared.mail.lock();
                    shared.delivered.wait_while_for(&mut mail, |mail| mail.broken.is_none(), grace);
                    let told = mail.broken.clone().map(|(_, cause)| cause.into_error(seat.ranks));
                    return Err(told.unwrap_or_else(|| self.break_with(miss.into_error(seat.rank, *peer))));
                }
            }
        }
        Ok(admission.position)
    }

    /// Fails the current round on all ranks.
    fn break_with(&self, error: Error) -> Error {
        self.shared().tell(Event::Break(Cause::of(self.shared().seat.rank, &error)));
        error
    }

    fn await_outcome(&self, round: u64, mut patience: Patience<'_>) -> Result<Vec<u8>> {
        let (shared, mut is_overdue) = (self.shared(), false);
        loop {
            let slice = patience.slice();
            let mut mail = shared.mail.lock();
            if let Some((_, outcome)) = mail.outcome.take_if(|(finished, _)| *finished == round) {
                return Ok(outcome);
            }
            if let Some((_, cause)) = mail.broken.as_ref().filter(|(first, _)| *first <= round && slice.is_ok()) {
                return Err(cause.clone().into_error(shared.seat.ranks));
            }
            match slice.map_err(|error| self.break_with(error))? {
                Some(slice) => drop(shared.delivered.wait_for(&mut mail, slice)),
                None if is_overdue => {
                    return Err(self.break_with(Error::Timeout { missing: vec![0], waited: self.timeout }));
                }
                None => {
                    shared.tell(Event::Overdue { round, waited: self.timeout });
                    (patience, is_overdue) = (Patience::new(ROLL_CALL_LIMIT, patience.give_up), true);
                }
            }
        }
    }

    /// The same on all ranks, and unlike the id's name another for each communicator at one address.
    pub fn name(&self) -> u128 {
        self.shared().seat.id.name ^ u128::from(self.table().rows[0].contact.instance)
    }

    /// Whether `peer` has this rank's host id, network namespace and user.
    pub fn is_local(&self, peer: usize) -> bool {
        self.host_of(peer) == self.host_of(self.shared().seat.rank)
    }

    /// Equal exactly for ranks that are local to each other. Hosts count from 0, in the order of their lowest ranks.
    pub fn host_of(&self, rank: usize) -> usize {
        self.table().rows[rank].host
    }

    /// The best of the addresses that this rank offers on an interface.
    pub fn address_on(&self, interface: &str) -> Option<IpAddr> {
        let all = interfaces::list().unwrap_or_default();
        let mut offered = self.shared().seat.contact.addresses.iter().map(SocketAddr::ip);
        offered.find(|&address| all.iter().any(|found| found.name == interface && found.address == address))
    }

    /// Gives, by rank, the address at which to try it first from another host. Only the first call counts.
    pub fn prefer(&self, addresses: Vec<Option<IpAddr>>) {
        self.shared().seat.preferred.get_or_init(|| addresses);
    }

    /// Gives every rank each rank's value, in rank order. After one has failed, all later ones fail.
    pub fn exchange<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        self.exchange_unless(value, &|| false)
    }

    /// As [`exchange`](Self::exchange), but asks now and then whether to give up.
    pub fn exchange_unless<T>(&self, value: &T, give_up: &dyn Fn() -> bool) -> Result<Vec<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        let mut round = self.round.lock();
        let value = postcard::to_stdvec(value).map_err(|error| self.break_with(error.into()))?;
        check_length(&value, MAX_FRAME / 2 / self.shared().seat.ranks).map_err(|error| self.break_with(error))?;
        *round += 1;
        self.shared().tell(Event::Value(value));
        let outcome = self.await_outcome(*round, Patience::new(self.timeout, give_up))?;
        decode::<Gathered<'_>>(&outcome)?.into_iter().map(decode).collect()
    }

    /// From now on `handler` answers requests, those that have been waiting too. It hears at once of the ranks that
    /// have already left.
    pub fn serve(&self, handler: Arc<dyn Handler>) {
        let mut mail = self.shared().mail.lock();
        mail.departures
            .keys()
            .filter(|&&peer| peer != self.shared().seat.rank)
            .for_each(|&peer| handler.departed(peer));
        let _earlier = mail.handler.replace(handler);
        drop(mail);
        self.shared().tell(Event::Serve);
    }

    /// From now on `observer` follows the ranks, and [visitors](status::ask) can call.
    pub fn observe(&self, observer: Arc<dyn Observer>) {
        let listener = status::address_of(self.name(), self.shared().seat.rank).and_then(|it| Listener::unix(&it));
        let listener = listener.inspect_err(|error| log::info!("cannot listen for `anyccl status`: {error}"));
        self.shared().tell(Event::Observe(observer, listener.ok().flatten()));
    }

    /// Shows a few bytes to the observers of all ranks, in place of this rank's last bulletin.
    pub fn post(&self, bulletin: Vec<u8>) {
        self.shared().tell(Event::Post(bulletin));
    }

    /// Tells the observers of the few ranks that are linked to this one. The links join all ranks.
    pub fn whisper(&self, body: Vec<u8>) {
        self.shared().tell(Event::Whisper(body));
    }

    /// As far as this rank has heard. `rank` may be this one, which the others can have found silent.
    pub fn departure(&self, rank: usize) -> Option<Departure> {
        self.shared().mail.lock().departures.get(&rank).copied()
    }

    pub fn heartbeat_limit(&self) -> Option<Duration> {
        self.shared().heartbeat_limit
    }

    /// Whether this rank has ever stood still, or heard nothing on a link, for half the heartbeat limit.
    pub fn was_out_of_touch(&self) -> bool {
        self.shared().was_out_of_touch.load(Relaxed)
    }

    /// Tells the peers that this rank has left, and ends its pending calls. It goes on answering requests, and can
    /// make new ones.
    pub fn withdraw(&self) {
        self.withdrawals.fetch_add(1, Relaxed);
        self.shared().tell(Event::Withdraw);
    }

    pub fn roster(&self) -> Roster {
        let seat = &self.shared().seat;
        let local = self.table().rows.iter().enumerate().filter(|&(peer, _)| peer != seat.rank && self.is_local(peer));
        Roster::new(local.map(|(peer, row)| seat.unix_address(peer, &row.contact)).collect())
    }
}

fn check_length(message: &[u8], limit: usize) -> Result<()> {
    match message.len() {
        length if length > limit => Err(Error::Invalid(format!("a message of {length} bytes is longer than {limit}"))),
        _ => Ok(()),
    }
}
