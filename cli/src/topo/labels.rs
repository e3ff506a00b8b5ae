//! What the text and the drawing call each part.

use anyccl::topology::{Link, Machine, NodeId, Numa, Part};
use itertools::Itertools;

/// A GPU's number is its position among the machine's.
pub fn title(machine: &Machine, node: NodeId) -> String {
    match &machine.nodes()[node].part {
        Part::Numa(numa) => format!("NUMA node {}", numa.id),
        Part::PciSwitch => "PCI switch".into(),
        Part::Gpu(_) => format!("GPU {}", machine.gpus().iter().take_while(|&&gpu| gpu != node).count()),
        Part::NvSwitch => "NVSwitch".into(),
        Part::Nic => "network card".into(),
        Part::Port(port) if port.number > 1 => format!("{}:{}", port.name, port.number),
        Part::Port(port) if port.name.is_empty() => "port".into(),
        Part::Port(port) => port.name.clone(),
        Part::Slot => "PCI device".into(),
    }
}

pub fn details(machine: &Machine, node: NodeId) -> Vec<String> {
    let mut details = match &machine.nodes()[node].part {
        Part::Numa(numa) => vec![cpus(numa)],
        Part::Gpu(gpu) => {
            let model = machine.model_of(node).filter(|model| model.is_at(&machine.nodes()[node]));
            vec![model.map_or("", |model| model.name).into(), gpu.architecture.clone()]
        }
        Part::Port(port) => vec![
            if port.speed == 0 { String::new() } else { format!("{} Gbit/s", f64::from(port.speed) / 1000.0) },
            if port.number == 0 { "" } else { "RDMA" }.into(),
            port.interface.clone().filter(|interface| *interface != port.name).unwrap_or_default(),
        ],
        _ => Vec::new(),
    };
    details.extend(machine.bus(node).map(|bus| bus.to_string()));
    details.retain(|detail| !detail.is_empty());
    details
}

/// Such as `CPUs 0-23,48-71`.
fn cpus(numa: &Numa) -> String {
    let numbers = (0..64 * numa.cpus.len()).filter(|cpu| numa.cpus[cpu / 64] >> (cpu % 64) & 1 == 1);
    let runs = numbers.map(|cpu| (cpu, cpu)).coalesce(|run, next| match run.1 + 1 == next.0 {
        true => Ok((run.0, next.1)),
        false => Err((run, next)),
    });
    let text = runs.map(|(first, last)| [first, last].iter().dedup().join("-")).join(",");
    if text.is_empty() { text } else { format!("CPUs {text}") }
}

pub fn caches(numa: &Numa) -> impl Iterator<Item = String> {
    numa.caches.iter().map(|cache| {
        let size = match cache.bytes >> 10 {
            kibibytes @ ..1024 => format!("{kibibytes} KiB"),
            kibibytes => format!("{} MiB", kibibytes as f64 / 1024.0),
        };
        format!("L{} {size}{}", cache.level, if cache.cpus > 1 { format!(" for {}", cache.cpus) } else { "".into() })
    })
}

pub fn bandwidth(gigabytes: f64) -> String {
    format!("{} GB/s", (gigabytes * 10.0).round() / 10.0)
}

pub fn link(link: &Link) -> String {
    format!("{} {}", link.kind.name(), bandwidth(link.bandwidth))
}
