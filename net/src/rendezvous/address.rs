use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::interfaces::{MAX_ADDRESSES, is_in_family};
use crate::{Error, Family, Result};

/// A host, by name or number, and a port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Whether it means the same interface on every host. A name often means loopback on the host that has it.
    pub fn is_exact(&self) -> bool {
        self.host == "localhost" || self.host.parse::<IpAddr>().is_ok()
    }

    pub fn resolve(&self, family: Option<Family>) -> io::Result<Vec<SocketAddr>> {
        let all = (self.host.as_str(), self.port).to_socket_addrs()?;
        let mut usable: Vec<_> = all.filter(|address| is_in_family(address.ip(), family)).take(MAX_ADDRESSES).collect();
        usable.dedup();
        if usable.is_empty() { Err(io::Error::other("no address of the chosen family")) } else { Ok(usable) }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl FromStr for Address {
    type Err = Error;

    /// Ignores a job's name after a slash.
    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (host, port) = text.split('/').next()?.rsplit_once(':')?;
            let host = match host.strip_prefix('[') {
                Some(rest) => rest.strip_suffix(']').filter(|host| host.parse::<Ipv6Addr>().is_ok())?,
                None => Some(host).filter(|host| !host.is_empty() && !host.contains([':', ' ']))?,
            };
            Some(Self { host: host.into(), port: port.parse().ok().filter(|&port| port != 0)? })
        };
        parse().ok_or_else(|| Error::Invalid(format!("{text:?} is not host:port or [IPv6]:port, as NCCL_COMM_ID is")))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
