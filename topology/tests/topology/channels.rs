use anyccl_topology::{LinkKind, MOST_CHAINS, MOST_LANES, Machine, NodeId};

use crate::support::{parsed, sample, typical};

/// By link, the part of its bandwidth that is used when hops carry a rate each.
fn usage(machine: &Machine, hops: impl Iterator<Item = (NodeId, NodeId)>, rate: f64) -> Vec<f64> {
    let mut usage = vec![0.0; machine.links().len()];
    for link in hops.flat_map(|(from, to)| machine.route(from, to)) {
        usage[link] += rate / machine.links()[link].bandwidth;
    }
    assert!(usage.iter().all(|&part| part < 1.001), "{usage:?}");
    usage
}

/// How many links of some kinds are used, and how many are full, of how many.
fn count(machine: &Machine, usage: &[f64], kinds: &[LinkKind]) -> [usize; 3] {
    let parts = || usage.iter().zip(machine.links()).filter(|(_, link)| kinds.contains(&link.kind));
    [0.001, 0.95, 0.0].map(|least| parts().filter(|&(&part, _)| part >= least).count())
}

fn assert_visits_all(lane: &[usize], gpus: usize) {
    let mut sorted = lane.to_vec();
    sorted.sort_unstable();
    assert_eq!(sorted, Vec::from_iter(0..gpus));
}

/// How many, their GB/s, and their use of the links.
fn rings(machine: &Machine, gpus: &[NodeId]) -> (usize, u32, Vec<f64>) {
    let rings = machine.rings(gpus, MOST_LANES);
    assert_eq!(rings, machine.rings(gpus, MOST_LANES));
    rings.lanes.iter().for_each(|ring| assert_visits_all(ring, gpus.len()));
    let hops = rings.lanes.iter().flat_map(|ring| ring.iter().zip(ring.iter().cycle().skip(1)));
    let usage =
        usage(machine, hops.map(|(&from, &to)| (gpus[from], gpus[to])), rings.bandwidth / rings.lanes.len() as f64);
    (rings.lanes.len(), rings.bandwidth as u32, usage)
}

#[test]
fn rings_fill_the_links_between_gpus() {
    for (machine, expected) in [
        (Some(typical("H100")), (1, 370, [16; 3])),
        (Some(typical("MI300X")), (7, 336, [56; 3])),
        (Some(typical("V100")), (6, 120, [32; 3])),
        (sample("azure-ndv4", "A100"), (1, 240, [16; 3])),
        (sample("rccl-8p-gfx942", ""), (7, 336, [56; 3])),
        // All 40 links between packages are full. Those inside one have room to spare.
        (sample("rccl-16p1h", ""), (6, 216, [56, 40, 56])),
    ] {
        let Some(machine) = machine else { continue };
        let (lanes, bandwidth, usage) = rings(&machine, &machine.gpus());
        let mut fast = count(&machine, &usage, &[LinkKind::NvLink, LinkKind::Xgmi]);
        fast[1] = fast[1].min(expected.2[1]);
        assert_eq!((lanes, bandwidth, fast), expected);
        assert_eq!(count(&machine, &usage, &[LinkKind::Pci])[0], 0);
    }
}

#[test]
fn any_part_of_a_full_mesh_is_filled() {
    let machine = typical("MI300X");
    for gpus in 2..=8 {
        assert_eq!(rings(&machine, &machine.gpus()[..gpus]).1, 48 * (gpus as u32 - 1), "{gpus} GPUs");
    }
}

#[test]
fn a_ring_over_pci_crosses_each_link_once() {
    for machine in [Some(typical("T4")), sample("rccl-8p-pcie", ""), sample("aws-g5-48xl", "A10G")].iter().flatten() {
        // Neighbours by number are far apart.
        let gpus = [0, 4, 1, 5, 2, 6, 3, 7].map(|number| machine.gpus()[number]);
        let (lanes, bandwidth, _) = rings(machine, &gpus);
        let narrowest = gpus.iter().map(|&gpu| machine.bandwidth(&machine.route(gpus[0], gpu)) as u32).min();
        assert_eq!((lanes, Some(bandwidth)), (1, narrowest));
    }
}

