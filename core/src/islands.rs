use std::collections::HashMap;
use std::sync::Arc;

use anyccl_topology::{Machine, NodeId};

use crate::site::{Place, Site};

/// Which ranks reach each other's inboxes. An island has one backend and is on one machine. Between islands, messages
/// go through pipes, which are far slower.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Islands {
    /// By rank: its island, and its position there.
    places: Vec<(usize, usize)>,
    /// Each in rank order, and ordered by their first ranks.
    members: Vec<Vec<usize>>,
    /// By island, if its ranks are GPUs whose places are known.
    berths: Vec<Option<Berth>>,
}

/// An island's ranks in their machine.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Berth {
    site: Arc<Site>,
    /// By position in the island, the position of the rank's GPU in the site.
    gpus: Vec<usize>,
    /// The ranks in the order of their rails.
    by_rail: Vec<usize>,
}

impl Islands {
    pub const MOST_RANKS: usize = 64;

    /// Ranks with equal keys share an island, as far as it has room.
    pub fn new<K: Eq + std::hash::Hash>(keys: impl IntoIterator<Item = K>) -> Self {
        let (mut places, mut members, mut open) = (Vec::new(), Vec::<Vec<usize>>::new(), HashMap::new());
        for (rank, key) in keys.into_iter().enumerate() {
            let island = open.entry(key).or_insert(members.len());
            if members.get(*island).is_none_or(|island| island.len() == Self::MOST_RANKS) {
                *island = members.len();
                members.push(Vec::new());
            }
            places.push((*island, members[*island].len()));
            members[*island].push(rank);
        }
        Self { places, berths: vec![None; members.len()], members }
    }

    /// With each GPU rank's machine and its node there. Islands that have the same GPUs of the same `Arc` share their
    /// searches for channels.
    pub fn placed(mut self, place: impl Fn(usize) -> Option<(Arc<Machine>, NodeId)>) -> Self {
        let mut sites = HashMap::new();
        let berth = |ranks: &Vec<usize>| {
            let (machine, _) = place(ranks[0])?;
            let nodes: Vec<_> = ranks.iter().map(|&rank| Some(place(rank)?.1)).collect::<Option<_>>()?;
            let mut distinct = nodes.clone();
            distinct.sort_by_key(|&node| (machine.bus(node), node));
            distinct.dedup();
            let gpus = Vec::from_iter(nodes.iter().map(|node| position_in(&distinct, node)));
            let site = sites.entry((Arc::as_ptr(&machine), distinct));
            let site = site.or_insert_with_key(|(_, gpus)| Arc::new(Site::new(machine, gpus.clone()))).clone();
            // Ranks that share a GPU share its card too, so each GPU has a rank before any has two.
            let turn = |position: usize| gpus[..position].iter().filter(|&&gpu| gpu == gpus[position]).count();
            let mut by_rail = Vec::from_iter(0..ranks.len());
            by_rail.sort_by_cached_key(|&position| (turn(position), position_in(&site.rail_order, &gpus[position])));
            by_rail.iter_mut().for_each(|position| *position = ranks[*position]);
            Some(Berth { site, gpus, by_rail })
        };
        self.berths = self.members.iter().map(berth).collect();
        self
    }

    /// So many islands alone. Their ranks keep their order and their sites.
    pub(crate) fn first(&self, count: usize) -> Self {
        let mut first = Self::new(self.places.iter().map(|&(island, _)| island).filter(|&island| island < count));
        for ((berth, old), members) in first.berths.iter_mut().zip(&self.berths).zip(&first.members) {
            let renumbered = |old: &Berth| old.by_rail.iter().map(|&rank| members[self.position(rank)]).collect();
            *berth = old.as_ref().map(|old| Berth { by_rail: renumbered(old), ..old.clone() });
        }
        first
    }

    /// `None` for a CPU rank.
    pub fn place(&self, rank: usize) -> Option<Place<'_>> {
        let berth = self.berths[self.of(rank)].as_ref()?;
        Some(berth.site.place(berth.gpus[self.position(rank)]))
    }

    pub(crate) fn site(&self, island: usize) -> Option<&Site> {
        Some(&self.berths[island].as_ref()?.site)
    }

    /// The island's ranks on one of its site's GPUs.
    pub(crate) fn ranks_on(&self, island: usize, gpu: usize) -> impl Iterator<Item = usize> {
        let gpus = self.berths[island].iter().flat_map(|berth| &berth.gpus);
        self.members[island].iter().zip(gpus).filter(move |(_, own)| **own == gpu).map(|(&rank, _)| rank)
    }

    /// An island's ranks, in an order in which those at one position in all islands have their network cards on one
    /// rail, and the first few are spread over the cards.
    pub fn by_rail(&self, island: usize) -> &[usize] {
        self.berths[island].as_ref().map_or(&self.members[island], |berth| &berth.by_rail)
    }

    /// A rank's position in that order.
    pub fn rail_position(&self, rank: usize) -> usize {
        self.berths[self.of(rank)].as_ref().map_or(self.position(rank), |berth| position_in(&berth.by_rail, &rank))
    }

    pub fn ranks(&self) -> usize {
        self.places.len()
    }

    pub fn all(&self) -> &[Vec<usize>] {
        &self.members
    }

    pub fn is_one(&self) -> bool {
        self.members.len() == 1
    }

    /// The number of a rank's island.
    pub fn of(&self, rank: usize) -> usize {
        self.places[rank].0
    }

    /// A rank's position in its island.
    pub fn position(&self, rank: usize) -> usize {
        self.places[rank].1
    }

    /// The ranks of a rank's island, itself included.
    pub fn around(&self, rank: usize) -> &[usize] {
        &self.members[self.of(rank)]
    }
}

pub(crate) fn position_in(all: &[usize], one: &usize) -> usize {
    all.iter().position(|it| it == one).expect("it is one of them")
}
