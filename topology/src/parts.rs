//! What is known of each part of a machine.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::NodeId;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Node {
    /// The node above it in the PCI tree. NUMA nodes and the NVSwitch have none.
    pub parent: Option<NodeId>,
    pub pci: Option<Pci>,
    pub part: Part,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Part {
    Numa(Numa),
    PciSwitch,
    Gpu(Gpu),
    /// All NVSwitches of the machine, as one.
    NvSwitch,
    /// A network card. Its ports are the nodes below it.
    Nic,
    /// Where a cable leaves the machine.
    Port(Port),
    /// A PCI device that a skeleton file only gives a place.
    Slot,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Numa {
    /// The kernel's number, or -1.
    pub id: i32,
    /// As a bit set.
    pub cpus: Vec<u64>,
    pub architecture: String,
    pub vendor: String,
    pub family: u32,
    pub model: u32,
    /// Those for data, from the first level on.
    pub caches: Vec<Cache>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cache {
    pub level: u8,
    pub bytes: u64,
    /// How many CPUs share one.
    pub cpus: u32,
}

/// Zero stands for what is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pci {
    pub bus: BusId,
    pub class: u32,
    pub vendor: u16,
    pub device: u16,
    /// Of each lane to its parent, in millions a second.
    pub transfers: u32,
    pub lanes: u8,
}

impl Pci {
    pub(crate) const BRIDGE: u32 = 0x06_0400;
    pub(crate) const NVSWITCH: u32 = 0x06_8000;
    pub(crate) const GPU: u32 = 0x03_0200;
    pub(crate) const NIC: u32 = 0x02_0000;

    pub(crate) fn is_bridge(&self) -> bool {
        self.class >> 8 == Self::BRIDGE >> 8
    }

    /// A display controller or an accelerator.
    pub(crate) fn has_gpu_class(&self) -> bool {
        matches!(self.class >> 16, 0x03 | 0x12)
    }

    pub(crate) fn has_nic_class(&self) -> bool {
        self.class >> 16 == Self::NIC >> 16
    }

    /// From text such as `16.0 GT/s PCIe`. The kernel also says `Unknown`.
    pub(crate) fn transfers_in(text: &str) -> u32 {
        let billions = text.split(['G', ' ']).next().and_then(|number| number.parse::<f64>().ok());
        (billions.unwrap_or(0.0) * 1000.0) as u32
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpu {
    /// Such as `sm_90` or `gfx942`. Empty if it is not known.
    pub architecture: String,
    /// Its NVLink, xGMI and C2C links.
    pub cables: Vec<Cable>,
}

/// Some links of a GPU with one far end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cable {
    pub to: FarEnd,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FarEnd {
    Gpu(BusId),
    Switch,
    /// The GPU's own NUMA node, over NVLink.
    Cpu,
    /// Likewise over C2C, at so many MB/s a link.
    C2c(u32),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Port {
    /// Of the RDMA adapter, or else of the interface.
    pub name: String,
    /// The adapter's port, from 1. It is 0 without RDMA.
    pub number: u8,
    /// The interface that TCP can use, if there is one.
    pub interface: Option<String>,
    /// In Mbit/s.
    pub speed: u32,
}

/// A PCI address, such as `0000:4e:00.0`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BusId {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl FromStr for BusId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (rest, function) = text.trim().rsplit_once('.')?;
            let mut fields = rest.rsplitn(3, ':');
            let byte = |text| u8::from_str_radix(text, 16).ok();
            let (device, bus) = (byte(fields.next()?)?, byte(fields.next()?)?);
            let domain = u32::from_str_radix(fields.next().unwrap_or("0"), 16).ok()?;
            Some(Self { domain, bus, device, function: byte(function)? })
        };
        parse().ok_or("a PCI address such as 0000:4e:00.0")
    }
}

impl fmt::Display for BusId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

/// A bit set from the kernel's form: groups of 32 bits in hexadecimal, the highest first, with commas between.
pub(crate) fn parse_mask(text: &str) -> Option<Vec<u64>> {
    let digits = text.trim().chars().rev().filter(|&letter| letter != ',').map(|digit| digit.to_digit(16));
    let digits: Vec<u32> = digits.collect::<Option<_>>()?;
    let word = |digits: &[u32]| digits.iter().rev().fold(0, |word, &digit| word << 4 | u64::from(digit));
    let mut words: Vec<u64> = digits.chunks(16).map(word).collect();
    words.truncate(words.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1));
    Some(words)
}

pub(crate) fn format_mask(words: &[u64]) -> String {
    let groups = words.iter().rev().map(|word| format!("{:08x},{:08x}", word >> 32, *word as u32));
    groups.collect::<Vec<_>>().join(",")
}
