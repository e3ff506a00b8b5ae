//! Detection on sysfs trees that are made here.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyccl_topology::LinkKind::{self, *};
use anyccl_topology::{Cache, Machine, NodeId, Part, Probe};

use crate::support::parsed;

const NVIDIA_GPU: [&str; 3] = ["0x030200", "0x10de", "0x20b0"];
const AMD_GPU: [&str; 3] = ["0x120000", "0x1002", "0xffff"];
const CARD: [&str; 3] = ["0x020700", "0x15b3", "0x101b"];

struct Sysfs(tempfile::TempDir);

impl Sysfs {
    /// Two NUMA nodes with CPUs, and one without.
    fn new() -> Self {
        let sysfs = Self(tempfile::tempdir().unwrap());
        for (node, cpus) in ["0,00000000,0000ffff", "1,00000000,ffff0000", "0,00000000,00000000"].iter().enumerate() {
            sysfs.write(format!("devices/system/node/node{node}"), &[("cpumap", cpus)]);
        }
        for (index, [level, kind, size, cpus]) in
            [["1", "Data", "48K", "3"], ["1", "Instruction", "32K", "3"], ["3", "Unified", "32768K", "ffff"]]
                .iter()
                .enumerate()
        {
            let files = [("level", *level), ("type", kind), ("size", size), ("shared_cpu_map", cpus)];
            sysfs.write(format!("devices/system/cpu/cpu0/cache/index{index}"), &files);
        }
        sysfs
    }

    fn write(&self, folder: impl AsRef<Path>, files: &[(&str, &str)]) -> PathBuf {
        let folder = self.0.path().join(folder);
        fs::create_dir_all(&folder).unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.join(name), format!("{text}\n")).unwrap());
        folder
    }

    /// A device of the fifth generation below bridges of the fourth, by their buses and slots from the root on.
    fn device(&self, numa: &str, path: &str, [class, vendor, device]: [&str; 3]) -> PathBuf {
        let mut folder = PathBuf::from("devices/pci0000:00");
        for place in path.split('/') {
            folder.push(format!("0000:{place}.0"));
            let link = [("max_link_speed", "16.0 GT/s PCIe"), ("max_link_width", "16"), ("numa_node", numa)];
            self.write(&folder, &[&link[..], &[("class", "0x060400")]].concat());
        }
        let files = [("class", class), ("vendor", vendor), ("device", device), ("max_link_speed", "32.0 GT/s PCIe")];
        let folder = self.write(folder, &files);
        symlink(&folder, self.write("bus/pci/devices", &[]).join(folder.file_name().unwrap())).unwrap();
        folder
    }

    fn interface(&self, device: &Path, name: &str, state: &str, speed: &str) {
        self.write(device.join("net").join(name), &[]);
        let folder = self.write(format!("class/net/{name}"), &[("operstate", state), ("speed", speed)]);
        symlink(device, folder.join("device")).unwrap();
    }

    fn adapter(&self, device: &Path, name: &str, state: &str) {
        self.write(format!("class/infiniband/{name}/ports/1"), &[("state", state), ("rate", "200 Gb/sec (4X HDR)")]);
        symlink(device, self.write(format!("class/infiniband/{name}"), &[]).join("device")).unwrap();
    }

    fn detect(&self) -> Machine {
        let machine = Probe { sysfs: self.0.path().into(), nvml: self.0.path().join("nvml.so") }.detect();
        assert_eq!(parsed(&machine.to_xml()), machine);
        machine
    }

    fn with_nvml(self) -> Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/topology/nvml.c");
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-Wall", "-Werror", "-o"]).arg(self.0.path().join("nvml.so")).arg(source);
        assert!(compiler.status().unwrap().success());
        self
    }
}

fn server() -> Sysfs {
    let sysfs = Sysfs::new();
    sysfs.device("0", "00:01/01:00/02:00/03:00", NVIDIA_GPU);
    sysfs.device("0", "00:01/01:00/02:01/04:00", NVIDIA_GPU);
    sysfs.device("1", "80:01/83:00", NVIDIA_GPU);
    sysfs.device("1", "80:02/84:00", NVIDIA_GPU);
    sysfs.device("0", "00:02/09:00", ["0x030000", "0x1a03", "0x2000"]);
    let card = sysfs.device("0", "00:01/01:00/02:02/05:00", CARD);
    sysfs.adapter(&card, "mlx5_0", "4: ACTIVE");
    sysfs.interface(&card, "ib0", "up", "200000");
    sysfs.adapter(&sysfs.device("1", "80:03/85:00", CARD), "mlx5_1", "1: DOWN");
    let ethernet = sysfs.device("-1", "00:03", CARD);
    sysfs.interface(&sysfs.write(ethernet.join("virtio0"), &[]), "eth0", "up", "-1");
    sysfs.interface(&sysfs.device("0", "00:04", CARD), "eth1", "down", "-1");
    sysfs.write("class/net/docker0", &[("operstate", "up")]);
    sysfs
}

fn route(machine: &Machine, from: NodeId, to: NodeId) -> Vec<(LinkKind, u32)> {
    let links = machine.route(from, to).into_iter().map(|link| machine.links()[link]);
    links.map(|link| (link.kind, link.bandwidth as u32)).collect()
}

fn ports(machine: &Machine) -> Vec<(&str, u8, Option<&str>, u32)> {
    let ports = machine.ports().into_iter().map(|port| machine.port(port).unwrap());
    ports.map(|port| (port.name.as_str(), port.number, port.interface.as_deref(), port.speed)).collect()
}

