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
    /// Since this rank was last out of touch.
    calm_beats: u32,
}

impl Heartbeat {
    pub fn new(limit: Duration) -> Self {
        Self { limit, last: Instant::now(), calm_beats: 0 }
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
        self.calm_beats = self.calm_beats.saturating_add(1);
        if stood_still || links.iter().any(|link| link.quiet_beats > BEATS_PER_LIMIT / 2) {
            shared.was_out_of_touch.store(true, Relaxed);
            self.calm_beats = 0;
        } else if self.calm_beats == BEATS_PER_LIMIT && shared.mail.lock().departures.is_empty() {
            // Had anyone given this rank up, it would have heard by now.
            shared.was_out_of_touch.store(false, Relaxed);
        }
        *shared.last_beat.lock() = self.last;
        let silent = links.iter().filter(|link| link.quiet_beats > BEATS_PER_LIMIT);
        silent.map(|link| (link.peer, self.limit)).collect()
    }
}
