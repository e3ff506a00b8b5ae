//! NUMA nodes, their CPUs and their caches.

use std::path::Path;

use super::sysfs::{number, numbered, text};
use crate::parts::parse_mask;
use crate::{Cache, Numa};

/// Those with CPUs: a GPU's memory can be a NUMA node too. There is at least one.
pub fn numa_nodes(sysfs: &Path) -> Vec<Numa> {
    let (system, processor) = (sysfs.join("devices/system"), processor());
    let describe = |id, cpus: Vec<u64>, first: usize| {
        let caches = caches(&system.join(format!("cpu/cpu{first}/cache")));
        Numa { id, cpus, caches, ..processor.clone() }
    };
    let folder = system.join("node");
    let found = numbered(&folder, "node").filter_map(|(id, node)| {
        let cpus = parse_mask(&text(&node, "cpumap"))?;
        let word = cpus.iter().position(|&word| word != 0)?;
        let first = 64 * word + cpus[word].trailing_zeros() as usize;
        Some(describe(id, cpus, first))
    });
    let found: Vec<_> = found.collect();
    if found.is_empty() { vec![describe(-1, Vec::new(), 0)] } else { found }
}

fn caches(folder: &Path) -> Vec<Cache> {
    let for_data = numbered::<u32>(folder, "index").filter(|(_, cache)| text(cache, "type") != "Instruction");
    let describe = |cache: &Path| {
        let kibibytes: u64 = text(cache, "size").strip_suffix('K')?.parse().ok()?;
        let cpus = parse_mask(&text(cache, "shared_cpu_map"))?.iter().map(|word| word.count_ones()).sum();
        Some(Cache { level: number(cache, "level")?, bytes: kibibytes << 10, cpus })
    };
    for_data.filter_map(|(_, cache)| describe(&cache)).collect()
}

/// Family and model are numbered as NCCL's files have them.
#[cfg(target_arch = "x86_64")]
fn processor() -> Numa {
    use std::arch::x86_64::__cpuid;
    let (maker, signature) = (__cpuid(0), __cpuid(1).eax);
    let vendor = [maker.ebx, maker.edx, maker.ecx].map(u32::to_le_bytes).concat();
    Numa {
        architecture: "x86_64".into(),
        vendor: String::from_utf8_lossy(&vendor).trim().into(),
        family: (signature >> 8 & 0xf) + (signature >> 16 & 0xff0),
        model: (signature >> 4 & 0xf) + (signature >> 12 & 0xf0),
        ..Numa::default()
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn processor() -> Numa {
    let architecture = std::env::consts::ARCH.replace("aarch64", "arm64").replace("powerpc", "ppc");
    Numa { architecture, ..Numa::default() }
}
