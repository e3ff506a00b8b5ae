//! The ports that are up: those of RDMA adapters, and then the other interfaces that have a device.

use std::path::Path;

use super::pci::Tree;
use super::sysfs::{entries, number, numbered, text};
use crate::{Part, Port};

pub fn add_ports(tree: &mut Tree, sysfs: &Path) {
    let mut interfaces = entries(&sysfs.join("class/net"));
    interfaces.retain(|(_, folder)| folder.join("device").exists() && text(folder, "operstate") != "down");
    let speed_of = |interface: &Path| number(interface, "speed").unwrap_or(0);
    let mut add = |owner: &Path, port| {
        let nic = tree.add(&owner.join("device"), Part::Nic);
        tree.push(nic, None, Part::Port(port));
    };

    for (name, adapter) in ["class/infiniband", "class/cxi"].into_iter().flat_map(|class| entries(&sysfs.join(class))) {
        let own_interfaces = entries(&adapter.join("device/net"));
        for (number, speed) in active_ports(&adapter) {
            let own = own_interfaces.get(usize::from(number) - 1);
            let taken = own.and_then(|own| interfaces.iter().position(|(name, _)| *name == own.0));
            let interface = taken.map(|position| interfaces.remove(position));
            let speed = speed.or(interface.as_ref().map(|(_, folder)| speed_of(folder))).unwrap_or(0);
            add(&adapter, Port { name: name.clone(), number, interface: interface.map(|(name, _)| name), speed });
        }
    }
    for (name, folder) in interfaces {
        add(&folder, Port { interface: Some(name.clone()), name, number: 0, speed: speed_of(&folder) });
    }
}

/// With their speeds. Slingshot's adapters list none, and have one.
fn active_ports(adapter: &Path) -> Vec<(u8, Option<u32>)> {
    let folder = adapter.join("ports");
    if !folder.exists() {
        return vec![(1, None)];
    }
    // Such as `200 Gb/sec (4X HDR)`.
    let speed = |port: &Path| Some((text(port, "rate").split(' ').next()?.parse::<f64>().ok()? * 1000.0) as u32);
    let active = numbered(&folder, "").filter(|(number, port)| *number > 0 && text(port, "state").contains("ACTIVE"));
    active.map(|(number, port)| (number, speed(&port))).collect()
}
