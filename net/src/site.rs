//! Where this thread is: its host, its network stack and their addresses.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;

use crate::call::listener::Listener;
use crate::secret::digest;
use crate::{Family, Options, interfaces};

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

#[derive(Clone, PartialEq, Eq)]
pub struct Site {
    /// Equal for ranks that talk over Unix sockets.
    pub host: u64,
    /// Equal for ranks that share a loopback interface.
    pub stack: u64,
    pub family: Option<Family>,
    /// Every address of this stack.
    pub owned: Vec<IpAddr>,
    pub offered: Vec<IpAddr>,
    /// The user has named interfaces, and nothing listens on the others.
    pub is_confined: bool,
}

impl Site {
    pub fn survey(options: &Options) -> Self {
        let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let namespace = fs::metadata("/proc/thread-self/ns/net").map_or(0, |namespace| namespace.ino());
        let stack = digest(&[&boot, &namespace.to_le_bytes()]) as u64;
        let name = options.host.clone().unwrap_or_else(host_name);
        let user = rustix::process::geteuid().as_raw();
        let all = interfaces::list().unwrap_or_else(|error| {
            log::warn!("cannot list the network interfaces: {error}");
            Vec::new()
        });
        Self {
            host: digest(&[name.as_bytes(), &stack.to_le_bytes(), &user.to_le_bytes()]) as u64,
            stack,
            family: options.family,
            owned: all.iter().map(|interface| interface.address).collect(),
            offered: interfaces::choose(&all, options),
            is_confined: options.interfaces.is_some(),
        }
    }

    /// Listens on any free ports, and says where. Ranks of one host need none, so an address that fails is left out.
    pub fn listen(&self) -> (Vec<Listener>, Vec<SocketAddr>) {
        let note = |error: &std::io::Error| log::info!("cannot listen for other hosts: {error}");
        if self.is_confined || self.offered.is_empty() {
            let bind = |&address| Listener::at(SocketAddr::new(address, 0)).inspect_err(note).ok();
            return self.offered.iter().filter_map(bind).unzip();
        }
        let Ok((listener, bound)) = Listener::everywhere(self.family, 0).inspect_err(note) else {
            return Default::default();
        };
        (vec![listener], self.offered.iter().map(|&address| SocketAddr::new(address, bound.port())).collect())
    }
}
