//! From nodes to text that NCCL or RCCL can load. They pass over what is added here: caches and a port's interface.

use quick_xml::Writer;
use quick_xml::events::{BytesStart, Event};

use super::ANY_SWITCH;
use crate::figures::is_amd;
use crate::parts::format_mask;
use crate::{Cable, FarEnd, Gpu, Machine, NodeId, Numa, Part, Pci, Port};

impl Machine {
    pub fn to_xml(&self) -> String {
        // Each library refuses the other's version.
        let for_rccl = self.gpus().iter().filter_map(|&gpu| self.gpu(gpu)).any(|gpu| is_amd(&gpu.architecture));
        let numa_nodes = self.numa_nodes().into_iter().map(|node| self.tag(node)).collect();
        let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
        let system = Tag::new("system").with("version", 1 + u8::from(for_rccl)).around(numa_nodes);
        system.write(&mut writer).expect("a vector takes all that is written");
        String::from_utf8_lossy(&writer.into_inner()).into_owned() + "\n"
    }

    fn tag(&self, id: NodeId) -> Tag {
        let node = &self.nodes()[id];
        let position = |all: Vec<NodeId>| all.iter().position(|&other| other == id).unwrap_or_default();
        let mut below: Vec<_> = self.children(id).map(|child| self.tag(child)).collect();
        match &node.part {
            Part::Numa(numa) => return numa_tag(numa).around(below),
            Part::Port(port) => return port_tag(port, position(self.ports())),
            Part::Gpu(gpu) => below.push(self.gpu_tag(id, gpu, position(self.gpus()))),
            Part::Nic => {
                let (ports, others) = below.into_iter().partition(|tag| tag.start.name().0 == "net");
                let nic = Tag::new("nic").around(ports);
                if node.pci.is_none() {
                    return nic;
                }
                below = others;
                below.push(nic);
            }
            Part::PciSwitch | Part::NvSwitch | Part::Slot => {}
        }
        pci_tag(&node.pci.unwrap_or_default()).around(below)
    }

    fn gpu_tag(&self, id: NodeId, gpu: &Gpu, number: usize) -> Tag {
        let tag = Tag::new("gpu").with("dev", number);
        let tag = if is_amd(&gpu.architecture) {
            let processors = self.model_of(id).map_or(0, |model| model.processors);
            tag.with("sm", processors).with("gcn", &gpu.architecture).with("arch", 0)
        } else {
            tag.with("sm", gpu.architecture.trim_start_matches("sm_"))
        };
        let cable = |&Cable { to, count }| {
            let (target, class) = match to {
                FarEnd::C2c(megabytes) => return Tag::new("c2c").with("bw", megabytes).with("count", count),
                FarEnd::Gpu(bus) => {
                    let pci = self.find(bus).and_then(|far| self.nodes()[far].pci).filter(Pci::has_gpu_class);
                    (bus.to_string(), pci.map_or(Pci::GPU, |pci| pci.class))
                }
                FarEnd::Switch => (ANY_SWITCH.into(), Pci::NVSWITCH),
                FarEnd::Cpu => (crate::BusId::default().to_string(), Pci::NVSWITCH + 1),
            };
            let tag = Tag::new(if is_amd(&gpu.architecture) { "xgmi" } else { "nvlink" });
            tag.with("target", target).with("count", count).with("tclass", format!("{class:#08x}"))
        };
        tag.with("rank", number).with("gdr", 1).around(gpu.cables.iter().map(cable).collect())
    }
}

fn numa_tag(numa: &Numa) -> Tag {
    let caches = (numa.caches.iter())
        .map(|cache| Tag::new("cache").with("level", cache.level).with("bytes", cache.bytes).with("cpus", cache.cpus));
    (Tag::new("cpu").with("numaid", numa.id).with("affinity", format_mask(&numa.cpus)))
        .with("arch", &numa.architecture)
        .with("vendor", &numa.vendor)
        .with_known("familyid", numa.family, numa.family)
        .with_known("modelid", numa.model | numa.family, numa.model)
        .around(caches.collect())
}

fn pci_tag(pci: &Pci) -> Tag {
    (Tag::new("pci").with("busid", pci.bus).with_known("class", pci.class, format!("{:#08x}", pci.class)))
        .with_known("vendor", pci.vendor, format!("{:#06x}", pci.vendor))
        .with_known("device", pci.device, format!("{:#06x}", pci.device))
        .with_known("link_speed", pci.transfers, format!("{:.1} GT/s PCIe", f64::from(pci.transfers) / 1000.0))
        .with_known("link_width", pci.lanes, pci.lanes)
}

fn port_tag(port: &Port, number: usize) -> Tag {
    (Tag::new("net").with("name", &port.name).with("dev", number).with("speed", port.speed).with("port", port.number))
        .with("interface", port.interface.as_deref().unwrap_or_default())
}

struct Tag {
    start: BytesStart<'static>,
    below: Vec<Tag>,
}

impl Tag {
    fn new(name: &'static str) -> Self {
        Self { start: BytesStart::new(name), below: Vec::new() }
    }

    /// What is not known is left out, so that NCCL detects it.
    fn with(mut self, key: &str, value: impl ToString) -> Self {
        let value = value.to_string();
        if !value.is_empty() {
            self.start.push_attribute((key, value.as_str()));
        }
        self
    }

    fn with_known(self, key: &str, number: impl Into<u32>, value: impl ToString) -> Self {
        if number.into() == 0 { self } else { self.with(key, value) }
    }

    fn around(mut self, below: Vec<Self>) -> Self {
        self.below.extend(below);
        self
    }

    fn write(&self, writer: &mut Writer<Vec<u8>>) -> std::io::Result<()> {
        if self.below.is_empty() {
            return writer.write_event(Event::Empty(self.start.borrow()));
        }
        writer.write_event(Event::Start(self.start.borrow()))?;
        self.below.iter().try_for_each(|tag| tag.write(writer))?;
        writer.write_event(Event::End(self.start.to_end()))
    }
}
