//! Which ranks' schedules are built to price all. A few stand for the others, since each rank does this by itself.

use std::collections::{BTreeMap, BTreeSet};

use super::System;
use crate::schedule::{Lane, Operand, Schedule, Step};

/// Up to here, all ranks are priced.
const ALL_UP_TO: usize = 16;

/// Once its schedules have so many operands, a sample grows no further than it must.
const ENOUGH_OPERANDS: usize = 4096;
const MOST_RANKS: usize = 96;

/// A rank of a ring or a tree has no more.
const FEW_PEERS: usize = 4;

/// Islands of further sizes and kinds go unseen.
const MOST_SHAPES: usize = 4;

/// Some ranks' schedules.
pub struct Sample {
    pub(super) schedules: BTreeMap<usize, Schedule>,
    /// The islands whose first, second and last ranks are among them. Empty if no other rank takes part.
    pub(super) seen: Vec<usize>,
    /// By how much a chain goes on beyond the ranks that were followed.
    pub(super) stretch: f64,
}

/// The peers whose messages a step takes, or those that it sends one to.
pub(super) fn peers(step: &Step, is_inbound: bool) -> impl Iterator<Item = usize> {
    let operands = step.folds().iter().flat_map(move |it| if is_inbound { &it.sources } else { &it.destinations });
    let in_folds = operands.filter_map(|operand| match *operand {
        Operand::Fifo { peer, part: 0 } => Some(peer),
        _ => None,
    });
    in_folds.chain(if is_inbound { step.waits() } else { step.signals() }.iter().copied())
}

pub(super) fn steps(lane: &Lane) -> impl Iterator<Item = &Step> {
    lane.tiled.iter().chain(&lane.closing)
}

fn operands(schedule: &Schedule) -> usize {
    let of = |step: &Step| step.waits().len() + step.folds().iter().map(|it| it.operands().count()).sum::<usize>();
    schedule.lanes.iter().flat_map(steps).map(of).sum()
}

fn has_few_peers(lane: &Lane) -> bool {
    let mut known = BTreeSet::new();
    steps(lane).flat_map(|step| peers(step, true).chain(peers(step, false))).all(|peer| {
        known.insert(peer);
        known.len() <= FEW_PEERS
    })
}

/// In a tree or a chain, a rank's parent: the one peer that the lane first hears from, or the one that it first tells.
fn parents(lane: &Lane, counts: impl Fn(&usize) -> bool + Copy) -> impl Iterator<Item = usize> {
    [true, false].into_iter().filter_map(move |is_inbound| {
        let mut peers = steps(lane).map(|step| peers(step, is_inbound).filter(counts).take(2).collect::<Vec<_>>());
        peers.find(|peers| !peers.is_empty()).filter(|peers| peers.len() == 1).map(|peers| peers[0])
    })
}

impl Sample {
    /// Just these ranks. Any other is taken to be as prompt as the one that waits for it.
    pub fn of_only(ranks: impl IntoIterator<Item = usize>, build: &dyn Fn(usize) -> Schedule) -> Self {
        let schedules = ranks.into_iter().map(|rank| (rank, build(rank))).collect();
        Self { schedules, seen: Vec::new(), stretch: 1.0 }
    }

    pub(super) fn has_all(system: &System) -> bool {
        system.ranks() <= ALL_UP_TO
    }

