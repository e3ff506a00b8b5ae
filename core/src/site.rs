//! Some GPUs of a machine, and the channels through them. Islands that are alike share one, and its searches.

use std::sync::{Arc, OnceLock};

use anyccl_topology::{Channels, MOST_CHAINS, MOST_LANES, Machine, NodeId, Tree};

/// Where a rank's GPU is.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub machine: &'a Arc<Machine>,
    pub gpu: NodeId,
    /// Where its traffic leaves the machine, if a network card is known.
    pub port: Option<NodeId>,
}

/// Its channels are in terms of positions in `gpus`, and are searched for when they are first wanted.
#[derive(Debug)]
pub struct Site {
    machine: Arc<Machine>,
    /// Distinct, and in the order of their PCI addresses.
    pub gpus: Vec<NodeId>,
    ports: Vec<Option<NodeId>>,
    pub rail_order: Vec<usize>,
    rings: OnceLock<Channels<Vec<usize>>>,
    chains: OnceLock<Channels<Vec<usize>>>,
    trees: OnceLock<Option<Channels<Tree>>>,
}

impl PartialEq for Site {
    fn eq(&self, other: &Self) -> bool {
        self.gpus == other.gpus && self.machine.nodes() == other.machine.nodes()
    }
}

impl Eq for Site {}

impl Site {
    pub fn new(machine: Arc<Machine>, gpus: Vec<NodeId>) -> Self {
        let (ports, rail_order) = (machine.nearest_ports(&gpus), machine.rail_order(&gpus));
        let (rings, chains, trees) = Default::default();
        Self { machine, gpus, ports, rail_order, rings, chains, trees }
    }

    pub fn place(&self, gpu: usize) -> Place<'_> {
        Place { machine: &self.machine, gpu: self.gpus[gpu], port: self.ports[gpu] }
    }

    pub fn rings(&self) -> &[Vec<usize>] {
        &self.rings.get_or_init(|| self.machine.rings(&self.gpus, MOST_LANES)).lanes
    }

    pub fn chains(&self) -> &[Vec<usize>] {
        &self.chains.get_or_init(|| self.machine.chains(&self.gpus, MOST_CHAINS)).lanes
    }

    pub fn trees(&self) -> Option<&[Tree]> {
        Some(&self.trees.get_or_init(|| self.machine.trees(&self.gpus, MOST_LANES)).as_ref()?.lanes)
    }
}