#[test]
fn chains_fill_every_network_card() {
    for (machine, cards, gigabytes) in [
        (Some(typical("H100")), 8, 384),
        (Some(typical("MI300X")), 8, 384),
        (Some(typical("V100")), 8, 96),
        (sample("aws-p4d", "A100"), 4, 48),
        (sample("rccl-8p-gfx942", ""), 8, 384),
    ] {
        let Some(machine) = machine else { continue };
        let gpus = machine.gpus();
        let (chains, ports) = (machine.chains(&gpus, MOST_CHAINS), machine.nearest_ports(&gpus));
        let hops = chains.lanes.iter().flat_map(|chain| {
            assert_visits_all(chain, gpus.len());
            let [entry, exit] = [chain[0], chain[gpus.len() - 1]].map(|gpu| ports[gpu].unwrap());
            let stops = Vec::from_iter([entry].into_iter().chain(chain.iter().map(|&gpu| gpus[gpu])).chain([exit]));
            (1..stops.len()).map(move |next| (stops[next - 1], stops[next]))
        });
        let usage = usage(&machine, hops, chains.bandwidth / chains.lanes.len() as f64);
        assert_eq!(count(&machine, &usage, &[LinkKind::Network]), [2 * cards; 3]);
        assert_eq!(chains.bandwidth as u32, gigabytes);
    }
}

#[test]
fn trees_are_shallow_and_keep_to_real_links() {
    assert_eq!(typical("H100").trees(&typical("H100").gpus(), MOST_LANES), None);
    for (machine, least_gigabytes) in [
        (Some(typical("MI300X")), 192.0),
        (Some(typical("V100")), 60.0),
        (Some(typical("MI250X")), 108.0),
        (sample("rccl-16p1h", ""), 100.0),
    ] {
        let Some(machine) = machine else { continue };
        let gpus = machine.gpus();
        let (trees, mut hops) = (machine.trees(&gpus, MOST_LANES).unwrap(), Vec::new());
        for (tree, gpu) in trees.lanes.iter().flat_map(|tree| (0..gpus.len()).map(move |gpu| (tree, gpu))) {
            assert_eq!(tree.iter().filter(|parent| parent.is_none()).count(), 1);
            assert!(tree.iter().filter(|&&parent| parent == Some(gpu)).count() <= 2);
            assert!(std::iter::successors(tree[gpu], |&above| tree[above]).nth(8).is_none());
            hops.extend(tree[gpu].iter().flat_map(|&parent| [(gpus[gpu], gpus[parent]), (gpus[parent], gpus[gpu])]));
        }
        assert!(hops.iter().all(|&(from, to)| machine.link(from, to).is_some()));
        usage(&machine, hops.into_iter(), trees.bandwidth / trees.lanes.len() as f64);
        assert!(trees.bandwidth >= least_gigabytes, "{}", trees.bandwidth);
    }
}

/// By GPU, the position of its port.
fn cards(machine: &Machine, gpus: &[NodeId]) -> Vec<usize> {
    let position = |port| machine.ports().iter().position(|&other| Some(other) == port).unwrap();
    machine.nearest_ports(gpus).into_iter().map(position).collect()
}

#[test]
fn each_gpu_takes_its_nearest_card_and_spreads_over_those_equally_near() {
    for (machine, expected) in [
        (Some(typical("H100")), [0, 1, 2, 3, 4, 5, 6, 7]),
        (sample("aws-p4d", "A100"), [0, 0, 1, 1, 2, 2, 3, 3]),
        (sample("azure-ndv4", "A100"), [2, 3, 0, 1, 6, 7, 4, 5]),
    ] {
        let Some(machine) = machine else { continue };
        assert_eq!(cards(&machine, &machine.gpus()), expected);
        assert_eq!(cards(&machine, &machine.gpus()[1..2]), expected[1..2]);
    }
}

#[test]
fn a_near_card_for_management_loses_to_a_fast_one() {
    let machine = parsed(
        r#"<system><cpu numaid="0">
             <pci busid="0:1:0.0"><gpu/></pci>
             <nic><net name="eth0" speed="400000"/></nic><nic><net name="slow" speed="25000" port="1"/></nic>
           </cpu><cpu numaid="1"><nic><net name="fast" speed="400000" port="1"/></nic></cpu></system>"#,
    );
    assert_eq!(cards(&machine, &machine.gpus()), [2]);
}

#[test]
fn the_first_rails_are_on_different_cards() {
    let machine = typical("A100").with_ports(|port| port.name.ends_with(['0', '4']).then(|| port.clone()));
    assert_eq!(machine.rail_order(&machine.gpus()), [0, 4, 1, 5, 2, 6, 3, 7]);
}

#[test]
fn the_searches_end_on_the_largest_mesh() {
    let cables =
        |own| (0..64).filter(move |&it| it != own).map(|it| format!("<xgmi target='0:{it:x}:0.0' count='1'/>"));
    let gpu =
        |own| format!("<pci busid='0:{own:x}:0.0'><gpu gcn='gfx942'>{}</gpu></pci>", String::from_iter(cables(own)));
    let machine = parsed(&format!("<system><cpu>{}</cpu></system>", String::from_iter((0..64).map(gpu))));
    assert_eq!(rings(&machine, &machine.gpus()).1, 48 * MOST_LANES as u32);
    assert!(machine.trees(&machine.gpus(), MOST_LANES).unwrap().bandwidth >= 96.0);
}
