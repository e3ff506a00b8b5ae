//! What each kind of link carries, and what is known of common GPUs. The link figures are those of NCCL's and RCCL's
//! own models.

use crate::{Node, Numa, Pci, Port};

pub(crate) const NVIDIA: u16 = 0x10de;
pub(crate) const AMD: u16 = 0x1002;

#[derive(Debug, PartialEq)]
pub struct GpuModel {
    pub name: &'static str,
    pub architecture: &'static str,
    /// Its PCI device ids.
    pub devices: &'static [u16],
    /// Multiprocessors or compute units.
    pub processors: u32,
    /// In GB/s, from the data sheet.
    pub memory_bandwidth: f64,
    /// Of its PCI lanes, in millions a second.
    pub pci_transfers: u32,
    pub(crate) wiring: Wiring,
}

/// How the GPUs of the usual board are joined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wiring {
    PciOnly,
    /// With so many links from each.
    Switch(u32),
    FullMesh,
    /// Of eight GPUs: two of them, and the links between.
    Pairs(&'static [(usize, usize, u32)]),
}

#[rustfmt::skip]
const CUBE_MESH: Wiring = Wiring::Pairs(&[
    (0, 1, 1), (0, 2, 1), (0, 3, 2), (0, 4, 2), (1, 2, 2), (1, 3, 1), (1, 5, 2), (2, 3, 2),
    (2, 6, 1), (3, 7, 1), (4, 5, 1), (4, 6, 1), (4, 7, 2), (5, 6, 2), (5, 7, 1), (6, 7, 2),
]);

/// Four packages of two dies, each of which is a GPU.
#[rustfmt::skip]
const FOUR_PACKAGES: Wiring = Wiring::Pairs(&[
    (0, 1, 4), (2, 3, 4), (4, 5, 4), (6, 7, 4), (0, 6, 2), (2, 4, 2),
    (0, 2, 1), (1, 3, 1), (1, 5, 1), (3, 7, 1), (4, 6, 1), (5, 7, 1),
]);

const fn model(
    name: &'static str,
    architecture: &'static str,
    devices: &'static [u16],
    processors: u32,
    memory_bandwidth: f64,
    pci_transfers: u32,
    wiring: Wiring,
) -> GpuModel {
    GpuModel { name, architecture, devices, processors, memory_bandwidth, pci_transfers, wiring }
}

/// The first of each architecture stands for GPUs whose device id is not listed.
pub static GPU_MODELS: &[GpuModel] = &[
    model("V100", "sm_70", &[0x1db1, 0x1db5], 80, 900.0, 8000, CUBE_MESH),
    model("T4", "sm_75", &[0x1eb8], 40, 320.0, 8000, Wiring::PciOnly),
    model("A100", "sm_80", &[0x20b0], 108, 1555.0, 16000, Wiring::Switch(12)),
    model("A100-80GB", "sm_80", &[0x20b2], 108, 2039.0, 16000, Wiring::Switch(12)),
    model("A100-PCIe", "sm_80", &[0x20f1], 108, 1555.0, 16000, Wiring::PciOnly),
    model("A100-PCIe-80GB", "sm_80", &[0x20b5], 108, 1935.0, 16000, Wiring::PciOnly),
    model("A10G", "sm_86", &[0x2237], 80, 600.0, 16000, Wiring::PciOnly),
    model("L40S", "sm_89", &[0x26b9], 142, 864.0, 16000, Wiring::PciOnly),
    model("L4", "sm_89", &[0x27b8], 58, 300.0, 16000, Wiring::PciOnly),
    model("H100", "sm_90", &[0x2330], 132, 3350.0, 32000, Wiring::Switch(18)),
    model("H100-PCIe", "sm_90", &[0x2331], 114, 2000.0, 32000, Wiring::PciOnly),
    model("H200", "sm_90", &[0x2335], 132, 4800.0, 32000, Wiring::Switch(18)),
    model("B200", "sm_100", &[0x2901], 148, 8000.0, 32000, Wiring::Switch(18)),
    model("MI50", "gfx906", &[0x66a1], 60, 1024.0, 16000, Wiring::PciOnly),
    model("MI100", "gfx908", &[0x738c], 120, 1229.0, 16000, Wiring::PciOnly),
    model("MI250X", "gfx90a", &[0x7408, 0x740c], 110, 1638.0, 16000, FOUR_PACKAGES),
    model("MI210", "gfx90a", &[0x740f], 104, 1638.0, 16000, Wiring::PciOnly),
    model("MI300X", "gfx942", &[0x74a1, 0x74a9, 0x74b5, 0x74bd], 304, 5300.0, 32000, Wiring::FullMesh),
    model("MI325X", "gfx942", &[0x74a5], 304, 6000.0, 32000, Wiring::FullMesh),
    model("MI355X", "gfx950", &[0x75a3, 0x75b3], 256, 8000.0, 32000, Wiring::FullMesh),
    model("MI350X", "gfx950", &[0x75a0, 0x75b0], 256, 8000.0, 32000, Wiring::FullMesh),
];

