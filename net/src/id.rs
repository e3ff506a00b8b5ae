use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::rendezvous::address::Address;
use crate::rendezvous::directory;
use crate::secret::{Secret, digest};
use crate::site::Site;
use crate::{Error, Options, Result, WIRE_VERSION};

/// Starts an id, and the first message each way on a connection.
pub(crate) const PREAMBLE: [u8; 8] = [b'a', b'n', b'y', b'c', b'c', b'l', 0, WIRE_VERSION];

/// What follows the preamble.
pub(crate) fn after_preamble(bytes: &[u8]) -> Result<&[u8]> {
    match bytes.strip_prefix(&PREAMBLE[..7]) {
        Some([WIRE_VERSION, rest @ ..]) => Ok(rest),
        Some(&[theirs, ..]) => Err(Error::Version { theirs }),
        _ => Err(Error::BadId),
    }
}

/// How a rank finds rank 0 on another host.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Venue {
    /// By asking the id's creator, which is in this network stack and has these addresses.
    Directory { stack: u64, addresses: Vec<SocketAddr> },
    /// Rank 0 listens here.
    Fixed(Address),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Invitation {
    /// Public: it is part of the sockets' names.
    pub name: u128,
    pub secret: Secret,
    pub venue: Venue,
}

impl Invitation {
    /// `None` if it is too long.
    fn pack(&self) -> Option<UniqueId> {
        let mut bytes = [0; UniqueId::BYTES];
        let (preamble, rest) = bytes.split_at_mut(PREAMBLE.len());
        preamble.copy_from_slice(&PREAMBLE);
        postcard::to_slice(self, rest).ok()?;
        Some(UniqueId { name: self.name, bytes })
    }

    fn unpack(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(after_preamble(bytes)?).map_err(|_| Error::BadId)
    }
}

/// Names a communicator that is about to be made, and holds its secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId {
    name: u128,
    bytes: [u8; Self::BYTES],
}

impl UniqueId {
    /// The size of `ncclUniqueId`.
    pub const BYTES: usize = 128;

    /// An id to pass to all ranks. If they are on several hosts, this process has to live until they have joined.
    pub fn new(options: &Options) -> Result<Self> {
        let site = Site::survey(options);
        let (name, secret, mut addresses) = directory::issue(&site)?;
        // The best of each family goes first, so that it is never left out.
        if let Some(other) = addresses.iter().position(|address| address.is_ipv4() != addresses[0].is_ipv4()) {
            addresses[1..=other].rotate_right(1);
        }
        let pack = |addresses: &[SocketAddr]| {
            let venue = Venue::Directory { stack: site.stack, addresses: addresses.to_vec() };
            Invitation { name, secret, venue }.pack()
        };
        let mut kept = Vec::new();
        for address in addresses {
            kept.push(address);
            if pack(&kept).is_none() {
                kept.pop();
            }
        }
        pack(&kept).ok_or(Error::BadId)
    }

    /// The id that every rank computes from the same `host:port`, where rank 0 listens. Jobs that may share that are
    /// kept apart by `host:port/job`. It serves any number of communicators, made one after another.
    pub fn at(address: &str, options: &Options) -> Result<Self> {
        let fixed: Address = address.parse()?;
        let name = digest(&[b"anyccl address", address.as_bytes()]);
        let secret = Secret::of_user(options)?.derive(name);
        let pack = |fixed| Invitation { name, secret, venue: Venue::Fixed(fixed) }.pack();
        if let Some(id) = pack(fixed.clone()) {
            return Ok(id);
        }
        let resolved = fixed.resolve(options.family).ok().and_then(|all| pack((*all.first()?).into()));
        resolved.ok_or_else(|| Error::Invalid(format!("the host in {address} is too long for an id, and is not known")))
    }

    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        self.bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let bytes: [u8; Self::BYTES] = bytes.try_into().map_err(|_| Error::BadId)?;
        Ok(Self { name: Invitation::unpack(&bytes)?.name, bytes })
    }

    /// The same on all ranks, and safe to show.
    pub fn name(&self) -> u128 {
        self.name
    }

    pub(crate) fn invitation(&self) -> Result<Invitation> {
        Invitation::unpack(&self.bytes)
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UniqueId({:032x})", self.name)
    }
}
