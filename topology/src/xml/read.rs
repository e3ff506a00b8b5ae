//! From text to nodes. Elements and attributes that mean nothing here are passed over, as NCCL does.

use quick_xml::Reader;
use quick_xml::events::Event;

use super::ANY_SWITCH;
use super::element::{Element, explain};
use crate::parts::parse_mask;
use crate::{Cable, Cache, FarEnd, Gpu, Node, NodeId, Numa, Part, Pci, Port};

const MOST_NODES: usize = 4096;
const MOST_NUMA_NODES: usize = 256;
const MOST_GPUS: usize = 256;
const MOST_LEVELS: usize = 64;
const ADDRESS: &str = "a PCI address such as 0000:4e:00.0";

/// What an open element is.
#[derive(Clone, Copy)]
enum Scope {
    System,
    Numa(NodeId),
    Pci(NodeId),
    Gpu(NodeId),
    Nic(NodeId),
    Ignored,
}

/// An error has the offset at which it was found.
pub fn nodes(text: &str) -> Result<Vec<Node>, (usize, String)> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut builder, mut open) = (Builder::default(), Vec::new());
    loop {
        let offset = reader.buffer_position() as usize;
        match reader.read_event().map_err(|error| (reader.error_position() as usize, explain(error)))? {
            Event::Start(_) if open.len() == MOST_LEVELS => {
                return Err((offset, format!("elements are nested more than {MOST_LEVELS} deep")));
            }
            Event::Start(start) => {
                let within = open.last().map(|&(scope, _)| scope);
                let scope = Element::new(&start).and_then(|element| builder.enter(&element, within));
                open.push((scope.map_err(|cause| (offset, cause))?, offset));
            }
            Event::End(_) => drop(open.pop()),
            Event::Eof => break,
            _ => {}
        }
    }
    match open.last() {
        Some(&(_, offset)) => Err((offset, "the file ends before this element is closed".into())),
        None if builder.nodes.is_empty() => Err((0, "not a topology: there is no <system> with a <cpu> in it".into())),
        None => Ok(builder.nodes),
    }
}

#[derive(Default)]
struct Builder {
    nodes: Vec<Node>,
    has_system: bool,
    numa_nodes: usize,
    gpus: usize,
    /// A dump of several machines that share NVSwitches gives the first.
    host: Option<String>,
}

impl Builder {
    fn enter(&mut self, element: &Element<'_>, within: Option<Scope>) -> Result<Scope, String> {
        match (within, element.name) {
            (None, "system") if !std::mem::replace(&mut self.has_system, true) => Ok(Scope::System),
            (None, "system") => Err("there is a second <system>".into()),
            (None, name) => Err(format!("not a topology: <{name:.40}> stands where <system> should")),
            (Some(Scope::Ignored), _) => Ok(Scope::Ignored),
            (Some(Scope::System), "cpu") => self.numa(element),
            (Some(Scope::Numa(numa)), "cache") => self.cache(element, numa),
            (Some(Scope::Numa(parent) | Scope::Pci(parent)), "pci") => self.pci(element, parent),
            (Some(Scope::Pci(node)), "gpu" | "nic") => self.device(element, node),
            (Some(Scope::Gpu(node)), "nvlink" | "xgmi" | "c2c") => self.cable(element, node),
            (Some(Scope::Numa(numa)), "nic") => self.add(Some(numa), None, Part::Nic).map(Scope::Nic),
            (Some(Scope::Nic(nic)), "net") => self.add(Some(nic), None, port(element)?).map(|_| Scope::Ignored),
            (_, name @ ("cpu" | "pci" | "gpu" | "nic" | "net" | "nvlink" | "xgmi")) => {
                Err(format!("<{name}> does not belong in the element that holds it"))
            }
            _ => Ok(Scope::Ignored),
        }
    }

    fn add(&mut self, parent: Option<NodeId>, pci: Option<Pci>, part: Part) -> Result<NodeId, String> {
        within_limit(self.nodes.len(), MOST_NODES, "parts")?;
        self.nodes.push(Node { parent, pci, part });
        Ok(self.nodes.len() - 1)
    }

    fn numa(&mut self, element: &Element<'_>) -> Result<Scope, String> {
        if element.text("host_hash").is_some_and(|host| self.host.get_or_insert_with(|| host.into()) != host) {
            return Ok(Scope::Ignored);
        }
        within_limit(self.numa_nodes, MOST_NUMA_NODES, "NUMA nodes")?;
        self.numa_nodes += 1;
        let numa = Numa {
            id: element.number("numaid")?,
            cpus: element.parsed("affinity", "a mask in hexadecimal", parse_mask)?.unwrap_or_default(),
            architecture: element.name_in("arch")?,
            vendor: element.name_in("vendor")?,
            family: element.number("familyid")?,
            model: element.number("modelid")?,
            caches: Vec::new(),
        };
        self.add(None, None, Part::Numa(numa)).map(Scope::Numa)
    }