impl GpuModel {
    pub fn named(name: &str) -> Option<&'static Self> {
        GPU_MODELS.iter().find(|model| model.name.eq_ignore_ascii_case(name.trim()))
    }

    pub fn of_architecture(architecture: &str) -> Option<&'static Self> {
        GPU_MODELS.iter().find(|model| model.architecture == architecture)
    }

    pub(crate) fn of_device(pci: &Pci) -> Option<&'static Self> {
        GPU_MODELS.iter().find(|model| model.vendor() == pci.vendor && model.devices.contains(&pci.device))
    }

    /// Whether a node has its PCI ids, and not only its architecture.
    pub fn is_at(&self, node: &Node) -> bool {
        node.pci.as_ref().and_then(Self::of_device) == Some(self)
    }

    pub(crate) fn vendor(&self) -> u16 {
        if is_amd(self.architecture) { AMD } else { NVIDIA }
    }
}

pub(crate) fn is_amd(architecture: &str) -> bool {
    architecture.starts_with("gfx")
}

/// Of one NVLink or xGMI link.
pub(crate) fn cable(architecture: &str) -> f64 {
    match (architecture.strip_prefix("sm_").and_then(|number| number.parse().ok()), architecture) {
        (Some(100u32..), _) => 40.1,
        (Some(90..), _) => 20.6,
        (Some(86), _) => 12.0,
        (Some(..70), _) => 18.0,
        (None, "gfx90a") => 36.0,
        (None, _) if architecture.starts_with("gfx94") || architecture.starts_with("gfx95") => 48.0,
        (None, _) if is_amd(architecture) => 24.0,
        _ => 20.0,
    }
}

/// Sixteen lanes of the third generation carry 12 GB/s, and stand for what is not known.
pub(crate) fn pci(pci: &Pci) -> f64 {
    let generation = match pci.transfers {
        0 => 1.0,
        // These spend a fifth of their bits on encoding.
        transfers @ ..8000 => f64::from(transfers) / 10000.0,
        transfers => f64::from(transfers) / 8000.0,
    };
    12.0 * generation * if pci.lanes == 0 { 1.0 } else { f64::from(pci.lanes) / 16.0 }
}

/// What a device's transfers get of the link from this NUMA node to another.
pub(crate) fn between_cpus(numa: &Numa) -> f64 {
    match (numa.vendor.as_str(), numa.model) {
        ("GenuineIntel", 0xcf..) => 40.0,
        ("GenuineIntel", 0x8f..) => 22.0,
        ("GenuineIntel", 0x55..) => 10.0,
        ("GenuineIntel", _) => 6.0,
        // Zen 5, and Zen 3 and 4. NCCL numbers a family otherwise than the kernel, and files have both.
        ("AuthenticAMD", _) if matches!(numa.family, 0x1a | 0xbf) => 32.0,
        ("AuthenticAMD", _) if matches!(numa.family, 0x19 | 0xaf) => 24.0,
        _ if numa.architecture.starts_with("ppc") => 32.0,
        _ if numa.architecture == "arm64" => 6.0,
        _ => 16.0,
    }
}

/// Virtual interfaces have no speed, and count as 10 Gbit/s.
pub(crate) fn port(port: &Port) -> f64 {
    f64::from(if port.speed == 0 { 10_000 } else { port.speed }) / 8000.0
}
