//! Measures for how long a fabric has failed to deliver, as opposed to how long the peer has been late.

use std::time::{Duration, Instant};

/// A longer one counts for no more, since this end has probably been elsewhere or stopped.
const ROUND: Duration = Duration::from_millis(100);
/// TCP tries again after a second, if its first packet is lost.
pub const SHORTEST_LIMIT: Duration = Duration::from_millis(1500);

pub struct Stall {
    position: u64,
    last_round: Instant,
    lasted: Duration,
}

impl Stall {
    pub fn new() -> Self {
        Self { position: 0, last_round: Instant::now(), lasted: Duration::ZERO }
    }

    /// Call while waiting in vain at `position`. Now and then it asks whether the peer is known to have done its part,
    /// and if so returns for how long that has been so.
    pub fn round(&mut self, position: u64, is_due: impl FnOnce() -> bool) -> Option<Duration> {
        let gap = Some(self.last_round.elapsed()).filter(|&gap| gap >= ROUND)?;
        self.last_round += gap;
        if std::mem::replace(&mut self.position, position) != position {
            self.lasted = Duration::ZERO;
            return None;
        }
        is_due().then(|| {
            self.lasted += ROUND;
            self.lasted
        })
    }
}
