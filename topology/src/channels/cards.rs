//! Which network card each GPU uses.

use crate::{Machine, NodeId, figures};

impl Machine {
    /// For each of some GPUs, its nearest port. GPUs with a choice are spread over it. All of the machine's GPUs count
    /// in that, so that communicators with one GPU each do not all take the first.
    pub fn nearest_ports(&self, gpus: &[NodeId]) -> Vec<Option<NodeId>> {
        let ports = self.best_ports();
        let choice = |gpu| {
            let below = |above| Vec::from_iter(ports.iter().copied().filter(|&port| self.is_below(port, above)));
            (gpu, self.ancestry(gpu).map(below).find(|near| !near.is_empty()).unwrap_or_else(|| ports.clone()))
        };
        let mut choices: Vec<_> = self.gpus().into_iter().map(choice).collect();
        choices.sort_by_key(|(_, ports)| ports.len());
        let (mut users, mut taken) = (vec![0; self.nodes().len()], vec![None; self.nodes().len()]);
        for (gpu, ports) in choices {
            taken[gpu] = ports.into_iter().min_by_key(|&port| users[port]);
            taken[gpu].inspect(|&port| users[port] += 1);
        }
        gpus.iter().map(|&gpu| taken[gpu]).collect()
    }

    /// The positions of some GPUs in the order of their rails: one GPU for each card, then a second for each, and so
    /// on. Where machines are alike, the GPUs at one place in it have cards on the same switch of the network.
    pub fn rail_order(&self, gpus: &[NodeId]) -> Vec<usize> {
        let ports = self.nearest_ports(gpus);
        let turn = |own: usize| {
            let is_earlier = |&other: &usize| (self.bus(gpus[other]), other) < (self.bus(gpus[own]), own);
            (0..gpus.len()).filter(|&other| ports[other] == ports[own]).filter(is_earlier).count()
        };
        let mut order: Vec<_> = (0..gpus.len()).collect();
        order.sort_by_cached_key(|&position| (turn(position), ports[position]));
        order
    }

    /// Those with RDMA if there are any, and not those for management, which have half the speed or less.
    fn best_ports(&self) -> Vec<NodeId> {
        let mut ports = self.ports();
        let has_rdma = |&node: &NodeId| self.port(node).is_some_and(|port| port.number > 0);
        if ports.iter().any(has_rdma) {
            ports.retain(has_rdma);
        }
        let speed = |&node: &NodeId| self.port(node).map_or(0.0, figures::port);
        let fastest = ports.iter().map(speed).fold(0.0, f64::max);
        ports.retain(|port| 2.0 * speed(port) > fastest);
        ports
    }

    fn is_below(&self, node: NodeId, above: NodeId) -> bool {
        // A node comes after all that are above it.
        self.ancestry(node).find(|&node| node <= above) == Some(above)
    }
}