#[test]
fn sysfs_gives_numa_nodes_the_pci_tree_and_the_ports_that_are_up() {
    let machine = server().detect();
    let numa = Vec::from_iter(machine.numa_nodes().into_iter().map(|node| machine.numa(node).unwrap()));
    assert_eq!(Vec::from_iter(numa.iter().map(|numa| &numa.cpus[..])), [&[0xffff][..], &[0xffff_0000, 1]]);
    let caches = [Cache { level: 1, bytes: 48 << 10, cpus: 2 }, Cache { level: 3, bytes: 32 << 20, cpus: 16 }];
    assert_eq!(numa[0].caches, caches);
    assert_eq!(ports(&machine), [("mlx5_0", 1, Some("ib0"), 200_000), ("eth0", 0, Some("eth0"), 0)]);
    let gpus = machine.gpus();
    assert_eq!((gpus.len(), machine.model_of(gpus[0]).unwrap().name), (4, "A100"));
    assert_eq!(route(&machine, gpus[0], gpus[1]), [(Pci, 24); 2]);
    assert_eq!(route(&machine, gpus[1], machine.ports()[0]), [(Pci, 24), (Pci, 24), (Network, 25)]);
    assert_eq!(machine.numa_of(gpus[2]), machine.numa_nodes()[1]);
}

#[test]
fn nvml_gives_the_links_that_are_up() {
    let machine = server().with_nvml().detect();
    let gpus = machine.gpus();
    assert_eq!(route(&machine, gpus[0], gpus[1]), [(NvLink, 80)]);
    assert_eq!(route(&machine, gpus[2], machine.switch().unwrap()), [(NvLink, 681)]);
    assert_eq!(route(&machine, gpus[3], gpus[2]), [(Pci, 24), (C2c, 450)]);
}

#[test]
fn kfd_gives_the_xgmi_links_of_one_hop_and_the_partitions() {
    let sysfs = Sysfs::new();
    let node =
        |id: usize, text: &str| sysfs.write(format!("class/kfd/kfd/topology/nodes/{id}"), &[("properties", text)]);
    node(0, "cpu_cores_count 16\nsimd_count 0");
    // Each link is its far node, its type, its weight and its width.
    let links: [&[[u32; 4]]; 4] = [
        &[[0, 2, 20, 1], [2, 11, 15, 4], [3, 11, 30, 0]],
        &[[1, 11, 15, 4], [3, 11, 15, 1], [9, 11, 15, 1]],
        &[[1, 11, 30, 0], [2, 11, 15, 1]],
        &[],
    ];
    for (index, (location, links)) in [0x100, 0x200, 0x300, 0x301].into_iter().zip(links).enumerate() {
        if location & 7 == 0 {
            sysfs.device("1", &format!("80:0{index}/0{}:00", location >> 8), AMD_GPU);
        }
        let folder = node(index + 1, &format!("simd_count 440\ngfx_target_version 90010\nlocation_id {location}"));
        for (number, [to, kind, weight, width]) in links.iter().enumerate() {
            let most = 50000 * width;
            let text = format!("type {kind}\nnode_to {to}\nweight {weight}\nmin_bandwidth 50000\nmax_bandwidth {most}");
            sysfs.write(folder.join(format!("io_links/{number}")), &[("properties", &text)]);
        }
    }
    let machine = sysfs.detect();
    let gpus = machine.gpus();
    assert_eq!(route(&machine, gpus[0], gpus[2]), [(Xgmi, 144), (Xgmi, 36)]);
    assert_eq!(machine.gpu(gpus[3]).unwrap().architecture, "gfx90a");
    assert_eq!(machine.numa_of(gpus[3]), machine.numa_nodes()[1]);
}

#[test]
fn a_skeleton_keeps_its_tree_and_takes_the_rest_from_the_machine() {
    let file = parsed(
        r#"<system><cpu numaid="0"/><cpu numaid="1">
             <pci busid="ffff:ff:01.0" class="0x060400" link_speed="8 GT/s" link_width="16">
               <pci busid="0000:03:00.0"/> <pci busid="0000:05:00.0" link_speed="8 GT/s"/> <pci busid="0000:66:00.0"/>
             </pci>
             <pci busid="0000:04:00.0"><gpu sm="80"><nvlink target="0000:04:00.0" count="12"/></gpu></pci>
           </cpu></system>"#,
    );
    let machine = file.completed_by(&server().with_nvml().detect());
    let gpus = machine.gpus();
    assert_eq!(ports(&machine), [("eth0", 0, Some("eth0"), 0), ("mlx5_0", 1, Some("ib0"), 200_000)]);
    assert_eq!(route(&machine, gpus[0], machine.ports()[1]), [(Pci, 24), (Pci, 12), (Network, 25)]);
    assert_eq!(route(&machine, gpus[1], gpus[0]), [(NvLink, 80)]);
    assert_eq!(gpus.iter().map(|&gpu| machine.numa_of(gpu)).collect::<Vec<_>>(), [machine.numa_nodes()[1]; 4]);
    assert_eq!(machine.nodes().iter().filter(|node| node.part == Part::Slot).count(), 1);
    assert_eq!(machine.numa(0).unwrap().caches.len(), 2);
}

#[test]
fn without_sysfs_there_is_one_numa_node() {
    let machine = Sysfs(tempfile::tempdir().unwrap()).detect();
    assert_eq!((machine.nodes().len(), machine.numa_nodes().len()), (1, 1));
}
