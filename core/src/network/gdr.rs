//! Pipes whose adapter works straight in a GPU's memory.

use anyccl_topology::{Machine, NodeId};
use anyccl_transport::{Card, DeviceEnd, DeviceFabric, DeviceInterface, Pipe, Route};
use serde::{Deserialize, Serialize};
use strum::EnumString;

use crate::{Channel, Error, Peers, Result};

/// How far from its GPU an adapter may be for that. NCCL's numbers for the levels are read too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, EnumString, Serialize, Deserialize)]
#[strum(ascii_case_insensitive)]
pub enum GdrLevel {
    /// Never.
    #[strum(serialize = "LOC", serialize = "0")]
    Loc,
    /// On one PCI switch.
    #[strum(serialize = "PIX", serialize = "1")]
    Pix,
    /// Through several.
    #[strum(serialize = "PXB", serialize = "2")]
    Pxb,
    /// Through the CPU of one NUMA node.
    #[default]
    #[strum(serialize = "PHB", serialize = "3")]
    Phb,
    /// Always.
    #[strum(serialize = "SYS", serialize = "4", serialize = "5")]
    Sys,
}

impl GdrLevel {
    fn between(machine: &Machine, gpu: NodeId, port: NodeId) -> Self {
        match machine.ancestry(gpu).find(|&node| machine.ancestry(port).any(|above| above == node)) {
            None => Self::Sys,
            Some(node) if node == machine.numa_of(gpu) => Self::Phb,
            Some(node) if machine.ancestry(gpu).nth(1) == Some(node) => Self::Pix,
            Some(_) => Self::Pxb,
        }
    }
}

impl Peers {
    pub fn uses_fabric(&self, peer: usize) -> bool {
        let route = |cards: &[Card]| cards[self.team.rank].route(&cards[peer], self.team.shares_host(peer));
        !self.team.shares_island(peer)
            && self.transport.as_ref().is_some_and(|(_, cards)| matches!(route(cards), Ok(Route::Fabric)))
    }

    /// `None` if no pipe of this rank could use device memory, or may. An adapter whose place is unknown counts as near.
    pub fn device_fabric(&self, interface: DeviceInterface) -> Result<Option<DeviceFabric>> {
        let place = self.team.islands.place(self.team.rank);
        let distance = place.and_then(|place| Some(GdrLevel::between(place.machine, place.gpu, place.port?)));
        let is_allowed = distance.unwrap_or(GdrLevel::Pix) <= self.team.config().network.gdr_level;
        match &self.transport {
            Some((transport, _)) if is_allowed && (0..self.team.ranks()).any(|peer| self.uses_fabric(peer)) => {
                transport.device_fabric(interface).map_err(|error| Error::Connection(error.to_string()))
            }
            _ => Ok(None),
        }
    }

    /// As [`pipe`](Self::pipe), to a rank that this one [reaches by a fabric](Self::uses_fabric).
    pub fn device_pipe(&self, peer: usize, channel: Channel, end: DeviceEnd) -> Result<Box<dyn Pipe>> {
        let pipe = end.open(Box::new(self.mesh.socket(peer, channel.tag())?));
        pipe.map_err(|error| Error::Connection(format!("cannot connect to rank {peer}: {error}")))
    }
}

impl Channel {
    /// Names its socket.
    pub(crate) fn tag(self) -> u32 {
        match self {
            Self::Collectives(number) => 2 * number as u32,
            Self::Transfers(number) => 2 * number as u32 + 1,
        }
    }
}
