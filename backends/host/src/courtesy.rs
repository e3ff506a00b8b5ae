//! When a rank that shares its core gives it up. A switch costs as much as several messages, so the rank first lingers
//! for peers on other cores, once it has heard from all its neighbours on its own.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::executor::Setting;
use crate::inbox::Inbox;

/// About what it takes to leave the core and come back.
const LINGER_FOR: Duration = Duration::from_micros(3);
const MOST_DOUBT: u32 = 16;

#[derive(Clone, Copy, Default)]
pub struct Courtesy {
    lingering_since: Option<Instant>,
    /// Doubles when lingering is in vain, and halves when it pays.
    doubt: u32,
    /// How many times to yield before lingering again.
    yields_owed: u32,
    /// Whether its last wait found a peer on its core, although there are cores enough. The kernel takes tens of
    /// milliseconds to part them.
    is_squeezed: bool,
}

impl Courtesy {
    #[inline(always)]
    pub fn shares_core(&self, setting: &Setting) -> bool {
        setting.crowded || self.is_squeezed
    }

    #[inline]
    pub fn begin_wait(&mut self, setting: &Setting) {
        self.note_progress();
        if !setting.crowded {
            let neighbours = neighbours(setting);
            self.is_squeezed = neighbours != 0;
            // One that is really here waits too, and says so again. One that has moved may not wait for a long time.
            let inboxes = setting.inboxes.iter().enumerate().filter(|(position, _)| neighbours >> position & 1 != 0);
            inboxes.flat_map(|(_, inbox)| inbox).for_each(|inbox| inbox.head().core.0.store(0, Relaxed));
        }
    }

    #[inline]
    pub fn note_progress(&mut self) {
        if self.lingering_since.take().is_some() {
            self.doubt /= 2;
        }
    }

    /// After a poll in vain. `is_neighbours_turn` is asked only at the start of a wait, or after a yield.
    #[inline]
    pub fn keeps_core(&mut self, is_neighbours_turn: impl FnOnce() -> bool) -> bool {
        match self.lingering_since {
            Some(since) if since.elapsed() < LINGER_FOR => {}
            Some(_) => {
                self.doubt = (2 * self.doubt + 1).min(MOST_DOUBT);
                (self.lingering_since, self.yields_owed) = (None, self.doubt.div_ceil(2));
            }
            None if is_neighbours_turn() => {}
            None if self.yields_owed > 0 => self.yields_owed -= 1,
            None => self.lingering_since = Some(Instant::now()),
        }
        self.lingering_since.is_some()
    }
}

/// Tells the peers which core this rank is on, and returns the positions in the island that last waited there too.
pub fn neighbours(setting: &Setting) -> u64 {
    let (core, told) = (rustix::thread::sched_getcpu() as u32 + 1, &setting.head().core.0);
    if told.load(Relaxed) != core {
        told.store(core, Relaxed);
    }
    let is_here = |inbox: &Option<Inbox>| inbox.as_ref().is_some_and(|it| it.head().core.0.load(Relaxed) == core);
    setting.inboxes.iter().rev().fold(0, |mask, inbox| mask << 1 | u64::from(is_here(inbox)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lingering_in_vain_becomes_rare_and_never_keeps_a_neighbour_waiting() {
        let mut courtesy = Courtesy::default();
        assert!(!courtesy.keeps_core(|| true));
        let mut yields_before_lingering = || {
            let yields = (0..).take_while(|_| !courtesy.keeps_core(|| false)).count();
            while courtesy.keeps_core(|| false) {}
            yields
        };
        assert_eq!([(); 7].map(|()| yields_before_lingering()), [0, 1, 2, 4, 8, 8, 8]);
    }
}
