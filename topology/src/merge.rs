//! Brings a file, what is detected and what the ranks report into one machine.

use crate::{BusId, FarEnd, Gpu, Machine, Node, NodeId, Numa, Part, Pci, Port};

impl Machine {
    /// A file with what it leaves open taken from the real machine. The file decides where devices are and how fast
    /// their links are; devices that it lacks are added.
    pub fn completed_by(&self, real: &Self) -> Self {
        let mut nodes = self.nodes().to_vec();
        for node in &mut nodes {
            if let Part::Numa(numa) = &mut node.part
                && let Some(found) = real.numa_with_id(numa.id).and_then(|found| real.numa(found))
            {
                complete_numa(numa, found);
            }
        }
        for id in real.all(|part| matches!(part, Part::Gpu(_) | Part::Nic)) {
            let (found, ports) = (&real.nodes()[id], || real.children(id).filter_map(|port| real.port(port)));
            let has_name =
                |port: &Port| self.ports().iter().any(|&it| self.port(it).is_some_and(|it| it.name == port.name));
            let node = match real.bus(id).and_then(|bus| self.find(bus)) {
                Some(node) => node,
                None if ports().any(has_name) => continue,
                None => self.graft(&mut nodes, real, id),
            };
            if let (Some(pci), Some(found)) = (&mut nodes[node].pci, &found.pci) {
                complete_pci(pci, found);
            }
            let bus = real.bus(id);
            match (&mut nodes[node].part, &found.part) {
                (Part::Gpu(gpu), Part::Gpu(found)) => complete_gpu(gpu, found, bus),
                (part @ Part::Slot, _) | (part @ Part::Nic, Part::Nic) => *part = found.part.clone(),
                _ => continue,
            }
            // Only the machine knows what its ports are called, and which are up.
            let old_ports = nodes.iter_mut().filter(|it| it.parent == Some(node) && matches!(it.part, Part::Port(_)));
            old_ports.for_each(|port| port.parent = None);
            nodes.extend(ports().map(|port| Node { parent: Some(node), pci: None, part: Part::Port(port.clone()) }));
        }
        nodes.into()
    }

    /// Copies a device of another machine, with the switches above it that are missing here.
    fn graft(&self, nodes: &mut Vec<Node>, other: &Self, id: NodeId) -> NodeId {
        let node = &other.nodes()[id];
        let Some(parent) = node.parent else {
            let numa = other.numa(id).and_then(|numa| self.numa_with_id(numa.id));
            return numa.unwrap_or(0);
        };
        let is_same = |it: &Node| node.pci.is_some() && it.pci.map(|pci| pci.bus) == other.bus(id);
        nodes.iter().position(is_same).unwrap_or_else(|| {
            let parent = Some(self.graft(nodes, other, parent));
            nodes.push(Node { parent, ..node.clone() });
            nodes.len() - 1
        })
    }

    fn numa_with_id(&self, id: i32) -> Option<NodeId> {
        self.numa_nodes().into_iter().find(|&node| self.numa(node).is_some_and(|numa| numa.id == id))
    }

    /// With a GPU at each of these addresses, each with its architecture. One that is not known goes beside the first
    /// function of its device, as a partition of that, or else below the first NUMA node.
    pub fn with_gpus<'a>(&self, gpus: impl IntoIterator<Item = (BusId, &'a str)>) -> Self {
        let mut nodes = self.nodes().to_vec();
        if nodes.is_empty() {
            nodes.push(Node { parent: None, pci: None, part: Part::Numa(Numa::default()) });
        }
        for (bus, architecture) in gpus {
            let is_there = |node: &Node| node.part != Part::PciSwitch && node.pci.is_some_and(|pci| pci.bus == bus);
            let node = nodes.iter().position(is_there).unwrap_or_else(|| {
                let whole = self.find(BusId { function: 0, ..bus }).map(|whole| &self.nodes()[whole]);
                let pci = whole.and_then(|whole| whole.pci).unwrap_or(Pci { class: Pci::GPU, ..Pci::default() });
                let parent = whole.map_or(Some(0), |whole| whole.parent);
                nodes.push(Node { parent, pci: Some(Pci { bus, ..pci }), part: Part::Slot });
                nodes.len() - 1
            });
            match &mut nodes[node].part {
                Part::Gpu(gpu) => fill(&mut gpu.architecture, &architecture.into()),
                part => *part = Part::Gpu(Gpu { architecture: architecture.into(), cables: Vec::new() }),
            }
        }
        nodes.into()
    }

    /// With each port replaced by what the function makes of it, or left out.
    pub fn with_ports(&self, keep: impl Fn(&Port) -> Option<Port>) -> Self {
        let kept = |node: &Node| match &node.part {
            Part::Port(port) => match keep(port) {
                Some(port) => Node { part: Part::Port(port), ..*node },
                None => Node { parent: None, ..node.clone() },
            },
            _ => node.clone(),
        };
        self.nodes().iter().map(kept).collect::<Vec<_>>().into()
    }
}

fn fill<T: Default + PartialEq + Clone>(value: &mut T, found: &T) {
    if *value == T::default() {
        value.clone_from(found);
    }
}

fn complete_numa(numa: &mut Numa, found: &Numa) {
    if numa.architecture.is_empty() {
        *numa = Numa { cpus: numa.cpus.clone(), caches: numa.caches.clone(), ..found.clone() };
    }
    fill(&mut numa.cpus, &found.cpus);
    fill(&mut numa.caches, &found.caches);
}

fn complete_pci(pci: &mut Pci, found: &Pci) {
    fill(&mut pci.class, &found.class);
    fill(&mut pci.vendor, &found.vendor);
    fill(&mut pci.device, &found.device);
    fill(&mut pci.transfers, &found.transfers);
    fill(&mut pci.lanes, &found.lanes);
}

/// Some files have links from each GPU to itself, which say nothing.
fn complete_gpu(gpu: &mut Gpu, found: &Gpu, bus: Option<BusId>) {
    gpu.cables.retain(|cable| Some(cable.to) != bus.map(FarEnd::Gpu));
    fill(&mut gpu.cables, &found.cables);
    fill(&mut gpu.architecture, &found.architecture);
}
