//! The routes between all stops of a search. The stops are some GPUs and, if it is wanted, the network as the last.

use crate::{LinkId, LinkKind, Machine, NodeId};

pub struct Hop {
    pub links: Vec<LinkId>,
    /// It has an NVLink or xGMI link of its own, or goes through the NVSwitch or to the network.
    pub is_direct: bool,
}

pub struct Hops {
    pub stops: usize,
    /// By link.
    pub bandwidths: Vec<f64>,
    /// The stops in the order of the PCI tree. The network is first.
    pub tree_order: Vec<usize>,
    hops: Vec<Hop>,
}

impl Hops {
    pub fn new(machine: &Machine, gpus: &[NodeId], has_network: bool) -> Self {
        let ports = if has_network { machine.nearest_ports(gpus) } else { Vec::new() };
        // A machine whose cards are not known has one, which is reached through host memory.
        let outside = |position: usize| ports[position].unwrap_or(machine.numa_of(gpus[0]));
        let routes = Vec::from_iter(gpus.iter().map(|&gpu| machine.routes_from(gpu)));
        let hop = |from: usize, to: usize| match (gpus.get(from), gpus.get(to)) {
            (Some(_), Some(&to)) => {
                let links = routes[from](to);
                let is_direct = match links[..] {
                    [only] => machine.links()[only].kind != LinkKind::Pci,
                    [first, _] => Some(machine.links()[first].to) == machine.switch(),
                    _ => false,
                };
                Hop { links, is_direct }
            }
            (Some(&gpu), None) => Hop { links: machine.route(gpu, outside(from)), is_direct: true },
            (None, Some(&gpu)) => Hop { links: machine.route(outside(to), gpu), is_direct: true },
            (None, None) => Hop { links: Vec::new(), is_direct: false },
        };
        let stops = gpus.len() + usize::from(has_network);
        let mut tree_order: Vec<_> = (0..stops).collect();
        tree_order.sort_by_key(|&stop| gpus.get(stop));
        let hops = (0..stops * stops).map(|pair| hop(pair / stops, pair % stops)).collect();
        Self { stops, bandwidths: machine.links().iter().map(|link| link.bandwidth).collect(), tree_order, hops }
    }

    pub fn between(&self, from: usize, to: usize) -> &Hop {
        &self.hops[from * self.stops + to]
    }

    /// From a stop to each other, with that other.
    pub fn leaving(&self, from: usize) -> impl Iterator<Item = (usize, &Hop)> {
        (0..self.stops).filter(move |&to| to != from).map(move |to| (to, self.between(from, to)))
    }

    /// Whether each stop has one link to a hub, and no other way to any stop.
    pub fn is_star(&self) -> bool {
        let has_one_way = |from| {
            let first = self.between(from, (from + 1) % self.stops).links.first();
            self.leaving(from).all(|(_, hop)| hop.links.len() == 2 && hop.links.first() == first)
        };
        self.stops <= 2 || (0..self.stops).all(has_one_way)
    }

    /// The GB/s of each of some lanes, of which so many cross each link.
    pub fn rate(&self, loads: &[u32]) -> f64 {
        let shares = self.bandwidths.iter().zip(loads).map(|(bandwidth, &load)| bandwidth / f64::from(load));
        shares.fold(f64::INFINITY, f64::min)
    }
}
