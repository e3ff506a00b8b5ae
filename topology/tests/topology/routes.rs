use anyccl_topology::LinkKind::{self, *};
use anyccl_topology::{GPU_MODELS, Machine, NodeId};

use crate::support::{parsed, typical};

fn crossed(machine: &Machine, from: NodeId, to: NodeId) -> (Vec<LinkKind>, f64) {
    let route = machine.route(from, to);
    (route.iter().map(|&link| machine.links()[link].kind).collect(), machine.bandwidth(&route))
}

#[test]
fn gpus_take_the_best_way_that_the_hardware_has() {
    let between = |model, from: usize, to: usize| {
        let machine = typical(model);
        crossed(&machine, machine.gpus()[from], machine.gpus()[to])
    };
    assert_eq!(between("A100", 0, 7), (vec![NvLink; 2], 240.0));
    assert_eq!(between("MI300X", 0, 7), (vec![Xgmi], 48.0));
    assert_eq!(between("MI250X", 0, 7), (vec![Xgmi; 2], 72.0));
    assert_eq!(between("V100", 0, 3), (vec![NvLink], 40.0));
    assert_eq!(between("V100", 0, 7), (vec![Pci, Pci, Cpu, Pci, Pci], 12.0));
    assert_eq!(between("L40S", 0, 1), (vec![Pci; 4], 24.0));
}

#[test]
fn a_gpu_reaches_the_network_through_its_switch() {
    let machine = typical("H100");
    assert_eq!(crossed(&machine, machine.gpus()[2], machine.ports()[2]), (vec![Pci, Pci, Network], 48.0));
}

#[test]
fn a_gpu_takes_its_own_link_to_the_cpu() {
    let machine = parsed(
        r#"<system><cpu numaid="0">
             <pci busid="0:1:0.0"><pci busid="0:2:0.0"><gpu sm="90"><c2c bw="40000" count="10"/></gpu></pci></pci>
             <pci busid="0:3:0.0"><nic><net name="a" speed="400000" port="1"/></nic></pci>
           </cpu></system>"#,
    );
    let (gpu, port) = (machine.gpus()[0], machine.ports()[0]);
    assert_eq!(crossed(&machine, gpu, 0), (vec![C2c], 400.0));
    assert_eq!(crossed(&machine, port, gpu).0, [Network, Pci, C2c]);
}

#[test]
fn every_route_leads_from_its_start_to_its_end() {
    for machine in GPU_MODELS.iter().map(Machine::typical) {
        let ends = [machine.gpus(), machine.ports(), machine.numa_nodes()].concat();
        for (from, to) in ends.iter().flat_map(|&from| ends.iter().map(move |&to| (from, to))) {
            let mut links = machine.route(from, to).into_iter().map(|link| machine.links()[link]);
            assert_eq!(links.try_fold(from, |at, link| (link.from == at).then_some(link.to)), Some(to));
        }
    }
}

#[test]
fn the_link_between_sockets_follows_their_generation() {
    for (vendor, family, model, expected) in [
        ("GenuineIntel", 6, 85, 10.0),
        ("GenuineIntel", 6, 143, 22.0),
        ("AuthenticAMD", 23, 49, 16.0),
        ("AuthenticAMD", 143, 49, 16.0),
        ("AuthenticAMD", 25, 17, 24.0),
        ("AuthenticAMD", 175, 1, 24.0),
        ("AuthenticAMD", 191, 2, 32.0),
    ] {
        let cpu = |id| format!("<cpu numaid='{id}' vendor='{vendor}' familyid='{family}' modelid='{model}'/>");
        let machine = parsed(&format!("<system>{}{}</system>", cpu(0), cpu(1)));
        assert_eq!(crossed(&machine, 0, 1), (vec![Cpu], expected), "{vendor} {family} {model}");
    }
}
