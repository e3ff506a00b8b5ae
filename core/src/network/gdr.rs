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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_level_is_that_of_the_nearest_part_in_common() {
        let pci = |bus: &str, class: &str, inner: &str| {
            format!(r#"<pci busid="0000:{bus}:00.0" class="{class}">{inner}</pci>"#)
        };
        let switch = |bus, inner: &str| pci(bus, "0x060400", inner);
        let card = |bus, dev: u32| {
            pci(bus, "0x020700", &format!(r#"<nic><net name="mlx5_{dev}" dev="{dev}" speed="100000" port="1"/></nic>"#))
        };
        let gpu = pci("12", "0x030200", r#"<gpu dev="0" sm="90"/>"#);
        let first = switch("10", &(switch("11", &(gpu + &card("13", 0))) + &card("14", 1))) + &card("20", 2);
        let xml = format!(
            r#"<system version="1"><cpu numaid="0">{first}</cpu><cpu numaid="1">{}</cpu></system>"#,
            card("80", 3)
        );
        let machine = Machine::from_xml(&xml, "test".as_ref()).unwrap();
        let mut ports = machine.ports();
        ports.sort_by_key(|&port| machine.port(port).map(|port| port.name.clone()));
        let levels = ports.into_iter().map(|port| GdrLevel::between(&machine, machine.gpus()[0], port));
        assert!(levels.eq(["pix", "2", "PHB", "5"].map(|level| level.parse::<GdrLevel>().unwrap())));
    }
}
