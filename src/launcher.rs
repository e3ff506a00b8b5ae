//! Ranks that `anyccl run`, `torchrun`, `mpirun` or `srun` has started.

use std::env;

use anyccl_net::launcher::{Placement, local_address};

use crate::network::Endpoint;
use crate::{Backend, Communicator, Config, Device, Error, Result, Seat, UniqueId};

const ROOT: &str = "NCCL_COMM_ID";

/// This process's place in its job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launched {
    pub rank: usize,
    pub ranks: usize,
    /// Among the job's ranks on this machine.
    pub local_rank: usize,
    /// Where rank 0 listens.
    pub root: Endpoint,
}

impl Launched {
    /// A `root` in the configuration's network beats what the launcher says of rank 0.
    pub fn from_env(config: &Config) -> Result<Self> {
        Self::new(Placement::from_variables(&|name| variable(name, config))?)
    }

    /// Likewise, but `None` if no launcher has started this process.
    pub fn find(config: &Config) -> Result<Option<Self>> {
        Placement::find(&|name| variable(name, config))?.map(Self::new).transpose()
    }

    /// The places of all ranks of a new job on this machine.
    pub fn local_job(ranks: usize) -> Result<Vec<Self>> {
        let address = local_address()?;
        (0..ranks)
            .map(|rank| Self::new(Placement { rank, ranks, local_rank: rank, address: address.clone() }))
            .collect()
    }

    fn new(Placement { rank, ranks, local_rank, address }: Placement) -> Result<Self> {
        Ok(Self { rank, ranks, local_rank, root: address.parse().map_err(Error::InvalidArgument)? })
    }

    /// The environment that gives a process this place.
    pub fn variables(&self) -> [(&'static str, String); 4] {
        [
            ("ANYCCL_RANK", self.rank.to_string()),
            ("ANYCCL_RANKS", self.ranks.to_string()),
            ("ANYCCL_LOCAL_RANK", self.local_rank.to_string()),
            (ROOT, self.root.to_string()),
        ]
    }

    /// The local rank, modulo the number of devices: a launcher may show each process only its own.
    pub fn device(&self, backend: Backend) -> Result<Device> {
        let devices = backend.devices()?;
        Ok(devices[self.local_rank % devices.len()])
    }

    /// Returns when all ranks have joined.
    pub fn join(&self, device: Device, config: &Config) -> Result<Communicator> {
        Communicator::join(device, self.seat(config)?, config, || false)
    }

    /// For [`Communicator::join`].
    pub fn seat(&self, config: &Config) -> Result<Seat> {
        let mut network = config.network.clone();
        network.root = Some(self.root.clone());
        Seat::new(UniqueId::with_network(&network)?, self.rank, self.ranks)
    }
}

fn variable(name: &str, config: &Config) -> Option<String> {
    if name == ROOT { config.network.root.as_ref().map(Endpoint::to_string) } else { env::var(name).ok() }
}
