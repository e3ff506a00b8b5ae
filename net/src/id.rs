use std::fmt;

use rustix::net::SocketAddrUnix;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::{Error, Result};

/// Ends in the version of the wire format.
const MAGIC: [u8; 8] = *b"anyccl\0\x01";

/// Names a communicator that is about to be made. One rank creates it and passes it to the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId {
    /// Public: it is part of the sockets' names.
    name: u128,
    secret: u128,
}

impl UniqueId {
    /// The size of `ncclUniqueId`.
    pub const BYTES: usize = 128;

    pub fn new() -> Result<Self> {
        let random = || {
            let mut bytes = [0; 16];
            getrandom(&mut bytes, GetRandomFlags::empty()).map(|_| u128::from_le_bytes(bytes))
        };
        Ok(Self { name: random()?, secret: random()? })
    }

    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..8].copy_from_slice(&MAGIC);
        bytes[16..32].copy_from_slice(&self.name.to_le_bytes());
        bytes[32..48].copy_from_slice(&self.secret.to_le_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match bytes.as_chunks::<16>() {
            ([magic, name, secret, ..], _) if bytes.len() == Self::BYTES && magic.starts_with(&MAGIC) => {
                Ok(Self { name: u128::from_le_bytes(*name), secret: u128::from_le_bytes(*secret) })
            }
            _ => Err(Error::BadId),
        }
    }

    /// The same on all ranks, and safe to show.
    pub fn name(&self) -> u128 {
        self.name
    }

    pub(crate) fn secret(&self) -> u128 {
        self.secret
    }

    /// Abstract, so that nothing is left behind.
    pub(crate) fn address(&self, rank: usize) -> Result<SocketAddrUnix> {
        Ok(SocketAddrUnix::new_abstract_name(format!("anyccl/{:032x}/{rank}", self.name).as_bytes())?)
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UniqueId({:032x})", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn survives_bytes_and_refuses_others() {
        let id = UniqueId::new().unwrap();
        assert_eq!(UniqueId::from_bytes(&id.to_bytes()).unwrap(), id);
        assert_ne!(UniqueId::new().unwrap(), id);
        assert!(matches!(UniqueId::from_bytes(&[0; 128]), Err(Error::BadId)));
        assert!(matches!(UniqueId::from_bytes(&id.to_bytes()[..64]), Err(Error::BadId)));
    }
}
