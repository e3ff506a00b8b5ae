//! Which adapters there are, and which `NCCL_IB_HCA` allows.

use std::fs;

use crate::{Error, Result};

/// Spares a machine without adapters the loading of libfabric.
pub fn machine_has_rdma() -> bool {
    let has_devices = |class| fs::read_dir(class).is_ok_and(|mut devices| devices.next().is_some());
    ["/sys/class/infiniband", "/sys/class/cxi"].into_iter().any(has_devices)
}

/// libfabric names no ports, and describes an adapter by its first active one.
pub fn port_of(adapter: &str) -> u32 {
    let state = |port| fs::read_to_string(format!("/sys/class/infiniband/{adapter}/ports/{port}/state")).ok();
    (1..).zip((1..).map_while(state)).find(|(_, state)| state.contains("ACTIVE")).map_or(1, |(port, _)| port)
}

/// `[^][=]NAME[:PORT],...`, where `^` excludes the list, and `=` makes the names whole rather than prefixes.
#[derive(Debug)]
pub struct AdapterFilter {
    excludes: bool,
    is_exact: bool,
    entries: Vec<(String, Option<u32>)>,
}

impl AdapterFilter {
    pub fn parse(setting: &str) -> Result<Self> {
        let mut list = setting.trim();
        let [excludes, is_exact] = ['^', '='].map(|mark| list.strip_prefix(mark).map(|rest| list = rest).is_some());
        let entry = |entry: &str| {
            let mut parts = entry.split(':');
            let (name, port) = (parts.next().unwrap_or_default(), parts.next().filter(|port| !port.is_empty()));
            let port = port.map(str::parse).transpose();
            Ok((name.into(), port.map_err(|_| Error::Unavailable(format!("NCCL_IB_HCA: `{entry}` has a bad port")))?))
        };
        let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(entry);
        Ok(Self { excludes, is_exact, entries: entries.collect::<Result<_>>()? })
    }

    pub fn allows(&self, adapter: &str, port: u32) -> bool {
        let is_listed = self.entries.iter().any(|(name, listed_port)| {
            let has_name = if self.is_exact { adapter == name } else { adapter.starts_with(name) };
            has_name && listed_port.is_none_or(|listed| listed == port)
        });
        self.entries.is_empty() || is_listed != self.excludes
    }
}

#[cfg(test)]
mod tests {
    use super::AdapterFilter;

    #[test]
    fn filters_read_as_in_nccl() {
        let adapters = [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1), ("cxi0", 1)];
        for (setting, expected) in [
            ("", [true, true, true, true]),
            ("mlx5", [true, true, true, false]),
            ("mlx5_1", [true, true, true, false]),
            ("=mlx5_1", [true, true, false, false]),
            ("=mlx5_1:2, cxi0:1", [false, true, false, true]),
            ("^mlx5", [false, false, false, true]),
            ("^=mlx5_1:1,", [false, true, true, true]),
        ] {
            let filter = AdapterFilter::parse(setting).unwrap();
            assert_eq!(adapters.map(|(name, port)| filter.allows(name, port)), expected, "{setting}");
        }
        assert!(AdapterFilter::parse("mlx5_0:first").is_err());
    }
}
