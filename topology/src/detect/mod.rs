//! Finds out what this machine has. Whatever cannot be read is left out, so detection never fails.

mod cpus;
mod kfd;
mod network;
mod nvml;
mod pci;
mod sysfs;

use std::path::PathBuf;
use std::sync::LazyLock;

use crate::{BusId, Gpu, Machine, Part, figures};

/// Where to look.
#[derive(Clone, Debug)]
pub struct Probe {
    pub sysfs: PathBuf,
    /// NVIDIA's management library. It is loaded only if there is an NVIDIA GPU.
    pub nvml: PathBuf,
}

impl Default for Probe {
    fn default() -> Self {
        Self { sysfs: "/sys".into(), nvml: "libnvidia-ml.so.1".into() }
    }
}

impl Probe {
    pub fn detect(&self) -> Machine {
        let mut tree = pci::Tree::new(cpus::numa_nodes(&self.sysfs));
        let gpus = tree.add_gpus(&self.sysfs);
        network::add_ports(&mut tree, &self.sysfs);

        let of_nvidia: Vec<BusId> =
            gpus.iter().filter(|pci| pci.vendor == figures::NVIDIA).map(|pci| pci.bus).collect();
        let mut described: Vec<(BusId, Gpu)> = kfd::gpus(&self.sysfs);
        if !of_nvidia.is_empty() {
            let found = nvml::gpus(&self.nvml, &of_nvidia);
            described.extend(found.inspect_err(|error| log::info!("NVLinks are unknown: {error}")).unwrap_or_default());
        }
        let machine = Machine::from(tree.nodes).with_gpus(described.iter().map(|(bus, _)| (*bus, "")));
        let mut nodes = machine.nodes().to_vec();
        for (bus, gpu) in described {
            if let Some(node) = machine.find(bus) {
                nodes[node].part = Part::Gpu(gpu);
            }
        }
        nodes.into()
    }
}

impl Machine {
    /// This machine. It is detected once in a process.
    pub fn detected() -> &'static Self {
        static DETECTED: LazyLock<Machine> = LazyLock::new(|| Probe::default().detect());
        &DETECTED
    }
}
