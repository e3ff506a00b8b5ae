//! The built-in algorithms. Each builds one rank's part only.

mod binomial;
mod bruck;
mod channels;
mod direct;
mod halving;
mod hierarchy;
pub mod imported;
mod island_order;
mod mesh;
mod ring;
mod scaling;
mod tree;

pub use scaling::Scaling;

use crate::primitives::*;
use crate::schedule::Operand::Local;
use crate::schedule::{Chunk, Lane, Operand, Plan, Schedule, Step};
use crate::{Algorithm, Collective, Islands, Protocol};
use hierarchy::Rails;

/// Everything, besides the rank and the islands, that a plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Choice {
    pub collective: Collective,
    pub root: usize,
    /// One of [`Algorithm::of`] the collective.
    pub staged: Algorithm,
    pub protocol: Protocol,
    /// The ring has a direct form for all-reduce. Any other stands for the collective's one direct schedule.
    pub direct: Option<Algorithm>,
    pub scaling: Scaling,
}

/// The first of the [`variants`].
pub fn plan(choice: Choice, rank: usize, islands: &Islands) -> Plan {
    variant(choice, 0, rank, islands)
}

/// Plans that differ only in the ring or the trees that they follow. Each is complete, and replica `r` runs the one at
/// `r % count`, so that together they use all the links of the ranks' machines.
pub fn variants(choice: Choice, rank: usize, islands: &Islands) -> impl Iterator<Item = Plan> {
    (0..variant_count(choice, islands)).map(move |number| variant(choice, number, rank, islands))
}

pub fn variant_count(choice: Choice, islands: &Islands) -> usize {
    match choice.staged {
        Algorithm::Ring => channels::ring_variants(islands),
        Algorithm::Tree | Algorithm::SplitTree => channels::tree_variants(islands),
        _ => 1,
    }
}

pub fn variant(choice: Choice, number: usize, rank: usize, islands: &Islands) -> Plan {
    let seat = Seat { rank, ranks: islands.ranks(), root: choice.root };
    let staged = staged(choice.collective, choice.staged, number, seat, islands);
    let mut staged = choice.scaling.apply(staged.with(choice.protocol));
    let is_mesh = matches!(choice.staged, Algorithm::OneShot | Algorithm::TwoShot | Algorithm::Pairwise);
    if is_mesh && !choice.collective.is_transfer() {
        staged.far_peers = seat.ranks - island_sizes(islands).0;
    }
    let direct = choice.direct.map(|algorithm| {
        let mut outline = match algorithm {
            Algorithm::Ring => {
                island_order::build(choice.collective, seat, &channels::ring(islands, number), ring::direct_all_reduce)
            }
            _ => direct::outline(choice.collective, seat),
        };
        outline.lanes.resize_with(staged.lanes.len(), Lane::default);
        choice.scaling.apply(outline.with(Protocol::Simple))
    });
    Plan { staged, direct }
}

/// Folds the input into the output, and involves no peer.
pub(crate) fn accumulation() -> Plan {
    let step = fold([Local(output(0)), Local(input(0))], [Local(output(0))]);
    Plan { staged: Outline::tiled(1, vec![step]).with(Protocol::Simple), direct: None }
}

/// The ranks of the smallest island and of the largest.
pub(crate) fn island_sizes(islands: &Islands) -> (usize, usize) {
    islands.all().iter().map(Vec::len).fold((usize::MAX, 0), |(least, most), it| (least.min(it), most.max(it)))
}

fn staged(collective: Collective, algorithm: Algorithm, variant: usize, seat: Seat, islands: &Islands) -> Outline {
    use Algorithm::*;
    // The turns by which a rank sends ahead of what it waits for. A link between islands holds two messages.
    let lead = usize::from(!islands.is_one());
    match algorithm {
        Hierarchical | HierarchicalDoubling | HierarchicalTree if seat.ranks > 1 => {
            hierarchical(collective, algorithm, Rails::new(algorithm, seat.rank, islands), seat.root)
        }
        _ if algorithm.is_reproducible() => flat(collective, algorithm, seat, lead),
        Tree | SplitTree if seat.ranks > 1 && channels::has_trees(islands) => {
            tree::all_reduce(|tree| channels::tree_node(seat, islands, variant, tree), algorithm == SplitTree)
        }
        _ => {
            let order = if algorithm == Ring { channels::ring(islands, variant) } else { islands.all().concat() };
            island_order::build(collective, seat, &order, |seat| flat(collective, algorithm, seat, lead))
        }
    }
}

fn hierarchical(collective: Collective, algorithm: Algorithm, rails: Rails<'_>, root: usize) -> Outline {
    use Collective::*;
    match collective {
        AllReduce if algorithm == Algorithm::Hierarchical => hierarchy::ring::all_reduce(rails),
        AllReduce => hierarchy::doubling::all_reduce(rails),
        ReduceScatter => hierarchy::ring::reduce_scatter(rails),
        AllGather => hierarchy::ring::all_gather(rails),
        Broadcast => hierarchy::rooted::broadcast(rails, algorithm, root),
        Reduce => hierarchy::rooted::reduce(rails, algorithm, root),
        Barrier => hierarchy::doubling::barrier(rails),
        AllToAll | Gather | Scatter | Send | Recv => unreachable!("{collective} has no {algorithm} form"),
    }
}

