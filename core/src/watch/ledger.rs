//! What the latest collectives are, as far as this rank has heard. It passes from neighbour to neighbour, through
//! ranks that are late too, so any two ranks that disagree come to be compared.

use super::cause::Cause;
use crate::journal::{DEPTH, Entry};

/// A call, and a rank that has made it.
pub type Sighting = (usize, Entry);

#[derive(Default)]
pub struct Ledger {
    /// By number.
    sightings: [Option<Sighting>; DEPTH],
    pub has_news: bool,
}

impl Ledger {
    /// Returns the earliest disagreement.
    pub fn add(&mut self, sightings: impl IntoIterator<Item = Sighting>, ranks: usize) -> Option<Cause> {
        let mut conflicts = Vec::new();
        for new @ (_, call) in sightings {
            match &mut self.sightings[call.number as usize % DEPTH] {
                Some(known) if known.1.conflicts_with(call) => conflicts.push([*known, new]),
                Some((_, known)) if known.has_reached(call.number) => {}
                older => (*older, self.has_news) = (Some(new), true),
            }
        }
        earliest_mismatch(conflicts, ranks)
    }

    /// A rank that is so far ahead of this collective that its own may have passed unseen.
    pub fn leader_over(&self, call: Entry) -> Option<usize> {
        let is_beyond = |(_, theirs): &&Sighting| theirs.has_reached(call.number.wrapping_add(DEPTH as u32));
        self.sightings.iter().flatten().find(is_beyond).map(|&(rank, _)| rank)
    }

    pub fn take_news(&mut self) -> Option<Vec<Sighting>> {
        std::mem::take(&mut self.has_news).then(|| self.sightings.iter().flatten().copied().collect())
    }
}

/// The later ones probably follow from it.
pub fn earliest_mismatch(conflicts: Vec<[Sighting; 2]>, ranks: usize) -> Option<Cause> {
    let pair = conflicts.into_iter().min_by_key(|[(_, call), _]| call.order)?;
    Some(mismatch(pair.map(|(rank, call)| (rank, format!("rank {rank} made {}", call.describe(ranks))))))
}

pub fn mismatch(mut sides: [(usize, String); 2]) -> Cause {
    sides.sort();
    let [(a, first), (b, second)] = sides;
    Cause::Mismatch { ranks: [a, b], calls: format!("{first}, but {second}") }
}
