//! Which links a transfer crosses.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use crate::{LinkId, LinkKind, Machine, NodeId};

impl Machine {
    /// The links that a transfer crosses, in order. It is empty from a node to itself.
    ///
    /// GPUs use a link between them, or else the NVSwitch, or else the fewest xGMI hops, which the hardware forwards.
    /// All else goes through the PCI tree. A transfer between machines takes the route to a port on one, and that from
    /// a port on the other.
    pub fn route(&self, from: NodeId, to: NodeId) -> Vec<LinkId> {
        self.routes_from(from)(to)
    }

    /// The [`route`](Self::route) to each node that it is given. It is quicker for many.
    pub fn routes_from(&self, from: NodeId) -> impl Fn(NodeId) -> Vec<LinkId> {
        let hive = OnceCell::new();
        move |to| self.route_or(from, to, || hive.get_or_init(|| self.through_hive(from)).get(&to).cloned())
    }

    fn route_or(&self, from: NodeId, to: NodeId, through_hive: impl Fn() -> Option<Vec<LinkId>>) -> Vec<LinkId> {
        let links_along =
            |path: &[NodeId]| -> Option<Vec<_>> { path.windows(2).map(|hop| self.link(hop[0], hop[1])).collect() };
        let between_gpus = || {
            self.gpu(from).and(self.gpu(to))?;
            links_along(&[from, self.switch()?, to])
        };
        if from == to {
            return Vec::new();
        }
        (links_along(&[from, to]).or_else(between_gpus).or_else(|| self.gpu(to).and_then(|_| through_hive())))
            .or_else(|| links_along(&self.through_tree(from, to)))
            .unwrap_or_default()
    }

    /// Whether a store of 128 bytes from one GPU is known to reach another in one piece, as it is over NVLink alone.
    pub fn keeps_lines_whole(&self, from: NodeId, to: NodeId) -> bool {
        from != to && self.route(from, to).into_iter().all(|link| self.links()[link].kind == LinkKind::NvLink)
    }

    /// The bandwidth of a route's narrowest link.
    pub fn bandwidth(&self, route: &[LinkId]) -> f64 {
        route.iter().map(|&link| self.links()[link].bandwidth).fold(f64::INFINITY, f64::min)
    }

    /// To each GPU that xGMI leads to, the widest of the shortest paths.
    fn through_hive(&self, from: NodeId) -> BTreeMap<NodeId, Vec<LinkId>> {
        let mut routes = BTreeMap::from([(from, Vec::new())]);
        let mut front = vec![from];
        while !front.is_empty() {
            let mut further = BTreeMap::<NodeId, Vec<LinkId>>::new();
            for id in front.iter().flat_map(|&node| self.links_from(node)) {
                let link = self.links()[id];
                if link.kind == LinkKind::Xgmi && self.gpu(link.to).is_some() && !routes.contains_key(&link.to) {
                    let route = [&routes[&link.from][..], &[id]].concat();
                    if further.get(&link.to).is_none_or(|known| self.bandwidth(known) < self.bandwidth(&route)) {
                        further.insert(link.to, route);
                    }
                }
            }
            front = further.keys().copied().collect();
            routes.append(&mut further);
        }
        routes
    }

    fn through_tree(&self, from: NodeId, to: NodeId) -> Vec<NodeId> {
        let (mut up, mut down): (Vec<_>, Vec<_>) = (self.ancestry(from).collect(), self.ancestry(to).collect());
        let shared = up.iter().rev().zip(down.iter().rev()).take_while(|(one, other)| one == other).count();
        up.truncate(up.len() - shared.saturating_sub(1));
        down.truncate(down.len() - shared);
        // On the way through a CPU, a GPU takes its own link to it if it has one.
        for (side, end) in [(&mut up, from), (&mut down, to)] {
            let numa = self.numa_of(end);
            if shared <= 1 && side.len() > 1 && self.gpu(end).is_some() && self.link(end, numa).is_some() {
                side.retain(|&node| node == end || node == numa);
            }
        }
        up.extend(down.iter().rev());
        up
    }
}