fn flat(collective: Collective, algorithm: Algorithm, seat: Seat, lead: usize) -> Outline {
    use Algorithm::*;
    use Collective::*;
    let is_alone = seat.ranks == 1 || (collective.is_transfer() && seat.is_root());
    match (collective, algorithm) {
        (Barrier, Bruck) => bruck::barrier(seat),
        (Barrier, _) => Outline::tiled(1, vec![signal(seat.receivers()), wait(seat.senders())]),
        _ if is_alone => Outline::tiled(1, vec![copy(input(0), output(0)).completing()]),
        (Send, _) => Outline::tiled(1, vec![send(input(0), seat.root)]),
        (Recv, _) => Outline::tiled(1, vec![recv(seat.root, output(0))]),
        (Gather, Binomial) => binomial::gather(seat),
        (Gather, _) => mesh::gather(seat),
        (Scatter, Binomial) => binomial::scatter(seat),
        (Scatter, _) => mesh::scatter(seat),

        (AllReduce, TwoShot) => mesh::two_shot_all_reduce(seat, lead),
        (AllReduce, Ring) => ring::all_reduce(seat),
        (AllReduce, Tree | SplitTree) => {
            tree::all_reduce(|tree| tree::Node::in_binary(seat, tree), algorithm == SplitTree)
        }
        (AllReduce, HalvingDoubling) => halving::all_reduce(seat),
        (AllReduce, _) => mesh::one_shot_all_reduce(seat, lead),

        (Broadcast, TwoShot) => mesh::two_shot_broadcast(seat),
        (Broadcast, Ring) => tree::broadcast(tree::Node::in_chain(seat)),
        (Broadcast, Binomial) => tree::broadcast(tree::Node::in_binomial(seat)),
        (Broadcast, _) => tree::broadcast(tree::Node::in_star(seat)),

        (Reduce, TwoShot) => mesh::two_shot_reduce(seat),
        (Reduce, Ring) => tree::reduce(tree::Node::in_chain(seat)),
        (Reduce, Binomial) => tree::reduce(tree::Node::in_binomial(seat)),
        (Reduce, _) => tree::reduce(tree::Node::in_star(seat)),

        (AllGather, Ring) => ring::all_gather(seat),
        (AllGather, HalvingDoubling) => halving::all_gather(seat),
        (AllGather, Bruck) => bruck::all_gather(seat),
        (AllGather, _) => mesh::all_gather(seat, lead),

        (ReduceScatter, Ring) => ring::reduce_scatter(seat),
        (ReduceScatter, HalvingDoubling) => halving::reduce_scatter(seat),
        (ReduceScatter, _) => mesh::reduce_scatter(seat, lead),

        (AllToAll, Pairwise) => mesh::pairwise_all_to_all(seat),
        (AllToAll, Bruck) => bruck::all_to_all(seat),
        (AllToAll, _) => mesh::all_to_all(seat, lead),
    }
}

/// A schedule that lacks only its protocol.
struct Outline {
    chunks: usize,
    parts: usize,
    scratch: usize,
    lanes: Vec<Lane>,
}

impl Outline {
    fn tiled(chunks: usize, tiled: Vec<Step>) -> Self {
        Self { chunks, parts: 1, scratch: 0, lanes: vec![Lane { tiled, closing: Vec::new() }] }
    }

    fn with(mut self, protocol: Protocol) -> Schedule {
        self.lanes.iter_mut().for_each(|lane| lane.tiled.retain(|step| !step.is_empty()));
        let Self { chunks, parts, scratch, lanes } = self;
        Schedule { chunks, parts, scratch, far_peers: 0, protocol, lanes }
    }
}

#[derive(Clone, Copy)]
struct Seat {
    rank: usize,
    ranks: usize,
    root: usize,
}

impl Seat {
    fn is_root(self) -> bool {
        self.rank == self.root
    }

    fn ahead(self, distance: usize) -> usize {
        (self.rank + distance) % self.ranks
    }

    fn behind(self, distance: usize) -> usize {
        self.ahead(self.ranks - distance % self.ranks)
    }

    /// The other ranks, starting with the next, so that not all ranks write to the same peer first.
    fn receivers(self) -> impl Iterator<Item = usize> {
        (1..self.ranks).map(move |distance| self.ahead(distance))
    }

    /// The other ranks, in the order in which they come to this one as a receiver.
    fn senders(self) -> impl Iterator<Item = usize> {
        (1..self.ranks).map(move |distance| self.behind(distance))
    }

    /// Every rank's contribution to `own`, in rank order, so that the sum does not depend on who computes it.
    fn contributions(self, own: Chunk) -> impl Iterator<Item = Operand> {
        (0..self.ranks).map(move |rank| if rank == self.rank { Local(own) } else { fifo(rank) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_many_far_peers_shorten_tiles() {
        let tile_kib = |collective, staged, islands: &Islands| {
            let (protocol, scaling) = (Protocol::Simple, Scaling::None);
            let choice = Choice { collective, root: 1, staged, protocol, direct: None, scaling };
            plan(choice, 0, islands).staged.tile_bytes(512 << 10, 1 << 20).map(|bytes| bytes >> 10)
        };
        let [few, many, together] = [Islands::new(0..9), Islands::new(0..257), Islands::new([0; 64])];
        for (collective, algorithm, islands, kib) in [
            (Collective::AllToAll, Algorithm::OneShot, &few, 512),
            (Collective::AllToAll, Algorithm::OneShot, &together, 512),
            (Collective::AllToAll, Algorithm::OneShot, &many, 16),
            (Collective::Gather, Algorithm::OneShot, &many, 16),
            (Collective::AllReduce, Algorithm::Ring, &many, 512),
            (Collective::Send, Algorithm::OneShot, &many, 512),
        ] {
            assert_eq!(tile_kib(collective, algorithm, islands), Some(kib), "{algorithm} {collective}");
        }
    }
}
