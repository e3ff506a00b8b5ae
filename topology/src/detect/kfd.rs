//! AMD's GPUs and their xGMI links, from the files of the kernel's compute driver.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::sysfs::{numbered, text};
use crate::{BusId, Cable, FarEnd, Gpu};

const XGMI: u64 = 11;

/// The driver lists every pair of a hive. These weights are one hop: within a partitioned GPU, between GPUs, and
/// between partitions of two GPUs.
const DIRECT_WEIGHTS: [u64; 3] = [13, 15, 41];

/// Lines of a name and a number.
struct Properties(HashMap<String, u64>);

impl Properties {
    fn read(folder: &Path) -> Self {
        let parse =
            |line: &str| line.split_once(' ').and_then(|(name, value)| Some((name.into(), value.parse().ok()?)));
        Self(text(folder, "properties").lines().filter_map(parse).collect())
    }

    fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    fn bus(&self) -> BusId {
        let [low, bus, ..] = self.get("location_id").to_le_bytes();
        BusId { domain: self.get("domain") as u32, bus, device: low >> 3, function: low & 7 }
    }

    /// 90010 is `gfx90a`.
    fn architecture(&self) -> String {
        match self.get("gfx_target_version") {
            0 => String::new(),
            version => format!("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100),
        }
    }
}

/// Those that a container may not use cannot be read, and are left out.
pub fn gpus(sysfs: &Path) -> Vec<(BusId, Gpu)> {
    let folder = sysfs.join("class/kfd/kfd/topology/nodes");
    let nodes = numbered::<u64>(&folder, "").map(|(id, folder)| (id, (Properties::read(&folder), folder)));
    let gpus: BTreeMap<_, _> = nodes.filter(|(_, (properties, _))| properties.get("simd_count") > 0).collect();
    let cable = |link: Properties| {
        let (far, _) = gpus.get(&link.get("node_to"))?;
        let count = link.get("max_bandwidth").checked_div(link.get("min_bandwidth")).unwrap_or(1).clamp(1, 255);
        let is_direct = link.get("type") == XGMI && DIRECT_WEIGHTS.contains(&link.get("weight"));
        is_direct.then_some(Cable { to: FarEnd::Gpu(far.bus()), count: count as u32 })
    };
    let describe = |(properties, folder): &(Properties, std::path::PathBuf)| {
        let links = folder.join("io_links");
        let cables = numbered::<u32>(&links, "").filter_map(|(_, link)| cable(Properties::read(&link))).collect();
        (properties.bus(), Gpu { architecture: properties.architecture(), cables })
    };
    gpus.values().map(describe).collect()
}
