//! The variants of the rings and trees, which follow the links of the ranks' machines. There is one variant unless
//! every rank is a GPU whose place is known.

use super::Seat;
use super::tree::Node;
use crate::Islands;
use crate::site::Site;

/// The most lanes of one kind that an island has.
fn most(islands: &Islands, lanes: impl Fn(&Site) -> usize) -> usize {
    let mut sites = (0..islands.all().len()).map(|island| islands.site(island));
    sites.try_fold(1, |most, site| Some(lanes(site?).max(most))).unwrap_or(1)
}

pub fn ring_variants(islands: &Islands) -> usize {
    most(islands, |site| if islands.is_one() { site.rings() } else { site.chains() }.len())
}

/// A variant has two trees, and all trees are used equally often.
pub fn tree_variants(islands: &Islands) -> usize {
    let trees = if islands.is_one() { own_trees(islands).map_or(1, <[_]>::len) } else { ring_variants(islands) };
    if trees % 2 == 0 { trees / 2 } else { trees }
}

/// An island's ranks in the order of one of its rings, or of its chains if there are several islands.
fn path(islands: &Islands, island: usize, number: usize) -> impl Iterator<Item = usize> {
    let site = islands.site(island);
    let paths = site.map(|site| if islands.is_one() { site.rings() } else { site.chains() });
    let gpus = paths.into_iter().flat_map(move |paths| &paths[number % paths.len()]);
    let unplaced = islands.all()[island].iter().copied().filter(move |_| site.is_none());
    gpus.flat_map(move |&gpu| islands.ranks_on(island, gpu)).chain(unplaced)
}

/// All ranks. Every other island is passed backwards, so the ring enters each machine on the rail by which it has left
/// the one before.
pub fn ring(islands: &Islands, variant: usize) -> Vec<usize> {
    let mut ranks = Vec::with_capacity(islands.ranks());
    for island in 0..islands.all().len() {
        let start = ranks.len();
        ranks.extend(path(islands, island, variant));
        if island % 2 == 1 && islands.site(island).is_some() {
            ranks[start..].reverse();
        }
    }
    ranks
}

/// Those of the only island, if it needs its own and each rank has a GPU to itself.
fn own_trees(islands: &Islands) -> Option<&[anyccl_topology::Tree]> {
    islands.site(0).filter(|site| site.gpus.len() == islands.ranks())?.trees()
}

/// Whether the plain binary trees will not do.
pub fn has_trees(islands: &Islands) -> bool {
    match islands.all().len() {
        1 => own_trees(islands).is_some(),
        count => (0..count).any(|island| islands.site(island).is_some()),
    }
}

/// A rank's place in the first or second tree of a variant. Across machines, only the first ranks of chains talk, and
/// those of one tree are on one rail.
pub fn tree_node(seat: Seat, islands: &Islands, variant: usize, tree: usize) -> Node {
    let number = 2 * variant + tree;
    if let Some(trees) = islands.is_one().then(|| own_trees(islands)).flatten() {
        let mut parents = vec![None; seat.ranks];
        let rank_on = |gpu| islands.ranks_on(0, gpu).next().expect("each GPU of a site has a rank");
        for (gpu, parent) in trees[number % trees.len()].iter().enumerate() {
            parents[rank_on(gpu)] = parent.map(rank_on);
        }
        return Node::among(seat, |rank| parents[rank]);
    }
    let island = Seat { rank: islands.of(seat.rank), ranks: islands.all().len(), root: 0 };
    let first = |island| path(islands, island, number).next().expect("no island is empty");
    Node::in_chains(seat.rank, &Vec::from_iter(path(islands, island.rank, number)), island, tree, first)
}
