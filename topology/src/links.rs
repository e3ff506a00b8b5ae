//! The links that follow from a machine's parts.

use std::collections::BTreeMap;

use crate::{FarEnd, Machine, Node, NodeId, Part, figures};

/// A position in [`Machine::links`].
pub type LinkId = usize;

/// One direction of all the lanes between two nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub from: NodeId,
    pub to: NodeId,
    pub kind: LinkKind,
    /// In GB/s.
    pub bandwidth: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LinkKind {
    NvLink,
    Xgmi,
    /// Between a GPU and the CPU in its package.
    C2c,
    Pci,
    /// Between NUMA nodes.
    Cpu,
    /// Between a network card and its port: the cable.
    Network,
}

impl LinkKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::NvLink => "NVLink",
            Self::Xgmi => "xGMI",
            Self::C2c => "C2C",
            Self::Pci => "PCIe",
            Self::Cpu => "CPU link",
            Self::Network => "network",
        }
    }
}

pub(crate) fn needs_switch(nodes: &[Node]) -> bool {
    let is_switched = |gpu: &crate::Gpu| gpu.cables.iter().any(|cable| cable.to == FarEnd::Switch && cable.count > 0);
    nodes.iter().any(|node| matches!(&node.part, Part::Gpu(gpu) if is_switched(gpu)))
}

pub(crate) fn of(machine: &Machine) -> Vec<Link> {
    let mut links = BTreeMap::new();
    let mut join = |one: NodeId, other: NodeId, kind, bandwidth| {
        for (from, to) in [(one, other), (other, one)] {
            links.insert((from, to), Link { from, to, kind, bandwidth });
        }
    };
    let numa_nodes = machine.numa_nodes();
    for (id, node) in machine.nodes().iter().enumerate() {
        match (&node.part, node.parent, &node.pci) {
            (Part::Numa(numa), ..) => (numa_nodes.iter().filter(|&&other| other > id))
                .for_each(|&other| join(id, other, LinkKind::Cpu, figures::between_cpus(numa))),
            (Part::Port(port), Some(nic), _) => join(id, nic, LinkKind::Network, figures::port(port)),
            (_, Some(parent), Some(pci)) => join(id, parent, LinkKind::Pci, figures::pci(pci)),
            // A card that is on no PCI bus is held back only by its ports.
            (_, Some(parent), None) => {
                let ports = machine.children(id).filter_map(|port| machine.port(port));
                join(id, parent, LinkKind::Pci, ports.map(figures::port).sum::<f64>().max(12.0));
            }
            (_, None, _) => {}
        }
    }
    for id in machine.gpus() {
        cables(machine, id).into_iter().for_each(|(to, (kind, bandwidth))| join(id, to, kind, bandwidth));
    }
    links.into_values().collect()
}

/// By far end. Links to the GPU itself or to one that the machine lacks carry nothing.
fn cables(machine: &Machine, id: NodeId) -> BTreeMap<NodeId, (LinkKind, f64)> {
    let mut ends = BTreeMap::new();
    let Some(gpu) = machine.gpu(id) else { return ends };
    let kind = if figures::is_amd(&gpu.architecture) { LinkKind::Xgmi } else { LinkKind::NvLink };
    let each = figures::cable(&gpu.architecture);
    for cable in gpu.cables.iter().filter(|cable| cable.count > 0) {
        let (to, kind, each) = match cable.to {
            FarEnd::Gpu(bus) => (machine.find(bus).filter(|&to| to != id && machine.gpu(to).is_some()), kind, each),
            FarEnd::Switch => (machine.switch(), kind, each),
            FarEnd::Cpu => (Some(machine.numa_of(id)), kind, each),
            FarEnd::C2c(megabytes) => (Some(machine.numa_of(id)), LinkKind::C2c, f64::from(megabytes.max(1)) / 1000.0),
        };
        if let Some(to) = to {
            ends.entry(to).or_insert((kind, 0.0)).1 += each * f64::from(cable.count);
        }
    }
    ends
}
