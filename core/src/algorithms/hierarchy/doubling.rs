//! Recursive doubling among the keepers of a rail, four ways at a time, since a hop costs more than a message.
//!
//! The islands are split into groups, again and again. In a round, each island takes every other group's sum from one
//! of its members. All fold the same sums in the same order, so all get the same bits.

use std::ops::Range;

use super::Rails;
use crate::algorithms::{Outline, Seat};
use crate::primitives::*;
use crate::schedule::Operand::Local;

const WAYS: usize = 4;

struct Round {
    /// An island of each group; of its own group, this one.
    sources: Vec<usize>,
    /// The islands that have this one as a source.
    clients: Vec<usize>,
}

/// From the narrowest to the widest.
fn rounds(island: Seat) -> Vec<Round> {
    let (mut rounds, mut all) = (Vec::new(), 0..island.ranks);
    while all.len() > 1 {
        let ways = WAYS.min(all.len());
        let edge = |group| all.start + all.len() * group / ways;
        let groups = Vec::from_iter((0..ways).map(|group| edge(group)..edge(group + 1)));
        let ours = groups.iter().find(|group| group.contains(&island.rank)).expect("the groups cover all").clone();
        let across = |member, from: &Range<usize>, to: &Range<usize>| to.start + (member - from.start) % to.len();
        let mut clients = Vec::new();
        for theirs in groups.iter().filter(|&group| *group != ours) {
            clients.extend(theirs.clone().filter(|&member| across(member, theirs, &ours) == island.rank));
        }
        rounds.push(Round { sources: groups.iter().map(|group| across(island.rank, &ours, group)).collect(), clients });
        all = ours;
    }
    rounds.reverse();
    rounds
}

/// A rank keeps one rail at most, and a rail has one chunk.
pub fn all_reduce(rails: Rails<'_>) -> Outline {
    let (island, mut steps) = (rails.island_seat(0), vec![rails.deal(Some)]);
    for rail in rails.own() {
        let mut terms = Vec::from_iter(rails.contributions(rail));
        for Round { sources, clients } in rounds(island) {
            let (sum, kept) = match terms[..] {
                [only] => (only, None),
                _ => (Local(output(rail)), Some(Local(output(rail)))),
            };
            steps.push(fold(terms, clients.iter().map(|&client| rails.far(client, rail)).chain(kept)));
            terms = sources.iter().map(|&from| if from == island.rank { sum } else { rails.far(from, rail) }).collect();
        }
        steps.push(fold(terms, rails.whole_island(rail)).completing());
    }
    steps.push(rails.collect(Some));
    rails.outline(rails.count, steps)
}

/// Over the links of the first rail.
pub fn barrier(rails: Rails<'_>) -> Outline {
    let island = rails.island_seat(0);
    let leader = rails.keeper(island.rank, 0);
    if leader != rails.rank {
        return Outline::tiled(1, vec![signal([leader]), wait([leader])]);
    }
    let leaders = |islands: Vec<usize>| islands.into_iter().map(|it| rails.keeper(it, 0)).filter(|&it| it != leader);
    let mut steps = vec![wait(rails.neighbours())];
    steps.extend(rounds(island).into_iter().flat_map(|it| [signal(leaders(it.clients)), wait(leaders(it.sources))]));
    steps.push(signal(rails.neighbours()));
    Outline::tiled(1, steps)
}
