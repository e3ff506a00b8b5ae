//! Happens-before, as vector clocks. Lanes with different numbers never talk, so a clock has an entry for each rank.

use std::rc::Rc;

/// One run of one step. They are numbered in the order in which they are simulated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Event(pub u32);

/// A clock as it was at some time. The default has seen nothing.
#[derive(Clone, Default)]
pub struct Snapshot(Option<Rc<[u32]>>);

/// The clocks of one lane of all ranks.
pub struct Clocks {
    /// Zero if nothing is tracked.
    ranks: usize,
    /// An entry is 0, then `BEGUN`, and then the `time` of the latest event seen.
    current: Vec<u32>,
}

const BEGUN: u32 = 1;

fn time(event: Event) -> u32 {
    BEGUN + 1 + event.0
}

impl Clocks {
    pub fn new(ranks: usize) -> Self {
        let mut current = vec![0; ranks * ranks];
        current.iter_mut().step_by(ranks + 1).for_each(|own| *own = BEGUN);
        Self { ranks, current }
    }

    /// For a run in which no order between ranks matters. It must not be asked about any.
    pub fn untracked() -> Self {
        Self::new(0)
    }

    pub fn are_tracked(&self) -> bool {
        self.ranks > 0
    }

    pub fn tick(&mut self, rank: usize, event: Event) {
        self.current[rank * self.ranks + rank] = time(event);
    }

    pub fn snapshot(&self, rank: usize) -> Snapshot {
        Snapshot(Some(self.current[rank * self.ranks..][..self.ranks].into()))
    }

    pub fn join(&mut self, rank: usize, snapshot: Snapshot) {
        let Snapshot(Some(seen)) = snapshot else { return };
        for (own, &other) in self.current[rank * self.ranks..].iter_mut().zip(&*seen) {
            *own = other.max(*own);
        }
    }

    /// Whether `event`, on `other`, happens before whatever `rank` does next.
    pub fn has_seen(&self, rank: usize, other: usize, event: Event) -> bool {
        rank == other || self.current[rank * self.ranks + other] >= time(event)
    }

    pub fn has_seen_begin(&self, rank: usize, other: usize) -> bool {
        self.current[rank * self.ranks + other] >= BEGUN
    }
}
