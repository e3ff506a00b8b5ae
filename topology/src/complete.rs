//! Fills in skeleton files away from the machines that they describe.

use crate::figures::{self, Wiring};
use crate::{BusId, Cable, FarEnd, Gpu, GpuModel, Machine, Node, NodeId, Numa, Part, Pci, Port};

/// The GPUs on the usual board.
const BOARD: usize = 8;

impl Machine {
    /// The slots that are for GPUs. Of those that a file says nothing about, a board's worth are.
    pub fn gpu_slots(&self) -> Vec<NodeId> {
        let of_class = |is_wanted: fn(&Pci) -> bool| {
            let slots = self.all(|part| *part == Part::Slot).into_iter();
            slots.filter(move |&slot| self.nodes()[slot].pci.as_ref().is_some_and(is_wanted))
        };
        let mut slots: Vec<_> = of_class(Pci::has_gpu_class).collect();
        if slots.is_empty() && self.gpus().is_empty() {
            slots.extend(of_class(|pci| pci.class == 0).take(BOARD));
        }
        slots.sort_by_key(|&slot| self.bus(slot));
        slots
    }

    /// The model that the PCI ids of its GPU slots name.
    pub fn model_of_slots(&self) -> Option<&'static GpuModel> {
        self.gpu_slots().into_iter().find_map(|slot| GpuModel::of_device(self.nodes()[slot].pci.as_ref()?))
    }

    /// With GPUs of a model in its GPU slots, joined as on their usual board, and network cards in the other slots.
    /// A card is taken to be as fast as its PCI link allows: 100 Gbit/s for 16 lanes of the third generation.
    pub fn completed(&self, model: &GpuModel) -> Self {
        let (slots, mut nodes) = (self.gpu_slots(), self.nodes().to_vec());
        let buses: Vec<_> = slots.iter().filter_map(|&slot| self.bus(slot)).collect();
        for (position, &slot) in slots.iter().enumerate() {
            let cables = cables(model.wiring, position, &buses);
            nodes[slot].part = Part::Gpu(Gpu { architecture: model.architecture.into(), cables });
            let pci = nodes[slot].pci.get_or_insert_default();
            (pci.vendor, pci.device) = (model.vendor(), model.devices[0]);
            pci.class = if pci.class == 0 { Pci::GPU } else { pci.class };
            pci.transfers = if pci.transfers == 0 { model.pci_transfers } else { pci.transfers };
        }
        let mut ports = self.ports().len();
        for slot in 0..nodes.len() {
            let Node { part: Part::Slot, pci: Some(pci), .. } = nodes[slot] else { continue };
            if pci.has_nic_class() || pci.class == 0 {
                let speed = (figures::pci(&pci) / 12.0 * 100_000.0) as u32;
                let port = Port { name: format!("net{ports}"), number: 1, interface: None, speed };
                nodes[slot].part = Part::Nic;
                nodes.push(Node { parent: Some(slot), pci: None, part: Part::Port(port) });
                ports += 1;
            }
        }
        nodes.into()
    }

    /// The usual server for a model: two NUMA nodes, and eight GPUs that each share a PCI switch with a network card.
    pub fn typical(model: &GpuModel) -> Self {
        let numa = |id| Node { parent: None, pci: None, part: Part::Numa(Numa { id, ..Numa::default() }) };
        let mut nodes = vec![numa(0), numa(1)];
        for position in 0..BOARD {
            let switch = nodes.len();
            let places = [(2 * position / BOARD, Pci::BRIDGE, 0x41), (switch, Pci::GPU, 1), (switch, Pci::NIC, 0x81)];
            for (parent, class, first_bus) in places {
                let bus = BusId { bus: first_bus + position as u8, ..BusId::default() };
                let pci = Pci { bus, class, transfers: model.pci_transfers, lanes: 16, ..Pci::default() };
                let part = if pci.is_bridge() { Part::PciSwitch } else { Part::Slot };
                nodes.push(Node { parent: Some(parent), pci: Some(pci), part });
            }
        }
        Self::from(nodes).completed(model)
    }
}

fn cables(wiring: Wiring, own: usize, buses: &[BusId]) -> Vec<Cable> {
    let to = |other: usize, count| Some(Cable { to: FarEnd::Gpu(*buses.get(other)?), count });
    let first = own / BOARD * BOARD;
    match wiring {
        Wiring::PciOnly => Vec::new(),
        Wiring::Switch(count) => vec![Cable { to: FarEnd::Switch, count }],
        Wiring::FullMesh => (first..first + BOARD).filter(|&it| it != own).filter_map(|it| to(it, 1)).collect(),
        Wiring::Pairs(pairs) => {
            let touching = pairs.iter().filter(|&&(one, other, _)| [one, other].contains(&(own - first)));
            touching.filter_map(|&(one, other, count)| to(first + one + other - (own - first), count)).collect()
        }
    }
}
