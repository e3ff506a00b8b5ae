//! Hosts are network namespaces inside the test's own, joined by bridges there.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::thread;

use anyccl_net::{Error, Family, Options, UniqueId};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::support::*;

struct Host(File);

impl Host {
    fn new() -> Self {
        let make = || {
            // SAFETY: descriptors stay shared.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        };
        thread::spawn(make).join().unwrap()
    }

    fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter = || move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        thread::scope(|scope| scope.spawn(|| (enter(), work()).1).join().unwrap())
    }

    /// Adds an interface whose other end is on a bridge of that name.
    fn plug(&self, bridge: &str, name: &str, address: &str) {
        let (process, file) = (std::process::id(), self.0.as_raw_fd());
        run(&format!(
            "ip link show {bridge} >/dev/null 2>&1 || ip link add {bridge} up type bridge
             ip link add {name}-{file} up master {bridge} type veth peer name {name} netns /proc/{process}/fd/{file}"
        ));
        let flags = if address.contains(':') { "nodad" } else { "" };
        self.within(|| {
            run(&format!("ip address add {address} dev {name} {flags}; ip link set {name} up; ip link set lo up"))
        });
    }
}

/// Each has a container bridge with one address for all, and an interface that drops everything. The one that works
/// has the least promising name.
fn cluster(working: impl Fn(usize) -> String) -> Vec<Host> {
    let make = |index: usize| {
        let host = Host::new();
        host.plug(&format!("pods{index}"), "docker0", "172.17.0.1/16");
        host.plug(&format!("void{index}"), "ib0", &format!("10.9.0.{}/24", index + 1));
        host.plug("switch", "veth7", &working(index + 1));
        host.within(|| run("for n in 1 2 3; do ip neighbour add 10.9.0.$n lladdr 02:00:00:00:00:99 dev ib0; done"));
        host
    };
    (0..3).map(make).collect()
}

fn exercise(hosts: &[Host], id: UniqueId, options: &Options) {
    let ranks = 2 * hosts.len();
    let mut meshes = on_each(ranks, |rank| {
        hosts[rank / 2].within(|| {
            let mesh = join(id, rank, ranks, options, PATIENT).unwrap();
            assert!((0..ranks).all(|peer| mesh.host_of(peer) == peer / 2));
            let departures = serve_echo(&mesh);
            for peer in (0..ranks).filter(|&peer| peer != rank) {
                assert_eq!(mesh.request(peer, vec![], None).unwrap().0, [rank as u8]);
                let (mut stream, mut heard) = (stream(mesh.socket(peer, 0).unwrap()), [0]);
                assert_eq!(stream.peer_addr().unwrap().ip().to_canonical().is_loopback(), mesh.is_local(peer));
                stream.write_all(&[rank as u8]).and_then(|()| stream.read_exact(&mut heard)).unwrap();
                assert_eq!(heard, [peer as u8]);
            }
            mesh.exchange(&()).unwrap();
            (mesh, departures)
        })
    });
    meshes.drain(..2);
    meshes.iter().for_each(|(_, departures)| assert_eq!(hear(departures, 2), [0, 1]));
}

#[test]
fn the_interface_that_works_is_found_over_ipv4() {
    isolated(|| {
        let (hosts, options) = (cluster(|host| format!("10.1.0.{host}/24")), Options::default());
        // The creator is on a host without ranks, and then on one without rank 0.
        let id = || hosts[2].within(|| UniqueId::new(&options).unwrap());
        exercise(&hosts[..2], id(), &options);
        exercise(&hosts, id(), &options);
        exercise(&hosts, UniqueId::at("10.1.0.1:5000", &options).unwrap(), &options);
    });
}

#[test]
fn the_interface_that_works_is_found_over_ipv6() {
    isolated(|| {
        let hosts = cluster(|host| format!("fd00:1::{host}/64"));
        for family in [None, Some(Family::V6)] {
            let options = Options { family, ..Options::default() };
            exercise(&hosts, hosts[1].within(|| UniqueId::new(&options).unwrap()), &options);
            exercise(&hosts, UniqueId::at("[fd00:1::1]:5000", &options).unwrap(), &options);
        }
    });
}

#[test]
fn an_unreachable_rank_is_named_with_its_addresses() {
    isolated(|| {
        let hosts = cluster(|host| format!("10.1.0.{host}/24"));
        let dead_end = Options { interfaces: Some("ib".parse().unwrap()), ..Options::default() };
        let check = |error: Option<Error>, address: &str| {
            assert!(matches!(error, Some(Error::Unreachable { from: 1, peer: 0, .. })), "{error:?}");
            let text = error.unwrap().to_string();
            assert!(text.contains(address) && text.contains("NCCL_SOCKET_IFNAME"), "{text}");
        };
        let second = |id| hosts[1].within(|| join(id, 1, 2, &Options::default(), BRIEF).err());
        check(second(hosts[0].within(|| UniqueId::new(&dead_end).unwrap())), "10.9.0.1");
        check(second(UniqueId::at("10.9.0.1:5000", &dead_end).unwrap()), "10.9.0.1:5000");

        // Rank 1 gets in at the fixed address, but cannot link to what rank 0 offers. Both are told.
        let id = UniqueId::at("10.1.0.1:5000", &dead_end).unwrap();
        let limits = [PATIENT, 3 * BRIEF];
        for error in on_each(2, |rank| hosts[rank].within(|| join(id, rank, 2, &dead_end, limits[rank]).err())) {
            check(error, "10.9.0.1");
        }
    });
}

#[test]
fn one_host_needs_no_interface() {
    isolated(|| {
        let options = Options::default();
        Host::new().within(|| {
            for id in [UniqueId::new(&options).unwrap(), UniqueId::at("127.0.0.1:5000", &options).unwrap()] {
                let meshes = on_each(3, |rank| join(id, rank, 3, &options, PATIENT).unwrap());
                serve_echo(&meshes[1]);
                assert_eq!(meshes[2].request(1, vec![], None).unwrap().0, [2]);
                assert!(matches!(meshes[0].socket(1, 0), Err(Error::Unreachable { peer: 1, .. })));
            }
        });
    });
}

#[test]
fn a_rank_is_called_on_the_interface_that_it_prefers_if_that_works() {
    isolated(|| {
        let (hosts, options) = (cluster(|host| format!("10.1.0.{host}/24")), Options::default());
        (0..2).for_each(|host| hosts[host].plug("rail", "veth8", &format!("10.2.0.{}/24", host + 1)));
        let id = hosts[0].within(|| UniqueId::new(&options).unwrap());
        on_each(4, |rank| {
            hosts[rank.min(1)].within(|| {
                let mesh = join(id, rank, 4, &options, PATIENT).unwrap();
                mesh.prefer(mesh.exchange(&mesh.address_on(["none", "veth8", "veth7", "ib0"][rank])).unwrap());
                for (peer, start) in [(1, "10.2."), (2, "10.1."), (3, "10.")].into_iter().filter(|_| rank == 0) {
                    let address = stream(mesh.socket(peer, 0).unwrap()).peer_addr().unwrap();
                    assert!(address.ip().to_canonical().to_string().starts_with(start), "{address} for rank {peer}");
                }
                mesh.exchange(&()).unwrap();
            })
        });
    });
}
