//! Rank 0's part: it can be found, and admits each rank once.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::directory;
use crate::call::dial::Miss;
use crate::call::listener::Listener;
use crate::call::wire::Wire;
use crate::control::tree;
use crate::id::Venue;
use crate::patience::Patience;
use crate::seat::{Contact, Seat};
use crate::site::Site;
use crate::{Error, Result};

/// The instance that a rank calls before it knows that of rank 0.
pub const INSTANCE: u64 = 0;
pub const UNIX_LEAF: &str = "door";
/// A child that is about to `exec` may hold a closed listener's name for a moment.
const REBIND_LIMIT: Duration = Duration::from_millis(250);
/// After this long, a wait that may be in vain is logged.
pub const WARN_AFTER: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub enum Verdict {
    Admitted(Admission),
    RankTaken,
    /// With the size that rank 0 has.
    OtherSize(usize),
}

/// Ranks are placed in the order of their arrival, so a rank's neighbours are always there before it.
#[derive(Serialize, Deserialize)]
pub struct Admission {
    pub position: usize,
    pub parent: (usize, Contact),
    /// The rank before it in the ring, and for the last rank also the first.
    pub ring: Vec<(usize, Contact)>,
}

/// Something that keeps rank 0 findable from other hosts while it is held.
pub enum Signpost {
    Listeners(Vec<Listener>),
    Entry(Wire),
}

pub struct Door {
    pub listeners: Vec<Listener>,
    pub entry: Option<Wire>,
    /// By position.
    arrivals: Vec<(usize, Contact)>,
    /// By rank.
    has_arrived: Vec<bool>,
}

impl Door {
    pub fn open(seat: &Seat) -> Result<Self> {
        let patience = Patience::new(REBIND_LIMIT, &|| false);
        let listener = loop {
            match Listener::unix(&seat.unix_name(UNIX_LEAF))? {
                Some(listener) => break listener,
                None if patience.sleep(Duration::from_millis(5))? => {}
                None => return Err(Error::RankTaken(0)),
            }
        };
        let has_arrived = (0..seat.ranks).map(|rank| rank == 0).collect();
        Ok(Self { listeners: vec![listener], entry: None, arrivals: vec![(0, seat.contact.clone())], has_arrived })
    }

    pub fn put_up(&mut self, signpost: Signpost) {
        match signpost {
            Signpost::Listeners(listeners) => self.listeners.extend(listeners),
            Signpost::Entry(wire) => self.entry = Some(wire),
        }
    }

    pub fn admit(&mut self, rank: usize, ranks: usize, contact: Contact) -> Verdict {
        if ranks != self.has_arrived.len() {
            return Verdict::OtherSize(self.has_arrived.len());
        }
        match self.has_arrived.get_mut(rank) {
            Some(has_arrived @ false) => *has_arrived = true,
            _ => return Verdict::RankTaken,
        }
        let position = self.arrivals.len();
        self.arrivals.push((rank, contact));
        let mut ring = vec![self.arrivals[position - 1].clone()];
        ring.extend(self.is_full().then(|| self.arrivals[0].clone()));
        Verdict::Admitted(Admission { position, parent: self.arrivals[tree::parent_of(position)].clone(), ring })
    }

    pub fn is_full(&self) -> bool {
        self.arrivals.len() == self.has_arrived.len()
    }

    pub fn missing(&self) -> Vec<usize> {
        (0..self.has_arrived.len()).filter(|&rank| !self.has_arrived[rank]).collect()
    }
}

/// Tries until `patience` ends, since ranks of this host get in meanwhile, and they may be all.
pub fn advertise(seat: &Seat, patience: Patience<'_>) -> Result<Signpost> {
    let (started, mut has_warned) = (Instant::now(), false);
    loop {
        let trouble = match &seat.id.venue {
            Venue::Fixed(address) => match listen_at(address, &seat.site) {
                Ok(listeners) => return Ok(Signpost::Listeners(listeners)),
                Err(error) => format!("rank 0 cannot listen at {address}: {error}; NCCL_COMM_ID chooses the address"),
            },
            Venue::Directory { stack, addresses } => {
                match (directory::Client { seat, stack: *stack, addresses }).post(patience) {
                    Ok(entry) => return entry.map(Signpost::Entry).ok_or(Error::RankTaken(0)),
                    Err(Miss::Failed(error)) => return Err(error),
                    Err(Miss::Gone) => "the id's creator has ended".into(),
                    Err(Miss::Refused(tried) | Miss::Unreachable(tried)) => format!(
                        "rank 0 cannot reach the id's creator: {tried}; NCCL_SOCKET_IFNAME chooses the interfaces"
                    ),
                }
            }
        };
        if started.elapsed() > WARN_AFTER && !std::mem::replace(&mut has_warned, true) {
            log::warn!("only ranks of this host can join: {trouble}");
        }
        if !patience.sleep((started.elapsed() / 2).clamp(Duration::from_millis(1), Duration::from_secs(1)))? {
            return Err(Error::GivenUp);
        }
    }
}

fn listen_at(address: &Address, site: &Site) -> io::Result<Vec<Listener>> {
    let everywhere = || Ok(vec![Listener::everywhere(site.family, address.port)?.0]);
    if !address.is_exact() && !site.is_confined {
        return everywhere();
    }
    let mut places = address.resolve(site.family)?;
    if !address.is_exact() {
        places.extend(site.offered.iter().map(|&ip| SocketAddr::new(ip, address.port)));
        places.sort_unstable();
        places.dedup();
    }
    let mut listeners = Vec::new();
    for place in places {
        match Listener::at(place) {
            Ok((listener, _)) => listeners.push(listener),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
            Err(_) => {}
        }
    }
    match listeners.is_empty() {
        false => Ok(listeners),
        true if site.is_confined => Err(io::ErrorKind::AddrNotAvailable.into()),
        // The address may be forwarded to this host.
        true => everywhere(),
    }
}