    /// Enough ranks to price a collective whose root, if it has one, is rank 0.
    pub fn of(system: &System, build: &dyn Fn(usize) -> Schedule) -> Self {
        if Self::has_all(system) {
            return Self::of_only(0..system.ranks(), build);
        }
        let (islands, mut sample, mut built) = (system.islands.all(), Self::of_only([], build), 0);
        let mut add = |sample: &mut Self, rank| {
            sample.schedules.entry(rank).or_insert_with(|| {
                let schedule = build(rank);
                built += operands(&schedule);
                schedule
            });
            built < ENOUGH_OPERANDS && sample.schedules.len() < MOST_RANKS
        };

        let mut shapes = Vec::new();
        let mut wanted = Vec::from_iter((0..islands.len()).filter(|&island| {
            let is_new = shapes.len() < MOST_SHAPES && !shapes.contains(&shape(system, island));
            shapes.extend(is_new.then(|| shape(system, island)));
            is_new
        }));
        let needed = wanted.len();
        // The deepest leaves of trees are at the end, or just before the highest power of two.
        wanted.extend([islands.len() - 1, (1 << islands.len().ilog2()) - 1, islands.len() / 2]);
        let mut has_room = true;
        for (number, island) in wanted.into_iter().enumerate() {
            if !sample.seen.contains(&island) && (number < needed || has_room || sample.schedules.len() < 2) {
                sample.seen.push(island);
                let members = system.islands.by_rail(island);
                for position in [0, 1.min(members.len() - 1), members.len() - 1] {
                    has_room = add(&mut sample, members[position]);
                }
                // Rings and trees that follow a machine's links may leave it at any GPU.
                if system.islands.place(members[0]).is_some()
                    && sample.schedules[&members[1.min(members.len() - 1)]].lanes.iter().all(has_few_peers)
                {
                    members.iter().take(ALL_UP_TO).for_each(|&rank| has_room = add(&mut sample, rank));
                }
            }
        }

        // The longest way through a tree leads from such a leaf to the root.
        let mut open = Vec::from_iter(sample.schedules.keys().map(|&rank| (rank, 1)));
        while let Some((rank, hops)) = open.pop() {
            let lanes = &sample.schedules[&rank].lanes;
            // In a ring every rank is like the next, and there is no end to find.
            let relays = |lane: &&Lane| steps(lane).filter(|step| peers(step, true).next().is_some()).count() <= 2;
            let is_far = |&peer: &usize| !system.is_near(rank, peer);
            let of_ranks_and_islands = |lane| parents(lane, |_| true).chain(parents(lane, is_far));
            for parent in Vec::from_iter(lanes.iter().filter(relays).flat_map(of_ranks_and_islands)) {
                if sample.schedules.contains_key(&parent) {
                    continue;
                }
                if !has_room {
                    sample.stretch = sample.chain_stretch(system, hops);
                    return sample;
                }
                has_room = add(&mut sample, parent);
                open.push((parent, hops + 1));
            }
        }
        sample
    }

    /// No tree is deeper than twice the logarithm of its ranks. A longer way is a chain, which passes every island,
    /// unless it has crossed to and fro between the trees of several lanes.
    fn chain_stretch(&self, system: &System, hops: usize) -> f64 {
        if hops <= 2 * system.ranks().ilog2() as usize || self.schedules.values().any(|it| it.lanes.len() > 1) {
            return 1.0;
        }
        let mut passed = Vec::from_iter(self.schedules.keys().map(|&rank| system.islands.of(rank)));
        passed.sort_unstable();
        passed.dedup();
        let unfollowed = self.seen.len().saturating_sub(1);
        (system.islands.all().len() as f64 / passed.len().saturating_sub(unfollowed).max(1) as f64).max(1.0)
    }

    /// The sampled rank that does what this one does.
    pub(super) fn twin(&self, system: &System, rank: usize) -> Option<usize> {
        if self.schedules.contains_key(&rank) {
            return Some(rank);
        }
        let own = system.islands.of(rank);
        let alike = self.seen.iter().copied().filter(|&island| shape(system, island) == shape(system, own));
        let members = system.islands.by_rail(alike.max_by_key(|&island| (island == own, island))?);
        let counterpart = members[system.islands.rail_position(rank)];
        Some(if self.schedules.contains_key(&counterpart) { counterpart } else { members[1] })
    }
}

fn shape(system: &System, island: usize) -> (usize, usize) {
    let members = &system.islands.all()[island];
    (members.len(), system.places[members[0]].kind)
}
