//! Tells from a journal whether its rank works, waits or rests.

use std::time::{Duration, Instant};

use crate::journal::{Journal, WAITS, Wait};

/// A wait whose pulse has not changed for so long has ended. A CPU rank sleeps for up to a third of it.
const FRESH_FOR: Duration = Duration::from_millis(300);
/// Of a longer gap between two looks, the process has probably been stopped for most.
const LONGEST_GAP: Duration = Duration::from_millis(500);

pub struct Pulse {
    order: u32,
    words: [u64; WAITS],
    changed: [Option<Instant>; WAITS],
    looked: Instant,
    /// When a call was last seen to begin or to wait, and the time before.
    pub activity: [Option<Instant>; 2],
    /// How long the rank has been waiting since it last began a call.
    pub waited: Duration,
}

impl Pulse {
    pub fn new() -> Self {
        let (looked, waited) = (Instant::now(), Duration::ZERO);
        Self { order: 0, words: [0; WAITS], changed: [None; WAITS], looked, activity: [None; 2], waited }
    }

    /// Returns whether a call has begun since the last look.
    pub fn look(&mut self, journal: Journal<'_>) -> bool {
        let (was_waiting, now, words) =
            ((0..WAITS).any(|slot| self.is_fresh(slot)), Instant::now(), journal.wait_words());
        let has_begun = std::mem::replace(&mut self.order, journal.order()) != self.order;
        let gap = now - std::mem::replace(&mut self.looked, now);
        if has_begun || words != self.words {
            self.activity = [Some(now), self.activity[0]];
        }
        for slot in (0..WAITS).filter(|&slot| words[slot] != self.words[slot]) {
            self.changed[slot] = Some(now);
        }
        self.words = words;
        if has_begun {
            self.waited = Duration::ZERO;
        } else if was_waiting && self.live_slots(words).next().is_some() {
            self.waited += gap.min(LONGEST_GAP);
        }
        has_begun
    }

    /// Whether the last look found a sign of a call.
    pub fn is_active(&self) -> bool {
        self.activity[0] == Some(self.looked)
    }

    fn is_fresh(&self, slot: usize) -> bool {
        self.changed[slot].is_some_and(|time| self.looked - time < FRESH_FOR)
    }

    /// Those of `words` that hold a wait, be it one that has begun since the last look.
    pub fn live_slots(&self, words: [u64; WAITS]) -> impl Iterator<Item = usize> {
        (0..WAITS).filter(move |&slot| self.is_fresh(slot) || words[slot] != self.words[slot])
    }

    /// With their pulses as they are now.
    pub fn waits(&self, journal: Journal<'_>) -> Vec<Wait> {
        let words = journal.wait_words();
        let mut waits: Vec<_> = self.live_slots(words).filter_map(|slot| journal.wait(words[slot])).collect();
        // Several blocks of a kernel wait for the same.
        waits.sort_by_key(|wait| (wait.call.track(), wait.peer));
        waits.dedup_by_key(|wait| (wait.call.track(), wait.peer));
        waits
    }
}
