//! Where a rank stands in a communicator, and how it calls the others.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::net::SocketAddrUnix;
use serde::{Deserialize, Serialize};

use crate::call::dial::{Line, Miss, Place, dial};
use crate::call::handshake::Header;
use crate::call::listener::Listener;
use crate::id::{Invitation, Venue};
use crate::interfaces::{MAX_ADDRESSES, is_in_family};
use crate::patience::Patience;
use crate::secret::random;
use crate::site::Site;
use crate::{Error, Result};

/// All that it takes to call a rank.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contact {
    /// Random.
    pub instance: u64,
    pub host: u64,
    pub stack: u64,
    pub addresses: Vec<SocketAddr>,
}

pub struct Seat {
    pub id: Invitation,
    pub rank: usize,
    pub ranks: usize,
    pub site: Site,
    pub contact: Contact,
    /// By rank, the address to try first.
    pub preferred: OnceLock<Vec<Option<IpAddr>>>,
    /// By host and preferred address, the address that has worked.
    routes: Mutex<HashMap<(u64, Option<IpAddr>), IpAddr>>,
}

impl Seat {
    pub fn take(id: Invitation, rank: usize, ranks: usize, site: Site) -> Result<(Self, Vec<Listener>)> {
        let (mut listeners, addresses) = site.listen();
        let contact = Contact { instance: random()? as u64, host: site.host, stack: site.stack, addresses };
        let seat = Self { id, rank, ranks, site, contact, preferred: OnceLock::new(), routes: Mutex::default() };
        listeners.push(Listener::unix(&seat.unix_address(rank, &seat.contact))?.ok_or(Error::RankTaken(rank))?);
        Ok((seat, listeners))
    }

    pub fn unix_prefix(&self) -> String {
        format!("anyccl/{:032x}/{:016x}/", self.id.name, self.site.host)
    }

    /// Abstract, so that nothing is left behind.
    pub fn unix_name(&self, leaf: &str) -> SocketAddrUnix {
        let name = self.unix_prefix() + leaf;
        SocketAddrUnix::new_abstract_name(name.as_bytes()).expect("the name is short enough")
    }

    pub fn unix_address(&self, rank: usize, contact: &Contact) -> SocketAddrUnix {
        match self.id.venue {
            // Such an id serves once, so a second holder of a rank collides here at once.
            Venue::Directory { .. } => self.unix_name(&rank.to_string()),
            Venue::Fixed(_) => self.unix_name(&format!("{rank}/{:x}", contact.instance)),
        }
    }

    pub fn dial(&self, places: Vec<Place>, to: usize, instance: u64, patience: Patience<'_>) -> Result<Line, Miss> {
        dial(places, self.id.secret, Header { name: self.id.name, instance, from: self.rank, to }, patience)
    }

    pub fn call(&self, peer: usize, contact: &Contact, patience: Patience<'_>) -> Result<Line, Miss> {
        if contact.host != self.site.host {
            return self.call_over_tcp(peer, contact, patience);
        }
        let place = Place::Unix(self.unix_address(peer, contact));
        self.dial(vec![place], peer, contact.instance, patience).map_err(refusal_means_gone)
    }

    pub fn call_over_tcp(&self, peer: usize, contact: &Contact, patience: Patience<'_>) -> Result<Line, Miss> {
        let loopback = contact.addresses.iter().map(SocketAddr::ip).find(IpAddr::is_loopback);
        let route = loopback.filter(|_| contact.host == self.site.host);
        let preferred = self.preferred.get().and_then(|all| *all.get(peer)?);
        let route = route.or_else(|| self.routes.lock().get(&(contact.host, preferred)).copied());
        if let Some(&address) = contact.addresses.iter().find(|address| Some(address.ip()) == route) {
            return self.dial(vec![Place::Tcp(address)], peer, contact.instance, patience).map_err(refusal_means_gone);
        }
        let mut places = self.candidates(contact.stack, &contact.addresses)?;
        places.sort_by_key(|place| !matches!(place, Place::Tcp(address) if Some(address.ip()) == preferred));
        let line = self.dial(places, peer, contact.instance, patience)?;
        if let Place::Tcp(address) = line.place {
            log::debug!("rank {} reaches the host of rank {peer} at {}", self.rank, address.ip());
            self.routes.lock().insert((contact.host, preferred), address.ip());
        }
        Ok(line)
    }

    /// Leaves out what cannot lead to `stack`, such as a container bridge that has the same address on both hosts.
    pub fn candidates(&self, stack: u64, addresses: &[SocketAddr]) -> Result<Vec<Place>, Miss> {
        let addresses = &addresses[..addresses.len().min(MAX_ADDRESSES)];
        let leads_there = |ip: IpAddr| stack == self.site.stack || !(ip.is_loopback() || self.site.owned.contains(&ip));
        let mut usable = addresses.to_vec();
        usable.retain(|address| is_in_family(address.ip(), self.site.family) && leads_there(address.ip()));
        usable.sort_by_key(|address| !address.ip().is_loopback());
        if usable.is_empty() {
            return Err(Miss::Unreachable(format!("none of the addresses {addresses:?} leads there from this host")));
        }
        Ok(usable.into_iter().map(Place::Tcp).collect())
    }
}

fn refusal_means_gone(miss: Miss) -> Miss {
    if matches!(miss, Miss::Refused(_)) { Miss::Gone } else { miss }
}
