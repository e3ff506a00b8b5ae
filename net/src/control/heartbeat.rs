//! Finds peers that are frozen or cut off.
//!
//! Silence is counted in this thread's own beats, not by the clock. So a job that is stopped and resumed as a whole, or
//! a machine on which no thread gets to run, raises no alarm.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::link::Link;
use super::message::Note;
use super::shared::Shared;

const BEATS_PER_LIMIT: u32 = 16;
/// A link is asked for a sign of life after so many quiet beats. Asking lets the two ends have different limits.
const BEATS_BEFORE_ASKING: u32 = 2;

pub struct Heartbeat {
    limit: Duration,
    last: Instant,
}

impl Heartbeat {
    pub fn new(limit: Duration) -> Self {
        Self { limit, last: Instant::now() }
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.last.checked_add(self.limit / BEATS_PER_LIMIT)
    }

    /// Returns the peers that have been silent for the whole limit, each with that.
    pub fn beat(&mut self, links: &mut [Link], shared: &Shared) -> Vec<(usize, Duration)> {
        if self.alarm().is_none_or(|due| Instant::now() < due) {
            return Vec::new();
        }
        let stood_still = std::mem::replace(&mut self.last, Instant::now()).elapsed() > self.limit / 2;
        for link in links.iter_mut() {
            link.quiet_beats += 1;
            if link.quiet_beats == BEATS_BEFORE_ASKING {
                link.say(&Note::Ping);
            }
        }
        if stood_still || links.iter().any(|link| link.quiet_beats > BEATS_PER_LIMIT / 2) {
            shared.was_out_of_touch.store(true, Relaxed);
        }
        let silent = links.iter().filter(|link| link.quiet_beats > BEATS_PER_LIMIT);
        silent.map(|link| (link.peer, self.limit)).collect()
    }
}
