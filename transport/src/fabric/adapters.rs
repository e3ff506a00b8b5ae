//! Which adapters there are.

use std::fs;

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
