//! The cost model, for communicators and for clusters that exist only as a description.

use std::sync::Arc;
use std::time::Duration;

pub use anyccl_core::algorithms::plan;
pub use anyccl_core::model::*;
use anyccl_core::topology::Machine;
use anyccl_gpu::Gpu;
use anyccl_host::Host;

use crate::communicator::with_core;
use crate::raw::{Collective, Shape};
use crate::{Communicator, Config, Error, Islands, Result};

/// A description is no communicator, so [`MAX_RANKS`](crate::MAX_RANKS) does not bind it.
pub const MAX_SIMULATED_RANKS: usize = 16384;

impl Communicator {
    /// The model's time for a call that all ranks begin together.
    pub fn estimate(&self, shape: &Shape) -> Result<Duration> {
        with_core!(self, core => core.estimate(shape))
    }

    /// Waits for a call that another thread is making.
    pub fn with_model<R>(&self, body: impl FnOnce(&mut Model) -> R) -> R {
        with_core!(self, core => core.with_model(body))
    }

    /// Runs every call of one collective in this way, or with `None` leaves all to the library again. All ranks must
    /// do the same between the same two calls.
    pub fn pin(&self, pinned: Option<(Collective, Pick)>) -> Result<()> {
        with_core!(self, core => core.pin(pinned))
    }

    /// What a tuning table knows this communicator by: its layout, and this rank's hardware.
    pub fn tuning_key(&self) -> (table::Layout, String) {
        with_core!(self, core => core.tuning_key())
    }
}

/// One kind of machine in a [`Cluster`].
#[derive(Clone, Debug)]
pub enum Server {
    /// With a rank on each of its first GPUs.
    Gpus {
        machine: Arc<Machine>,
        ranks: usize,
    },
    Cpus {
        cores: usize,
        ranks: usize,
    },
}

impl Server {
    pub fn ranks(&self) -> usize {
        let (Self::Gpus { ranks, .. } | Self::Cpus { ranks, .. }) = *self;
        ranks
    }
}

/// Machines of these kinds in turn, each filled before the next, on a network that only their cards limit.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub servers: Vec<Server>,
    pub ranks: usize,
    pub network: Pipe,
}

impl Cluster {
    /// Also returns the most memory that a rank holds for the FIFOs within its island.
    pub fn system(&self, config: &Config) -> Result<(System, usize)> {
        let Self { servers, ranks, network } = self;
        let refuse = |cause: String| Err(Error::InvalidArgument(cause));
        if !(1..=MAX_SIMULATED_RANKS).contains(ranks) {
            return refuse(format!("a simulation has 1 to {MAX_SIMULATED_RANKS} ranks, not {ranks}"));
        }
        let gpus_of =
            |server: &Server| if let Server::Gpus { machine, .. } = server { machine.gpus() } else { Vec::new() };
        let gpus = Vec::from_iter(servers.iter().map(gpus_of));
        for (server, gpus) in servers.iter().zip(&gpus) {
            if matches!(server, Server::Gpus { .. }) && server.ranks() > gpus.len() {
                return refuse(format!("a machine of {} GPUs cannot hold {} ranks", gpus.len(), server.ranks()));
            }
        }
        if servers.is_empty() || servers.iter().any(|server| server.ranks() == 0) {
            return refuse("a cluster needs machines, and each of them a rank".into());
        }

        // By rank: its machine, that machine's kind, and its number there.
        let machines = (0..).map(|machine| (machine, machine % servers.len()));
        let seats =
            machines.flat_map(|(machine, kind)| (0..servers[kind].ranks()).map(move |local| (machine, kind, local)));
        let seats = Vec::from_iter(seats.take(*ranks));
        let islands = Islands::new(seats.iter().map(|&(machine, ..)| machine)).placed(|rank| {
            let (_, kind, local) = seats[rank];
            if let Server::Gpus { machine, .. } = &servers[kind] {
                Some((machine.clone(), gpus[kind][local]))
            } else {
                None
            }
        });
        let place = |(rank, &(machine, kind, local)): (usize, &(usize, usize, usize))| {
            let (device, sharers, cores) = match servers[kind] {
                Server::Gpus { .. } => (local, 1, 1),
                Server::Cpus { cores, ranks: full } => (0, full.min(ranks - (rank - local)), cores),
            };
            Place {
                machine,
                kind,
                device,
                sharers,
                cores,
                is_through_host: false,
                pipes: [Pipe::SharedMemory, *network],
            }
        };

        let (mut kinds, mut tunings, mut inbox_bytes) = (Vec::new(), Vec::new(), 0);
        for (kind, server) in servers.iter().enumerate() {
            let Some(first) = seats.iter().position(|&(_, it, _)| it == kind) else { break };
            let (figures, tuning, bytes) = match server {
                Server::Cpus { .. } => Host::describe(&islands, first, config),
                Server::Gpus { machine, .. } => Gpu::describe(machine.model_of(gpus[kind][0]), &islands, first, config),
            };
            kinds.push(figures);
            tunings.push(tuning);
            inbox_bytes = inbox_bytes.max(bytes);
        }
        let (tuning, places) =
            (Tuning::common(tunings.iter(), &islands), seats.iter().enumerate().map(place).collect());
        Ok((System { islands, places, kinds, pipes: Pipes::default(), tuning, is_one_process: false }, inbox_bytes))
    }
}

#[cfg(test)]
mod tests;
