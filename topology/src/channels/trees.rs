//! Grows binary trees one after another, each over the links that those before it have left emptiest. Data goes up and
//! down a tree, so each hop loads its links in both directions.

use super::hops::Hops;
use super::{Channels, Dice, GAIN, Tree};

/// In hops looked at.
const EFFORT: usize = 400_000;
const MOST_ATTEMPTS: usize = 200;

pub fn search(hops: &Hops, most_lanes: usize) -> Channels<Tree> {
    let trees_in_all = EFFORT / (hops.stops.pow(3) / 6 + hops.stops.pow(2));
    let most_lanes = most_lanes.min(hops.stops).min(trees_in_all).max(2);
    let (mut best, mut dice) = (Channels { lanes: Vec::new(), bandwidth: 0.0 }, Dice(1));
    for _ in 0..(trees_in_all / most_lanes).clamp(1, MOST_ATTEMPTS) {
        let (mut loads, mut lanes) = (vec![0; hops.bandwidths.len()], Vec::new());
        for count in 1..=most_lanes {
            lanes.push(grow(hops, &mut loads, &mut dice));
            let bandwidth = hops.rate(&loads) * count as f64;
            let needed = if count < best.lanes.len() { 1.0 } else { GAIN };
            if count >= 2 && bandwidth >= best.bandwidth * needed {
                best = Channels { lanes: lanes.clone(), bandwidth };
            }
        }
    }
    best
}

fn grow(hops: &Hops, loads: &mut [u32], dice: &mut Dice) -> Tree {
    // A tree is for few hops. It gets two more levels than it needs, to find empty links in.
    let deepest = hops.stops.ilog2() as usize + 2;
    let (mut parents, mut children) = (vec![None; hops.stops], vec![0; hops.stops]);
    let mut outside: Vec<_> = (0..hops.stops).collect();
    let mut inside = vec![(outside.swap_remove(dice.roll() as usize % hops.stops), 0)];
    while !outside.is_empty() {
        let open = inside.iter().filter(|&&(parent, _)| children[parent] < 2);
        let pairs = open.flat_map(|&(parent, depth)| outside.iter().map(move |&child| (parent, depth + 1, child)));
        let ranked = pairs.map(|(parent, depth, child)| {
            let hop = hops.between(parent, child);
            let fullness = hop.links.iter().map(|&link| f64::from(loads[link] + 1) / hops.bandwidths[link]);
            // Positive floats order as their bits do.
            let fullest = fullness.fold(0.0, f64::max).to_bits();
            (!hop.is_direct, depth > deepest, fullest, hop.links.len(), depth, dice.roll(), parent, child)
        });
        let (.., depth, _, parent, child) = ranked.min().expect("a binary tree has room for another node");
        for (from, to) in [(parent, child), (child, parent)] {
            hops.between(from, to).links.iter().for_each(|&link| loads[link] += 1);
        }
        (parents[child], children[parent]) = (Some(parent), children[parent] + 1);
        outside.retain(|&stop| stop != child);
        inside.push((child, depth));
    }
    parents
}
