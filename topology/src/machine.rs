use std::iter::successors;

use serde::{Deserialize, Serialize};

use crate::{BusId, Gpu, GpuModel, Link, LinkId, Node, Numa, Part, Port, links};

/// A position in [`Machine::nodes`].
pub type NodeId = usize;

/// Only its nodes are serialised, since the links follow from them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Node>", into = "Vec<Node>")]
pub struct Machine {
    nodes: Vec<Node>,
    /// Sorted by their ends.
    links: Vec<Link>,
}

impl From<Vec<Node>> for Machine {
    /// Puts the nodes in depth-first order, drops those that no NUMA node is above, and adds an NVSwitch if a GPU has
    /// links to one.
    fn from(given: Vec<Node>) -> Self {
        let mut below = vec![Vec::new(); given.len()];
        let mut waiting = Vec::new();
        for (id, node) in given.iter().enumerate().rev() {
            match (node.parent.and_then(|parent| below.get_mut(parent)), &node.part) {
                (_, Part::Numa(_)) => waiting.push((id, None)),
                (None, _) | (_, Part::NvSwitch) => {}
                (Some(siblings), _) => siblings.push(id),
            }
        }
        let mut nodes = Vec::with_capacity(given.len() + 1);
        while let Some((id, parent)) = waiting.pop() {
            waiting.extend(below[id].iter().map(|&child| (child, Some(nodes.len()))));
            nodes.push(Node { parent, ..given[id].clone() });
        }
        if links::needs_switch(&nodes) {
            nodes.push(Node { parent: None, pci: None, part: Part::NvSwitch });
        }
        let mut machine = Self { nodes, links: Vec::new() };
        machine.links = links::of(&machine);
        machine
    }
}

impl From<Machine> for Vec<Node> {
    fn from(machine: Machine) -> Self {
        machine.nodes
    }
}

impl Machine {
    /// Each comes after its parent.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn links(&self) -> &[Link] {
        &self.links
    }

    pub fn link(&self, from: NodeId, to: NodeId) -> Option<LinkId> {
        self.links.binary_search_by_key(&(from, to), |link| (link.from, link.to)).ok()
    }

    pub fn links_from(&self, node: NodeId) -> std::ops::Range<LinkId> {
        self.links.partition_point(|link| link.from < node)..self.links.partition_point(|link| link.from <= node)
    }

    pub fn children(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        (node..self.nodes.len()).filter(move |&other| self.nodes[other].parent == Some(node))
    }

    /// From the node itself up to its NUMA node.
    pub fn ancestry(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        successors(Some(node), |&node| self.nodes[node].parent)
    }

    pub fn numa_of(&self, node: NodeId) -> NodeId {
        self.ancestry(node).last().unwrap_or(node)
    }

    pub fn numa(&self, node: NodeId) -> Option<&Numa> {
        if let Part::Numa(numa) = &self.nodes[node].part { Some(numa) } else { None }
    }

    pub fn gpu(&self, node: NodeId) -> Option<&Gpu> {
        if let Part::Gpu(gpu) = &self.nodes[node].part { Some(gpu) } else { None }
    }

    pub fn port(&self, node: NodeId) -> Option<&Port> {
        if let Part::Port(port) = &self.nodes[node].part { Some(port) } else { None }
    }

    pub fn numa_nodes(&self) -> Vec<NodeId> {
        self.all(|part| matches!(part, Part::Numa(_)))
    }

    /// In the order of their PCI addresses, in which the drivers number them.
    pub fn gpus(&self) -> Vec<NodeId> {
        let mut gpus = self.all(|part| matches!(part, Part::Gpu(_)));
        gpus.sort_by_key(|&gpu| self.bus(gpu));
        gpus
    }

    pub fn ports(&self) -> Vec<NodeId> {
        self.all(|part| matches!(part, Part::Port(_)))
    }

    pub fn switch(&self) -> Option<NodeId> {
        self.nodes.len().checked_sub(1).filter(|&last| self.nodes[last].part == Part::NvSwitch)
    }

    pub fn bus(&self, node: NodeId) -> Option<BusId> {
        self.nodes[node].pci.map(|pci| pci.bus)
    }

    /// The device at a PCI address.
    pub fn find(&self, bus: BusId) -> Option<NodeId> {
        (0..self.nodes.len()).find(|&node| self.bus(node) == Some(bus) && self.nodes[node].part != Part::PciSwitch)
    }

    /// By its PCI ids, or else by its architecture.
    pub fn model_of(&self, gpu: NodeId) -> Option<&'static GpuModel> {
        let by_ids = self.nodes[gpu].pci.as_ref().and_then(GpuModel::of_device);
        by_ids.or_else(|| GpuModel::of_architecture(&self.gpu(gpu)?.architecture))
    }

    pub(crate) fn all(&self, is_wanted: impl Fn(&Part) -> bool) -> Vec<NodeId> {
        (0..self.nodes.len()).filter(|&node| is_wanted(&self.nodes[node].part)).collect()
    }
}
