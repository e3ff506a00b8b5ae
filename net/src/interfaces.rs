//! Which of a host's addresses to offer, and in which order.

use std::net::IpAddr;

use crate::{Family, Options};

/// Bounds the listeners of a rank, and the attempts of one call.
pub const MAX_ADDRESSES: usize = 16;

pub struct Interface {
    pub name: String,
    pub address: IpAddr,
    pub has_carrier: bool,
}

/// Link-local IPv6 addresses are left out: they mean nothing on another host.
pub fn list() -> std::io::Result<Vec<Interface>> {
    let all = if_addrs::get_if_addrs()?.into_iter().filter(|found| found.ip().is_ipv4() || !found.is_link_local());
    Ok(all.map(|found| Interface { address: found.ip(), has_carrier: found.is_oper_up(), name: found.name }).collect())
}

pub fn is_in_family(address: IpAddr, family: Option<Family>) -> bool {
    family.is_none_or(|family| address.is_ipv4() == (family == Family::V4))
}

/// The best first. Loopback is always among them, and last.
pub fn choose(all: &[Interface], options: &Options) -> Vec<IpAddr> {
    let in_family = || all.iter().filter(|found| is_in_family(found.address, options.family));
    let is_wanted = |name: &str| options.interfaces.as_ref().is_none_or(|selection| selection.admits(name, None));
    let mut chosen: Vec<_> =
        in_family().filter(|found| !found.address.is_loopback() && is_wanted(&found.name)).collect();
    chosen.sort_by_key(|found| (!found.has_carrier, demerit(&found.name), found.address.is_ipv6()));
    chosen.truncate(MAX_ADDRESSES - 1);
    chosen.extend(in_family().find(|found| found.address.is_loopback()));
    chosen.into_iter().map(|found| found.address).collect()
}

/// Only orders the attempts, since any interface may be the one that works.
fn demerit(name: &str) -> u8 {
    const FABRICS: [&str; 2] = ["ib", "hsn"];
    const VIRTUAL: [&str; 8] = ["docker", "br-", "virbr", "veth", "cni", "flannel", "podman", "lxc"];
    let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    u8::from(!is_among(&FABRICS)) + u8::from(is_among(&VIRTUAL))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(interfaces: Option<&str>, family: Option<Family>) -> String {
        let all = [
            ("lo", "127.0.0.1"),
            ("docker0", "172.17.0.1"),
            ("eth1", "fd00::1"),
            ("eth1", "10.0.1.1"),
            ("eth10", "10.0.10.1"),
            ("ib0", "10.9.0.1"),
            ("lo", "::1"),
        ]
        .map(|(name, address)| Interface {
            name: name.into(),
            address: address.parse().unwrap(),
            has_carrier: true,
        });
        let options =
            Options { interfaces: interfaces.map(|text| text.parse().unwrap()), family, ..Options::default() };
        choose(&all, &options).iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn follows_nccl_socket_ifname() {
        assert_eq!(chosen(None, None), "10.9.0.1 10.0.1.1 10.0.10.1 fd00::1 172.17.0.1 127.0.0.1");
        assert_eq!(chosen(Some("eth1"), Some(Family::V4)), "10.0.1.1 10.0.10.1 127.0.0.1");
        assert_eq!(chosen(Some("=eth1"), None), "10.0.1.1 fd00::1 127.0.0.1");
        assert_eq!(chosen(Some("^eth,docker"), None), "10.9.0.1 127.0.0.1");
        assert_eq!(chosen(Some("^=eth1,ib"), None), "10.9.0.1 10.0.10.1 172.17.0.1 127.0.0.1");
        assert_eq!(chosen(None, Some(Family::V6)), "fd00::1 ::1");
        assert_eq!(chosen(Some("lo"), None), "127.0.0.1");
    }
}
