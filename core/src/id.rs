use std::fmt;

use crate::network::Network;
use crate::{Config, Result};

/// Names a communicator that is about to be made, and holds its secret. One rank creates it and passes it to the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId(pub(crate) anyccl_net::UniqueId);

impl UniqueId {
    /// The size of `ncclUniqueId`.
    pub const BYTES: usize = anyccl_net::UniqueId::BYTES;

    /// With the network of [`Config::from_env`].
    pub fn new() -> Result<Self> {
        Self::with_network(&Config::from_env()?.network)
    }

    /// If the network has a `root`, every rank gets the same id from this, and none needs to be passed.
    pub fn with_network(network: &Network) -> Result<Self> {
        let options = network.control_options();
        Ok(Self(match &network.root {
            Some(root) => anyccl_net::UniqueId::at(&root.to_string(), &options)?,
            None => anyccl_net::UniqueId::new(&options)?,
        }))
    }

    /// The same on all ranks, and safe to show.
    pub fn name(&self) -> u128 {
        self.0.name()
    }

    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        self.0.to_bytes()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(Self(anyccl_net::UniqueId::from_bytes(bytes)?))
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
