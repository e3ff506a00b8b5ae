//! How a rank reaches other machines, as the settings describe it.

mod gdr;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

pub use anyccl_net::Selection;
pub use gdr::GdrLevel;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

/// It may differ between the ranks of a communicator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Network {
    /// `NCCL_SOCKET_IFNAME`.
    pub interfaces: Option<Selection>,
    /// `NCCL_SOCKET_FAMILY`.
    pub family: Option<Family>,
    /// `NCCL_COMM_ID`: where rank 0 listens.
    pub root: Option<Endpoint>,
    /// `ANYCCL_SECRET`: what ranks prove to each other when there is a `root`.
    pub secret: Option<Secret>,
    /// `NCCL_HOSTID`: equal for the ranks of one machine.
    pub host_id: Option<String>,
    /// `NCCL_SHM_DISABLE`.
    pub shm_disabled: bool,
    /// `NCCL_IB_DISABLE`.
    pub ib_disabled: bool,
    /// `NCCL_IB_HCA`.
    pub ib_adapters: Option<Selection>,
    /// `NCCL_NET_GDR_LEVEL`.
    pub gdr_level: GdrLevel,
    /// `NCCL_NET`.
    pub transport: Option<Transport>,
    /// `NCCL_NSOCKS_PERTHREAD`.
    pub sockets_per_thread: Option<usize>,
    /// `NCCL_SOCKET_NTHREADS`. It only multiplies the sockets, which the rank's own thread works.
    pub socket_threads: Option<usize>,
    /// `NCCL_TOPO_FILE`.
    pub topology_file: Option<PathBuf>,
    /// `NCCL_TOPO_DUMP_FILE`.
    pub topology_dump_file: Option<PathBuf>,
}

impl Network {
    pub(crate) fn control_options(&self) -> anyccl_net::Options {
        anyccl_net::Options {
            interfaces: self.interfaces.clone(),
            family: self.family.map(|family| match family {
                Family::Ipv4 => anyccl_net::Family::V4,
                Family::Ipv6 => anyccl_net::Family::V6,
            }),
            host: self.host_id.clone(),
            secret: self.secret.as_ref().map(|secret| secret.0.clone()),
        }
    }

    pub(crate) fn transport_options(&self, nearest_adapter: Option<String>) -> anyccl_transport::Options {
        anyccl_transport::Options {
            shared_memory_disabled: self.shm_disabled,
            rdma_disabled: self.ib_disabled,
            nearest_adapter,
            adapters: self.ib_adapters.clone(),
            sockets: self.sockets_per_thread.into_iter().chain(self.socket_threads).reduce(usize::saturating_mul),
            network: self.transport.as_ref().and_then(|transport| match transport {
                Transport::Socket => Some("socket".into()),
                Transport::Ib => Some("ib".into()),
                // No plugin is loaded, so another's name leaves the choice open.
                Transport::Plugin(name) => Some(name.to_lowercase()).filter(|name| name.starts_with("libfabric")),
            }),
            ..Default::default()
        }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, Serialize, Deserialize)]
pub enum Family {
    #[strum(to_string = "AF_INET")]
    Ipv4,
    #[strum(to_string = "AF_INET6")]
    Ipv6,
}

#[derive(Clone, Debug, PartialEq, Eq, EnumString, Serialize, Deserialize)]
#[strum(ascii_case_insensitive)]
pub enum Transport {
    Socket,
    Ib,
    /// One of NCCL's plugins. Cloud images name theirs for every job, even one on a single machine.
    #[strum(default)]
    Plugin(String),
}

/// A host's name or address, which has not been resolved, and a port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// Without brackets. An IPv6 address may end in `%` and an interface.
    pub host: String,
    pub port: u16,
    /// After a slash. It keeps apart jobs that may have the same port.
    pub job: Option<String>,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, job } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }?;
        job.iter().try_for_each(|job| write!(f, "/{job}"))
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (place, job) = text.split_once('/').map_or((text, None), |(place, job)| (place, Some(job.into())));
            let (host, port) = place.rsplit_once(':')?;
            let host = match host.strip_prefix('[') {
                Some(rest) => rest.strip_suffix(']').filter(|host| is_ipv6(host))?,
                None => Some(host).filter(|host| is_name(host))?,
            };
            Some(Self { host: host.into(), port: port.parse().ok().filter(|&port| port != 0)?, job })
        };
        parse().ok_or_else(|| format!("{text:?} is neither HOST:PORT nor [IPV6]:PORT"))
    }
}

fn is_ipv6(host: &str) -> bool {
    host.split_once('%').map_or(host, |(address, _)| address).parse::<std::net::Ipv6Addr>().is_ok()
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_a_host_and_a_port() {
        for (text, host) in [("node-1:29500", "node-1"), ("[::1]:29500", "::1"), ("[fe80::1%lo]:29500", "fe80::1%lo")] {
            assert_eq!(text.parse(), Ok(Endpoint { host: host.into(), port: 29500, job: None }));
        }
        assert_eq!("[::1]:5/job".parse::<Endpoint>().unwrap().to_string(), "[::1]:5/job");
        for text in ["node-1", ":1", "node-1:0", "node-1:65536", "::1:5", "[node]:5", "tcp://node:5"] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
