//! The part of an id's creator: it tells ranks on other hosts where rank 0 is.
//!
//! One thread and one port serve all ids of a process. An id costs nothing here, since its secret follows from its
//! name, and rank 0's entry lasts as long as the connection that made it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::call::dial::{Line, Miss};
use crate::call::gate::{Call, Gate};
use crate::call::handshake::Header;
use crate::call::listener::Listener;
use crate::call::wire::{Wire, decode, encode};
use crate::patience::{Patience, Watch};
use crate::private::between_forks;
use crate::seat::{Contact, Seat};
use crate::secret::{Secret, random};
use crate::site::Site;

/// Either is answered with the entry as it was.
#[derive(Serialize, Deserialize)]
enum Query {
    Post(Contact),
    Find,
}

/// The upper half of a name tells who has issued it.
fn issuer_of(name: u128) -> u64 {
    (name >> 64) as u64
}

#[derive(Clone)]
struct Issuer {
    process: u32,
    site: Site,
    instance: u64,
    master: Secret,
    addresses: Vec<SocketAddr>,
}

/// The name and secret of a new id, and the addresses of its directory.
pub fn issue(site: &Site) -> Result<(u128, Secret, Vec<SocketAddr>)> {
    let Issuer { instance, master, addresses, .. } = issuer_for(site)?;
    let name = u128::from(instance) << 64 | random()? >> 64;
    Ok((name, master.derive(name), addresses))
}

fn with_issuers<R>(body: impl FnOnce(&mut Vec<Issuer>) -> R) -> R {
    static ISSUERS: Mutex<Vec<Issuer>> = Mutex::new(Vec::new());
    between_forks(|| body(&mut ISSUERS.lock().unwrap_or_else(PoisonError::into_inner)))
}

fn issuer_for(site: &Site) -> Result<Issuer> {
    // A forked child inherits the list, but not the threads. The host id makes no difference to a directory.
    let (process, site) = (std::process::id(), Site { host: 0, ..site.clone() });
    let find = |all: &mut Vec<Issuer>| all.iter().find(|one| one.process == process && one.site == site).cloned();
    if let Some(issuer) = with_issuers(find) {
        return Ok(issuer);
    }
    let (listeners, addresses) = site.listen();
    let (instance, master) = (random()? as u64, Secret::random()?);
    let issuer = Issuer { process, site: site.clone(), instance, master, addresses };
    if listeners.is_empty() {
        return Ok(issuer);
    }
    let add = |all: &mut Vec<Issuer>| {
        let earlier = find(all);
        all.extend(earlier.is_none().then(|| issuer.clone()));
        earlier
    };
    if let Some(earlier) = with_issuers(add) {
        return Ok(earlier);
    }
    let directory = Directory { instance, master, listeners, gate: Gate::default(), entries: HashMap::new() };
    if let Err(error) = thread::Builder::new().name("anyccl-ids".into()).spawn(|| directory.run()) {
        with_issuers(|all| all.retain(|one| one.instance != instance));
        return Err(error.into());
    }
    Ok(issuer)
}

struct Directory {
    instance: u64,
    master: Secret,
    listeners: Vec<Listener>,
    gate: Gate,
    /// By name.
    entries: HashMap<u128, (Contact, Wire)>,
}

impl Directory {
    fn run(mut self) {
        loop {
            if let Err(error) = self.turn() {
                log::warn!("cannot answer for this process's unique ids: {error}");
                thread::sleep(Duration::from_secs(1));
            }
        }
    }

    fn turn(&mut self) -> Result<()> {
        let mut watch = Watch::default();
        self.gate.watch(&mut watch, self.listeners.iter(), 0);
        self.entries.values().for_each(|(_, wire)| wire.watch(&mut watch));
        let ready = watch.wait()?;
        // Rank 0 says no more, so this is a hang-up.
        self.entries.retain(|_, (_, wire)| !ready.has(wire));

        let secrets = |header: &Header| (header.instance == self.instance).then(|| self.master.derive(header.name));
        for Call { header, opening, mut wire } in self.gate.turn(&ready, self.listeners.iter(), &secrets) {
            let Ok(query) = decode(&opening) else { continue };
            wire.post(&encode(&self.entries.get(&header.name).map(|(contact, _)| contact)));
            if let Query::Post(contact) = query {
                self.entries.entry(header.name).or_insert((contact, wire));
            }
        }
        Ok(())
    }
}

/// A rank's view of a directory.
pub struct Client<'a> {
    pub seat: &'a Seat,
    pub stack: u64,
    pub addresses: &'a [SocketAddr],
}

impl Client<'_> {
    /// `None` while rank 0 has not arrived.
    pub fn find(&self, patience: Patience<'_>) -> Result<Option<Contact>, Miss> {
        Ok(self.ask(&Query::Find, patience)?.0)
    }

    /// The connection that keeps the entry. `None` if there is another rank 0.
    pub fn post(&self, patience: Patience<'_>) -> Result<Option<Wire>, Miss> {
        let (earlier, line) = self.ask(&Query::Post(self.seat.contact.clone()), patience)?;
        Ok(earlier.is_none().then_some(line.wire))
    }

    fn ask(&self, query: &Query, patience: Patience<'_>) -> Result<(Option<Contact>, Line), Miss> {
        let places = self.seat.candidates(self.stack, self.addresses)?;
        let mut line = self.seat.dial(places, 0, issuer_of(self.seat.id.name), patience)?;
        Ok((decode(&line.ask(&encode(query), None, patience)?)?, line))
    }
}
