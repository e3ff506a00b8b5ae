//! How ranks come to one view of the machines that their GPUs are in.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyccl_net::Mesh;
use anyccl_topology::{Machine, Port};

use crate::device::Card;
use crate::network::{Network, Transport};
use crate::{Error, Islands, Member, Result, Team};

impl Network {
    /// This machine as ranks see it: what is detected, overlaid by the topology file, with the ports that may be used.
    pub fn machine(&self) -> Result<Machine> {
        let detected = Machine::detected();
        let machine = self.read_topology_file()?.map(|file| file.completed_by(detected));
        Ok(machine.as_ref().unwrap_or(detected).with_ports(|port| self.usable(port)))
    }

    fn read_topology_file(&self) -> Result<Option<Machine>> {
        let path = self.topology_file.as_deref().unwrap_or(Path::new(Machine::USUAL_FILE));
        if path.try_exists().is_ok_and(|exists| !exists) {
            // Cloud images name one for every job, and a container may well lack it.
            if self.topology_file.is_some() {
                log::warn!("NCCL_TOPO_FILE is {}, which does not exist; the machine is detected", path.display());
            }
            return Ok(None);
        }
        Machine::read(path).map(Some).map_err(|error| Error::InvalidArgument(format!("topology file {error}")))
    }

    /// A port whose RDMA is ruled out may still serve TCP.
    fn usable(&self, port: &Port) -> Option<Port> {
        let is_allowed = |name: &String| self.interfaces.as_ref().is_none_or(|it| it.admits(name, None));
        let interface = port.interface.clone().filter(is_allowed);
        let has_rdma = port.number > 0
            && !self.ib_disabled
            && self.transport != Some(Transport::Socket)
            && self.ib_adapters.as_ref().is_none_or(|it| it.admits(&port.name, Some(port.number.into())));
        match has_rdma {
            true => Some(Port { interface, ..port.clone() }),
            false => Some(Port { name: interface.clone()?, number: 0, interface, speed: port.speed }),
        }
    }
}

/// A CPU rank has no use for its machine, and starts sooner without. It still refuses a bad file.
pub fn describe(card: &Card, network: &Network) -> Result<Option<Machine>> {
    match (card.bus, &network.topology_file) {
        (Some(_), _) => network.machine().map(Some),
        (None, Some(_)) => network.read_topology_file().map(|_| None),
        (None, None) => Ok(None),
    }
}

/// Puts each rank's GPU into its machine, which is as the first GPU rank on it has described it.
pub fn place(team: &Team, own: Option<Machine>, mesh: &Mesh, give_up: &dyn Fn() -> bool) -> Result<Islands> {
    let (Team { members, hosts, .. }, rank, islands) = (team, team.rank, team.islands.clone());
    if members.iter().all(|member| member.machine.is_none()) {
        return Ok(islands);
    }
    let own_digest = members[rank].machine;
    // Each distinct machine is sent once, and none at all if every rank has the same.
    let described: HashMap<_, _> = if members.iter().all(|member| member.machine == own_digest) {
        own_digest.into_iter().zip(own).collect()
    } else {
        let is_first = members[..rank].iter().all(|member| member.machine != own_digest);
        let machines: Vec<Option<Machine>> = mesh.exchange_unless(&own.filter(|_| is_first), give_up)?;
        members.iter().zip(machines).filter_map(|(member, machine)| member.machine.zip(machine)).collect()
    };

    let mut by_host = HashMap::new();
    for (Member { card, machine, .. }, host) in members.iter().zip(hosts) {
        if let Some((digest, bus)) = machine.zip(card.bus) {
            let (_, gpus) = by_host.entry(host).or_insert((digest, Vec::new()));
            gpus.push((bus, card.architecture.as_deref().unwrap_or_default()));
        }
    }
    let mut distinct = HashMap::new();
    let machines = HashMap::<_, _>::from_iter(by_host.into_iter().filter_map(|(host, (digest, mut gpus))| {
        gpus.sort_unstable();
        let machine = described.get(&digest)?;
        let with_gpus = || Arc::new(machine.with_gpus(gpus.iter().copied()));
        Some((host, distinct.entry((digest, gpus.clone())).or_insert_with(with_gpus).clone()))
    }));
    Ok(islands.placed(|rank| {
        let machine = machines.get(&hosts[rank])?;
        Some((machine.clone(), machine.find(members[rank].card.bus?)?))
    }))
}

/// A dump is for looking at, so one that fails does not stop the job.
pub fn dump(team: &Team) {
    let network = &team.config().network;
    let Some(path) = network.topology_dump_file.as_ref().filter(|_| team.rank == 0) else { return };
    let write = || {
        let text = match team.islands.place(team.rank) {
            Some(place) => place.machine.to_xml(),
            None => network.machine()?.to_xml(),
        };
        std::fs::write(path, text).map_err(Error::system("write it"))
    };
    write().unwrap_or_else(|error| log::warn!("NCCL_TOPO_DUMP_FILE is {}: {error}", path.display()));
}
