//! The ranks that are priced, real or imagined, and what lies between them.

use anyccl_topology::{LinkKind, Machine, NodeId};
use smallvec::{SmallVec, smallvec};

use super::{Carriage, Engine, Figures, Pipe, Pipes, Tuning};
use crate::{Islands, Protocol};

/// A hop over PCIe takes this much longer than one over a link between GPUs, as in NCCL's model.
const PCIE_STRETCH: f64 = 5.0 / 3.0;

/// All that prices depend on. It is the same on all ranks of a communicator.
#[derive(Clone)]
pub struct System {
    /// With the ranks' places in their machines, where those are known.
    pub islands: Islands,
    /// By rank.
    pub places: Vec<Place>,
    pub kinds: Vec<Figures>,
    pub pipes: Pipes,
    /// What all ranks can do.
    pub tuning: Tuning,
    /// Whether every buffer is within reach, registered or not.
    pub is_one_process: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// Equal for the ranks of one machine.
    pub machine: usize,
    /// In [`System::kinds`].
    pub kind: usize,
    /// Equal for the ranks of a machine that share a GPU, or its CPUs.
    pub device: usize,
    /// How many ranks that device has, and how many of them it runs at once.
    pub sharers: usize,
    pub cores: usize,
    /// Whether the rank's FIFOs are in host memory although it is on a GPU.
    pub is_through_host: bool,
    /// To the other islands of its machine, and to other machines.
    pub pipes: [Pipe; 2],
}

/// Something of a machine's that the lanes of a call share. The numbers are of ranks, links and devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Resource {
    Thread(usize),
    Cores,
    Memory(usize),
    Link(usize),
    Port { device: usize, is_inbound: bool },
    HostPort { device: usize, is_inbound: bool },
    Card { is_inbound: bool },
}

/// Resources with their rates.
pub(super) type Links = SmallVec<[(Resource, f64); 6]>;

/// Between two nodes of a machine.
struct Route<'a>(&'a Machine, NodeId, NodeId);

impl Route<'_> {
    fn links(&self) -> Links {
        let Self(machine, from, to) = *self;
        machine.route(from, to).into_iter().map(|id| (Resource::Link(id), machine.links()[id].bandwidth)).collect()
    }

    fn kinds(&self) -> impl Iterator<Item = LinkKind> {
        let Self(machine, from, to) = *self;
        machine.route(from, to).into_iter().map(|id| machine.links()[id].kind)
    }
}

impl System {
    pub fn ranks(&self) -> usize {
        self.places.len()
    }

    /// With the ranks of so many islands alone.
    pub(super) fn first_islands(&self, count: usize) -> Self {
        let places = (0..self.ranks()).filter(|&rank| self.islands.of(rank) < count).map(|rank| self.places[rank]);
        Self { islands: self.islands.first(count), places: places.collect(), kinds: self.kinds.clone(), ..*self }
    }

    /// What a connection to another island holds for messages of this size, at the end that holds most.
    pub fn bytes_per_pipe(&self, message_bytes: usize) -> usize {
        let held = |kind: &Figures| match kind.engine {
            Engine::Thread { .. } => kind.pipe_messages * message_bytes.next_multiple_of(4096),
            // Pinned memory is there whether it is used or not.
            Engine::Blocks { .. } => kind.pipe_messages * self.tuning.message_bytes,
        };
        self.kinds.iter().map(held).max().unwrap_or(0)
    }

    pub(super) fn figures(&self, rank: usize) -> &Figures {
        &self.kinds[self.places[rank].kind]
    }

    pub(super) fn is_near(&self, rank: usize, peer: usize) -> bool {
        self.islands.of(rank) == self.islands.of(peer)
    }

    pub(super) fn is_remote(&self, rank: usize, peer: usize) -> bool {
        self.places[rank].machine != self.places[peer].machine
    }

    /// How many ranks take turns on each core.
    pub(super) fn crowding(&self, rank: usize) -> f64 {
        let Place { sharers, cores, .. } = self.places[rank];
        (sharers as f64 / cores.max(1) as f64).max(1.0)
    }

