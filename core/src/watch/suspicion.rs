//! When to make an [inquiry](super::inquiry), and when what it has found counts as proven.

use std::time::{Duration, Instant};

use super::cause::Cause;
use super::circle::{Circle, Finding};
use super::desk::Desk;
use super::household::{self, Resident};
use super::inquiry::Inquiry;
use crate::Peers;
use crate::device::Track;
use crate::journal::Wait;

/// Longer in a large communicator, where all ranks may be asking one.
const INTERVAL: Duration = Duration::from_millis(180);
const INTERVAL_PER_RANK: Duration = Duration::from_millis(1);
/// A rank that is frozen holds up the watcher's other duties for this long.
const INQUIRY_LIMIT: Duration = Duration::from_millis(300);
/// How long a circle must last. It leaves time for what is on its way through the network.
const CIRCLE_AGE: Duration = Duration::from_millis(180);
/// Between two inquiries while some rank of a circle that old has yet to poll.
const HASTE: Duration = Duration::from_millis(40);
/// A send through a fabric also waits for an acknowledgement, which may have to be repeated.
const OVERTAKEN_AGE_ON_FABRICS: Duration = Duration::from_secs(3);

pub enum Proof {
    Disagreement(Cause),
    /// This rank waits for a call that this peer, which has stopped, has not begun.
    Forsaken(usize),
}

pub struct Suspicion {
    next_inquiry: Instant,
    /// Whether the watcher is to wake for that.
    is_urgent: bool,
    circle: Option<Circle>,
    /// The wait for a peer that had gone past it, and since when that has been known.
    overtaken: Option<(Wait, Instant)>,
    /// Whether this rank's calls have been compared with those of a rank that is far ahead.
    has_compared: bool,
    /// After a trace through other communicators has found nothing. All ranks follow those to the end, so it grows.
    pause: Duration,
}

impl Suspicion {
    pub fn new() -> Self {
        Self {
            next_inquiry: Instant::now(),
            is_urgent: false,
            circle: None,
            overtaken: None,
            has_compared: false,
            pause: Duration::ZERO,
        }
    }

    /// After the rank has begun a call.
    pub fn clear(&mut self) {
        *self = Self { next_inquiry: self.next_inquiry - self.pause, ..Self::new() };
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.is_urgent.then_some(self.next_inquiry)
    }

    /// For a rank that has begun no call since the last look, and has had these waits since.
    pub fn pursue(&mut self, desk: &Desk, peers: &Peers, waits: &[Wait]) -> Option<Proof> {
        if Instant::now() < self.next_inquiry {
            return None;
        }
        self.is_urgent = false;
        let last = desk.journal().last(Track::Collectives);
        let leader = last.and_then(|last| desk.state.lock().ledger.leader_over(last)).filter(|&it| it < desk.ranks);
        let held = if waits.is_empty() { Vec::new() } else { household::housemates(desk.place()) };
        let held = if !held.is_empty() && household::has_one_thread() { held } else { Vec::new() };
        let may_be_circle = !held.is_empty() || waits.iter().any(|wait| wait.call.is_transfer());
        if !may_be_circle && leader.is_none() {
            return None;
        }
        let spacing = INTERVAL_PER_RANK * desk.ranks as u32;
        let inquiry = Inquiry::new(desk, peers, Instant::now() + INQUIRY_LIMIT + spacing);
        self.next_inquiry = Instant::now() + INTERVAL.max(spacing);
        if let Some(cause) = leader.and_then(|leader| self.fall_behind(desk, peers, &inquiry, leader, waits)) {
            return Some(Proof::Disagreement(cause));
        }
        let finding = may_be_circle.then(|| inquiry.trace(&held))?;
        self.pause = match finding {
            None if !held.is_empty() => (2 * self.pause + spacing).min(spacing * desk.ranks as u32),
            _ => Duration::ZERO,
        };
        self.next_inquiry += self.pause;
        match finding? {
            Finding::Forsaken(peer) => Some(Proof::Forsaken(peer)),
            Finding::Circle(circle) => self.weigh(circle, desk, &held).map(Proof::Disagreement),
        }
    }

    fn fall_behind(
        &mut self,
        desk: &Desk,
        peers: &Peers,
        inquiry: &Inquiry<'_>,
        leader: usize,
        waits: &[Wait],
    ) -> Option<Cause> {
        if !self.has_compared {
            let conflict;
            (conflict, self.has_compared) = inquiry.conflict_with(leader);
            if conflict.is_some() {
                return conflict;
            }
        }
        let (wait, cause) = waits.iter().find_map(|&wait| Some((wait, inquiry.overtaking(wait)?)))?;
        // Only polls after that answer count, and the next pulse may be of an earlier one.
        let wait =
            desk.waits(&desk.state.lock()).into_iter().find(|it| (it.call, it.peer) == (wait.call, wait.peer))?;
        self.overtaken.take_if(|(earlier, _)| (earlier.call, earlier.peer) != (wait.call, wait.peer));
        let &mut (earlier, since) = self.overtaken.get_or_insert((wait, Instant::now()));
        let age = if peers.uses_fabric(wait.peer) { OVERTAKEN_AGE_ON_FABRICS } else { CIRCLE_AGE };
        (self.next_inquiry, self.is_urgent) = (Instant::now() + CIRCLE_AGE, true);
        (since.elapsed() >= age && wait.pulse.wrapping_sub(earlier.pulse) > 1).then_some(cause)
    }

    /// A circle that is proven stops each communicator that it goes through.
    fn weigh(&mut self, circle: Circle, desk: &Desk, held: &[Resident]) -> Option<Cause> {
        let verdict = self.circle.as_ref().and_then(|earlier| circle.confirms(earlier));
        (self.next_inquiry, self.is_urgent) = (Instant::now() + verdict.map_or(CIRCLE_AGE, |_| HASTE), true);
        if verdict.is_none() {
            self.circle = Some(circle);
            return None;
        }
        let cause = circle.cause_in(desk.name).filter(|_| verdict == Some(true))?;
        for other in held.iter().filter_map(|resident| resident.desk.upgrade()) {
            other.update(|state| state.sound_alarm(circle.cause_in(other.name)));
        }
        Some(cause)
    }
}
