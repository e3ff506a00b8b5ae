//! Finds a menu's best candidate without pricing all of them in full, which takes long for many ranks.
//!
//! No algorithm is faster on all islands than on the first few, and none is faster than one rank's schedule shows.
//! Those are cheap to price, so each candidate has a rising series of floors, and the lowest is always the next to rise.

use std::iter::successors;

use super::menu::{MARGIN, fastest};
use super::{Menu, Quote, System};
use crate::Islands;

/// Each part has this many times the islands of the one before.
const GROWTH: usize = 8;

/// Parts of a system, from the smallest on. Each is too large to be priced by other rules than the whole.
pub(super) fn parts(system: &System) -> Vec<System> {
    let counts = successors(Some(system.islands.all().len() / GROWTH), |count| Some(count / GROWTH));
    let parts = counts.take_while(|&count| count > 1).map(|count| system.first_islands(count));
    let mut parts = Vec::from_iter(parts.take_while(|part| part.ranks() > Islands::MOST_RANKS));
    parts.reverse();
    parts
}

struct Contender {
    position: usize,
    /// Two for each part and for the whole: one rank's schedule, and then all.
    stage: usize,
    floor: f64,
}

impl Menu {
    /// If none fits the FIFOs, loading it says so.
    pub fn best(&self, system: &System, block_bytes: usize) -> Quote {
        let contender = |position| Contender { position, stage: 0, floor: 0.0 };
        let mut open = Vec::from_iter((0..self.candidates.len()).map(contender));
        let (mut quotes, mut least) = (Vec::new(), f64::INFINITY);
        while let Some(lowest) = (0..open.len()).min_by(|&one, &other| open[one].floor.total_cmp(&open[other].floor))
            && open[lowest].floor <= least * MARGIN
        {
            let Contender { position, stage, floor } = open[lowest];
            let part = self.parts.get(stage / 2);
            let (system, menu) = part.map_or((system, self), |(menu, system)| (system, menu));
            let candidate = &menu.candidates[position];
            let own = || menu.quotes_of(system, candidate, block_bytes);
            let raised = match stage % 2 {
                0 => candidate.floor(system),
                _ if part.is_some() => own().map(|quote| quote.weighed()).fold(f64::INFINITY, f64::min),
                _ => {
                    quotes.extend(own().map(|quote| (position, quote)));
                    least = quotes.iter().map(|(_, quote)| quote.weighed()).fold(least, f64::min);
                    open.remove(lowest);
                    continue;
                }
            };
            open[lowest] = Contender { position, stage: stage + 1, floor: floor.max(raised) };
        }
        quotes.sort_by_key(|&(position, _)| position);
        fastest(quotes, |(_, quote)| quote.weighed()).expect("there is a candidate").1
    }
}
