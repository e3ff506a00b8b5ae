//! The PCI tree, as far as GPUs and network cards hang on it.

use std::path::Path;

use super::sysfs::{entries, hexadecimal, number, text};
use crate::figures::{AMD, NVIDIA};
use crate::{BusId, Gpu, GpuModel, Node, NodeId, Numa, Part, Pci};

pub struct Tree {
    /// The NUMA nodes come first.
    pub nodes: Vec<Node>,
}

impl Tree {
    pub fn new(numa_nodes: Vec<Numa>) -> Self {
        Self {
            nodes: numa_nodes.into_iter().map(|it| Node { parent: None, pci: None, part: Part::Numa(it) }).collect(),
        }
    }

    pub fn add_gpus(&mut self, sysfs: &Path) -> Vec<Pci> {
        let mut added = Vec::new();
        for (_, device) in entries(&sysfs.join("bus/pci/devices")) {
            let class = Pci { class: hexadecimal(&device, "class"), ..Pci::default() };
            if class.has_gpu_class() && [NVIDIA, AMD].contains(&(hexadecimal(&device, "vendor") as u16)) {
                let node = self.add(&device, Part::Slot);
                let pci = self.nodes[node].pci;
                let model = pci.as_ref().and_then(GpuModel::of_device);
                let architecture = model.map_or("", |model| model.architecture).into();
                self.nodes[node].part = Part::Gpu(Gpu { architecture, cables: Vec::new() });
                added.extend(pci);
            }
        }
        added
    }

    /// Adds a device and the switches above it, unless they are there. One that is on no PCI bus goes below the first
    /// NUMA node.
    pub fn add(&mut self, device: &Path, part: Part) -> NodeId {
        let path = device.canonicalize().unwrap_or_default();
        let bus_of = |folder: &Path| folder.file_name()?.to_str()?.parse::<BusId>().ok();
        // From the device up: each link is a device or a switch's upstream port, and then the port that it is in.
        let functions: Vec<_> = path.ancestors().filter_map(|folder| Some((bus_of(folder)?, folder))).collect();
        let id = functions.first().and_then(|(_, folder)| number(folder, "numa_node"));
        let is_its_numa = |node: &Node| matches!(&node.part, Part::Numa(numa) if Some(numa.id) == id);
        let mut parent = self.nodes.iter().position(is_its_numa).unwrap_or(0);
        if functions.is_empty() {
            return self.push(parent, None, part);
        }
        for (height, link) in functions.chunks(2).enumerate().rev() {
            let known = self.nodes.iter().position(|node| node.pci.is_some_and(|pci| pci.bus == link[0].0));
            let part = if height == 0 { part.clone() } else { Part::PciSwitch };
            parent = known.unwrap_or_else(|| self.push(parent, Some(describe(link)), part));
        }
        parent
    }

    pub fn push(&mut self, parent: NodeId, pci: Option<Pci>, part: Part) -> NodeId {
        self.nodes.push(Node { parent: Some(parent), pci, part });
        self.nodes.len() - 1
    }
}

/// The lower end of a link, with the most that both ends can do. The present speed is lower while a GPU idles.
fn describe(ends: &[(BusId, &Path)]) -> Pci {
    let (bus, folder) = ends[0];
    let least = |figure: fn(&Path) -> u32| ends.iter().map(|end| figure(end.1)).filter(|&it| it > 0).min().unwrap_or(0);
    Pci {
        bus,
        class: hexadecimal(folder, "class"),
        vendor: hexadecimal(folder, "vendor") as u16,
        device: hexadecimal(folder, "device") as u16,
        transfers: least(|end| Pci::transfers_in(&text(end, "max_link_speed"))),
        // A virtual device has 255.
        lanes: least(|end| number(end, "max_link_width").filter(|&lanes| lanes <= 32).unwrap_or(0)) as u8,
    }
}
