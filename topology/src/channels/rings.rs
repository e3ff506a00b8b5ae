//! Packs rings into the links. For a rate, each link has room for a whole number of rings, and a depth-first search
//! lays as many as it can. It is tried for the rates at which some link is exactly full, from the highest on.

use super::hops::{Hop, Hops};
use super::{Channels, Dice, GAIN};

/// In hops looked at: for the whole search, for one rate, and before the search for a rate starts afresh.
const TOTAL_EFFORT: usize = 1_500_000;
const RATE_EFFORT: usize = 300_000;
const ATTEMPT_EFFORT: usize = 12_000;

pub fn search(hops: &Hops, most_lanes: usize) -> Channels<Vec<usize>> {
    let mut best = measured(hops, vec![hops.tree_order.clone()]);
    if !(3..=u128::BITS as usize).contains(&hops.stops) {
        return best;
    }
    let mut effort_left = TOTAL_EFFORT;
    // Slower hops are used only if no ring does without them.
    for is_direct_only in [true, false] {
        let ways = Vec::from_iter(
            (0..hops.stops)
                .map(|from| Vec::from_iter(hops.leaving(from).filter(|(_, hop)| hop.is_direct || !is_direct_only))),
        );
        let mut has_ring = is_direct_only && round(&hops.tree_order).all(|(from, to)| hops.between(from, to).is_direct);
        for rate in rates(hops, &ways, most_lanes) {
            let room = Vec::from_iter(hops.bandwidths.iter().map(|it| (it / rate + 1e-6).min(1e6) as u32));
            let goal = bound(&ways, &room).min(most_lanes);
            let is_promising = rate * goal as f64 > best.bandwidth * GAIN || (is_direct_only && !has_ring && goal > 0);
            if is_promising && effort_left > 0 {
                // Each takes a part of what is left, so that later rates get some.
                let mut packing = Packing::new(hops, &ways, goal, RATE_EFFORT.min(effort_left / 4));
                effort_left -= packing.fill(&room).min(effort_left);
                let found = measured(hops, packing.most);
                let needed = if is_direct_only && !has_ring { 1.0 } else { GAIN };
                has_ring |= !found.lanes.is_empty();
                if found.bandwidth >= best.bandwidth * needed {
                    best = found;
                }
            }
        }
        if has_ring {
            break;
        }
    }
    best
}

/// By stop, the hops that may be taken from it.
type Ways<'a> = [Vec<(usize, &'a Hop)>];

fn round(ring: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    ring.iter().copied().zip(ring.iter().copied().cycle().skip(1))
}

fn measured(hops: &Hops, rings: Vec<Vec<usize>>) -> Channels<Vec<usize>> {
    let mut loads = vec![0; hops.bandwidths.len()];
    for (from, to) in rings.iter().flat_map(|ring| round(ring)) {
        hops.between(from, to).links.iter().for_each(|&link| loads[link] += 1);
    }
    Channels { bandwidth: if rings.is_empty() { 0.0 } else { hops.rate(&loads) * rings.len() as f64 }, lanes: rings }
}

fn rates(hops: &Hops, ways: &Ways<'_>, most_lanes: usize) -> Vec<f64> {
    let descending = |mut all: Vec<f64>| {
        all.sort_by(|one, other| other.total_cmp(one));
        all.dedup_by(|lower, higher| *lower * (1.0 + 1e-9) >= *higher);
        all
    };
    let mut is_used = vec![false; hops.bandwidths.len()];
    ways.iter().flatten().flat_map(|(_, hop)| &hop.links).for_each(|&link| is_used[link] = true);
    let used = descending(hops.bandwidths.iter().zip(is_used).filter(|it| it.1).map(|it| *it.0).collect());
    // No real machine has more kinds of link.
    let slowest = used.iter().rev().take(8);
    descending(slowest.flat_map(|bandwidth| (1..=most_lanes).map(move |rings| bandwidth / rings as f64)).collect())
}

/// No more rings can leave every stop.
fn bound(ways: &Ways<'_>, room: &[u32]) -> usize {
    let leaving = |ways: &Vec<(usize, &Hop)>| {
        let through = |choose: &dyn Fn(&Hop) -> Option<usize>| {
            let mut links: Vec<_> = ways.iter().map(|(_, hop)| choose(hop)).collect();
            links.sort_unstable();
            links.dedup();
            links.iter().map(|link| link.map_or(1 << 20, |link| room[link] as usize)).sum::<usize>()
        };
        let narrowest = through(&|hop| hop.links.iter().copied().min_by_key(|&link| room[link]));
        narrowest.min(through(&|hop| hop.links.first().copied()))
    };
    ways.iter().map(leaving).min().unwrap_or(0)
}

struct Packing<'a> {
    hops: &'a Hops,
    ways: &'a Ways<'a>,
    goal: usize,
    effort: usize,
    spent: usize,
    attempt_ends: usize,
    dice: Dice,
    /// By link, for how many more rings.
    room: Vec<u32>,
    /// The stops of the finished rings, and then of the one that is being laid.
    laid: Vec<usize>,
    most: Vec<Vec<usize>>,
}

impl<'a> Packing<'a> {
    fn new(hops: &'a Hops, ways: &'a Ways<'a>, goal: usize, effort: usize) -> Self {
        let (room, laid, most) = Default::default();
        Self { hops, ways, goal, effort, spent: 0, attempt_ends: 0, dice: Dice(1), room, laid, most }
    }

    /// Returns the effort spent.
    fn fill(&mut self, room: &[u32]) -> usize {
        while self.spent < self.effort && self.most.len() < self.goal {
            (self.room, self.laid) = (room.to_vec(), Vec::new());
            self.attempt_ends = self.spent + ATTEMPT_EFFORT.max(2 * self.goal * self.hops.stops.pow(2));
            // It has tried everything.
            if !self.start_ring() {
                break;
            }
        }
        self.spent
    }

    /// These three return whether the attempt is over.
    fn start_ring(&mut self) -> bool {
        if self.laid.len() / self.hops.stops > self.most.len() {
            self.most = self.laid.chunks(self.hops.stops).map(<[_]>::to_vec).collect();
        }
        let first = self.hops.tree_order[0];
        self.most.len() == self.goal || self.visit(first, 0)
    }

    fn visit(&mut self, stop: usize, visited: u128) -> bool {
        self.laid.push(stop);
        let is_over = self.go_on(stop, visited | 1 << stop);
        self.laid.pop();
        is_over
    }

    fn go_on(&mut self, from: usize, visited: u128) -> bool {
        let (ways, is_last) = (&self.ways[from], visited.count_ones() as usize == self.hops.stops);
        self.spent += ways.len() + 1;
        if self.spent > self.attempt_ends {
            return true;
        }
        // The nearest first, and of those the emptiest.
        let mut next = Vec::new();
        for &(to, hop) in ways {
            if if is_last { to == self.hops.tree_order[0] } else { visited >> to & 1 == 0 } {
                let room = hop.links.iter().map(|&link| self.room[link]).min().unwrap_or(u32::MAX);
                let distance = if hop.is_direct { 0 } else { hop.links.len() };
                next.extend((room > 0).then(|| ((distance, !room, self.dice.roll()), to, hop)));
            }
        }
        next.sort_unstable_by_key(|&(preference, to, _)| (preference, to));
        next.into_iter().any(|(_, to, hop)| {
            hop.links.iter().for_each(|&link| self.room[link] -= 1);
            let is_over = if is_last { self.start_ring() } else { self.visit(to, visited) };
            hop.links.iter().for_each(|&link| self.room[link] += 1);
            is_over
        })
    }
}