    fn cache(&mut self, element: &Element<'_>, node: NodeId) -> Result<Scope, String> {
        if let Part::Numa(Numa { caches, .. }) = &mut self.nodes[node].part {
            within_limit(caches.len(), 16, "caches in a NUMA node")?;
            let (level, bytes, cpus) = (element.number("level")?, element.number("bytes")?, element.number("cpus")?);
            caches.push(Cache { level, bytes, cpus });
        }
        Ok(Scope::Ignored)
    }

    fn pci(&mut self, element: &Element<'_>, parent: NodeId) -> Result<Scope, String> {
        let pci = Pci {
            bus: element.required("busid", ADDRESS)?,
            class: element.number("class")?,
            vendor: element.number("vendor")?,
            device: element.number("device")?,
            transfers: element.text("link_speed").map_or(0, Pci::transfers_in),
            lanes: element.number("link_width")?,
        };
        if self.nodes[parent].part == Part::Slot {
            self.nodes[parent].part = Part::PciSwitch;
        }
        self.add(Some(parent), Some(pci), if pci.is_bridge() { Part::PciSwitch } else { Part::Slot }).map(Scope::Pci)
    }

    fn device(&mut self, element: &Element<'_>, node: NodeId) -> Result<Scope, String> {
        match (&self.nodes[node].part, element.name) {
            // Another partition of it.
            (Part::Gpu(_), "gpu") => Ok(Scope::Ignored),
            (Part::Gpu(_), _) | (Part::Nic, "gpu") => Err("a <pci> cannot hold both a <gpu> and a <nic>".into()),
            (_, "gpu") => self.gpu(element, node),
            _ => {
                self.nodes[node].part = Part::Nic;
                Ok(Scope::Nic(node))
            }
        }
    }

    fn gpu(&mut self, element: &Element<'_>, node: NodeId) -> Result<Scope, String> {
        within_limit(self.gpus, MOST_GPUS, "GPUs")?;
        self.gpus += 1;
        // In RCCL's files `sm` counts compute units, and older ones number the architecture in decimal.
        let architecture = match (element.name_in("gcn")?.split(':').next().unwrap_or_default(), element.number("sm")?)
        {
            ("", 0u32) => String::new(),
            ("", capability) => format!("sm_{capability}"),
            ("910", _) => "gfx90a".into(),
            (name, _) => format!("gfx{}", name.trim_start_matches("gfx")),
        };
        self.nodes[node].part = Part::Gpu(Gpu { architecture, cables: Vec::new() });
        Ok(Scope::Gpu(node))
    }

    fn cable(&mut self, element: &Element<'_>, node: NodeId) -> Result<Scope, String> {
        let class = Pci { class: element.number("tclass")?, ..Pci::default() };
        let to = match class.class {
            _ if element.name == "c2c" => FarEnd::C2c(element.number("bw")?),
            Pci::NVSWITCH => FarEnd::Switch,
            _ if element.text("target") == Some(ANY_SWITCH) => FarEnd::Switch,
            _ if class.class == 0 || class.has_gpu_class() => FarEnd::Gpu(element.required("target", ADDRESS)?),
            _ => FarEnd::Cpu,
        };
        if let Part::Gpu(Gpu { cables, .. }) = &mut self.nodes[node].part {
            within_limit(cables.len(), MOST_GPUS, "links on a GPU")?;
            cables.push(Cable { to, count: element.required::<u8>("count", "a number from 0 to 255")?.into() });
        }
        Ok(Scope::Ignored)
    }
}

fn port(element: &Element<'_>) -> Result<Part, String> {
    let (name, number) = (element.name_in("name")?, element.number("port")?);
    let interface = Some(element.name_in("interface")?).filter(|name| !name.is_empty());
    let interface = interface.or_else(|| (number == 0 && !name.is_empty()).then(|| name.clone()));
    // The kernel gives -1 for a speed that it does not know.
    let speed = element.number::<i32>("speed")?.max(0) as u32;
    Ok(Part::Port(Port { name, number, interface, speed }))
}

fn within_limit(so_far: usize, most: usize, things: &str) -> Result<(), String> {
    if so_far < most { Ok(()) } else { Err(format!("there are more than {most} {things}")) }
}