    /// From one rank's GPU to that of another of its island.
    fn route(&self, from: usize, to: usize) -> Option<Route<'_>> {
        let (ours, theirs) = (self.islands.place(from)?, self.islands.place(to)?);
        Some(Route(ours.machine, ours.gpu, theirs.gpu))
    }

    /// Between a rank's GPU and the memory nearest to it.
    fn host_links(&self, rank: usize, is_inbound: bool) -> Links {
        let Engine::Blocks { host_rate, .. } = self.figures(rank).engine else { return Links::new() };
        let known = self.islands.place(rank).map(|place| {
            let (gpu, numa) = (place.gpu, place.machine.numa_of(place.gpu));
            if is_inbound { Route(place.machine, numa, gpu) } else { Route(place.machine, gpu, numa) }.links()
        });
        known.unwrap_or_else(|| {
            smallvec![(Resource::HostPort { device: self.places[rank].device, is_inbound }, host_rate)]
        })
    }

    pub(super) fn knows_links(&self) -> bool {
        self.route(0, self.ranks() - 1).is_some()
    }

    /// What bytes cross between two ranks of an island.
    pub(super) fn near_links(&self, from: usize, to: usize) -> Links {
        let Engine::Blocks { port_rate, .. } = self.figures(from).engine else { return Links::new() };
        let [ours, theirs] = [from, to].map(|rank| self.places[rank].device);
        let route = self.route(from, to);
        if self.places[from].is_through_host {
            let across =
                route.map(|Route(machine, from, to)| Route(machine, machine.numa_of(from), machine.numa_of(to)));
            let ends = self.host_links(from, false).into_iter().chain(self.host_links(to, true));
            return ends.chain(across.iter().flat_map(Route::links)).collect();
        }
        if ours == theirs {
            return Links::new();
        }
        let port = |device, is_inbound| (Resource::Port { device, is_inbound }, port_rate);
        route.map_or_else(|| smallvec![port(ours, false), port(theirs, true)], |route| route.links())
    }

    /// What they cross at this rank's end of a pipe. The network between the machines' cards is never the limit.
    pub(super) fn far_links(&self, rank: usize, is_remote: bool, is_inbound: bool) -> Links {
        let known = self.islands.place(rank).filter(|_| is_remote).and_then(|place| {
            let (machine, node, port) = (place.machine, place.gpu, place.port?);
            Some(if is_inbound { Route(machine, port, node) } else { Route(machine, node, port) }.links())
        });
        let card = is_remote.then(|| (Resource::Card { is_inbound }, self.places[rank].pipes[1].card_rate()));
        known.unwrap_or_else(|| self.host_links(rank, is_inbound).into_iter().chain(card).collect())
    }

    pub(super) fn pipe(&self, rank: usize, peer: usize) -> &Carriage {
        let is_remote = self.is_remote(rank, peer);
        let [ours, theirs] = [rank, peer].map(|rank| self.places[rank].pipes[usize::from(is_remote)]);
        match ours.max(theirs) {
            Pipe::SharedMemory => &self.pipes.shared_memory,
            Pipe::Fabric => &self.pipes.fabric,
            Pipe::Tcp if is_remote => &self.pipes.tcp,
            Pipe::Tcp => &self.pipes.loopback,
        }
    }

    /// For how long a message is under way.
    pub(super) fn latency(&self, from: usize, to: usize, protocol: Protocol) -> f64 {
        let proxy = |rank| if let Engine::Blocks { proxy, .. } = self.figures(rank).engine { proxy } else { 0.0 };
        if !self.is_near(from, to) {
            return proxy(from) + self.pipe(from, to).latency + proxy(to);
        }
        let crosses_pcie = |route: Route<'_>| route.kinds().any(|kind| kind == LinkKind::Pci);
        let is_slow = self.places[from].is_through_host || self.route(from, to).is_some_and(crosses_pcie);
        self.figures(from).carriage(protocol).latency * if is_slow { PCIE_STRETCH } else { 1.0 }
    }
}

/// Whether LL128 is known to be safe: all ranks have GPUs of their own on one machine, whose links split no line.
pub fn keeps_lines_whole(islands: &Islands) -> bool {
    let (ranks, place) = (islands.ranks(), |rank| islands.place(rank));
    let is_whole = |(from, to)| {
        place(from).zip(place(to)).is_some_and(|(from, to)| from.machine.keeps_lines_whole(from.gpu, to.gpu))
    };
    islands.is_one() && ranks > 1 && (0..ranks).flat_map(|from| (0..from).map(move |to| (from, to))).all(is_whole)
}
