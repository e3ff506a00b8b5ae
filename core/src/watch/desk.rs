//! What the watcher, the control thread and the application's threads know in common.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyccl_net::status::Visitor;
use anyccl_net::{Departure, Observer};
use parking_lot::{Condvar, Mutex};

use super::cause::Cause;
use super::household;
use super::ledger::{Ledger, Sighting};
use super::pulse::Pulse;
use super::standing::{Bulletin, Place, Question, Standing, Testimony, encode};
use crate::Team;
use crate::device::{Control, Track};
use crate::journal::{Entry, Journal, WAITS, Wait, last_of};

/// A process that ends with `_exit` cannot be told from one that is killed, and its peers may still be in its last call.
const GRACE_AFTER_DEATH: Duration = Duration::from_millis(400);
/// More are turned away until these have had their answer.
const MOST_VISITORS: usize = 16;
/// The rest come up when these have ended.
const MOST_WAITS_POSTED: usize = 8;

#[derive(Clone, Default)]
pub struct Peer {
    pub departure: Option<Departure>,
    pub bulletin: Bulletin,
}

pub struct State {
    /// By rank.
    pub peers: Vec<Peer>,
    /// Since when this rank has known of each.
    pub dead: BTreeMap<usize, Instant>,
    /// Of the ranks that have departed, the one that has begun the fewest collectives.
    pub first_to_stop: Option<usize>,
    /// The first that any rank has posted.
    pub first_cause: Option<Cause>,
    /// The first that stops all ranks.
    pub alarm: Option<Cause>,
    /// Why this rank has stopped. It never changes.
    pub verdict: Option<Cause>,
    pub report_is_due: bool,
    /// The latest, and when this rank heard of it.
    pub survey: (u64, Option<Instant>),
    pub ledger: Ledger,
    pub pulse: Pulse,
    pub visitors: Vec<Visitor>,
    /// There is something new for the watcher.
    pub has_mail: bool,
    /// The watcher looks less often, and wants to be woken for whispers.
    pub is_idle: bool,
    pub is_closing: bool,
}

impl State {
    /// A rank that has been dead for longer than the grace.
    pub fn confirmed_death(&self) -> Option<usize> {
        self.dead.iter().find(|(_, since)| since.elapsed() >= GRACE_AFTER_DEATH).map(|(&rank, _)| rank)
    }

    pub fn sound_alarm(&mut self, cause: Option<Cause>) {
        self.alarm = self.alarm.take().or(cause);
    }

    fn take_in(&mut self, rank: usize, departure: Option<Departure>, bulletin: Bulletin) {
        if departure == Some(Departure::Died) {
            self.dead.entry(rank).or_insert_with(Instant::now);
        } else {
            self.dead.remove(&rank);
        }
        if let Some(Departure::Silent(limit)) = departure {
            self.sound_alarm(Some(Cause::Silent { rank, limit }));
        }
        self.sound_alarm(bulletin.cause.clone().filter(Cause::is_alarm));
        // That a rank has left is a cause only once another has missed it.
        let cause = || bulletin.cause.clone().filter(|cause| *cause != Cause::left(rank));
        self.first_cause = self.first_cause.take().or_else(cause);
        let is_behind = |other: usize| {
            let last = self.peers[other].bulletin.standing.last_collective;
            last.is_some_and(|last| !bulletin.standing.has_begun_collective(last.number))
        };
        if departure.is_some() && bulletin.is_final && self.first_to_stop.is_none_or(is_behind) {
            self.first_to_stop = Some(rank);
        }
        if bulletin.survey > self.survey.0 {
            self.survey = (bulletin.survey, Some(Instant::now()));
        }
        let last = bulletin.standing.last_collective.map(|call| (rank, call));
        let conflict = self.ledger.add(last, self.peers.len());
        self.sound_alarm(conflict);
        self.peers[rank] = Peer { departure, bulletin };
    }
}

pub struct Desk {
    pub name: u128,
    pub rank: usize,
    pub ranks: usize,
    pub control: Arc<dyn Control>,
    first_count: u32,
    pub state: Mutex<State>,
    pub changed: Condvar,
}

impl Desk {
    pub fn new(team: &Team, control: Arc<dyn Control>) -> Self {
        let state = Mutex::new(State {
            peers: vec![Peer::default(); team.ranks()],
            dead: BTreeMap::new(),
            first_to_stop: None,
            first_cause: None,
            alarm: None,
            verdict: None,
            report_is_due: false,
            survey: (0, None),
            ledger: Ledger::default(),
            pulse: Pulse::new(),
            visitors: Vec::new(),
            has_mail: false,
            is_idle: false,
            is_closing: false,
        });
        let (&Team { name, rank, .. }, first_count) = (team, team.config().first_count);
        Self { name, rank, ranks: team.ranks(), control, first_count, state, changed: Condvar::new() }
    }

    pub fn journal(&self) -> Journal<'_> {
        Journal::new(self.control.journal(), self.ranks, self.first_count)
    }

    pub fn place(&self) -> Place {
        Place { communicator: self.name, rank: self.rank, ranks: self.ranks }
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        state.has_mail = true;
        self.changed.notify_all();
        change(&mut state)
    }

    /// The latest first.
    pub fn last_calls(&self) -> Vec<Entry> {
        let mut calls: Vec<_> = self.journal().all_calls().collect();
        let now = self.journal().order();
        calls.sort_by_key(|call| now.wrapping_sub(call.order) as i32);
        calls
    }

    pub fn waits(&self, state: &State) -> Vec<Wait> {
        if self.control.fault().is_some() { Vec::new() } else { state.pulse.waits(self.journal()) }
    }

    fn standing(&self, state: &State, last: Option<Entry>) -> Standing {
        // Before the calls are read, which must include all that it covers.
        let is_at_horizon = self.journal().is_at_horizon();
        let waits = self.waits(state);
        // Some may have found no room in the journal.
        let is_conclusive = is_at_horizon && state.pulse.live_slots(self.journal().wait_words()).count() < WAITS;
        Standing { last, last_collective: self.journal().last(Track::Collectives), waits, is_conclusive }
    }

    pub fn bulletin(&self, state: &State) -> Bulletin {
        let (mut standing, cause) = (self.standing(state, self.last_calls().first().copied()), state.verdict.clone());
        standing.waits.truncate(MOST_WAITS_POSTED);
        Bulletin { survey: state.survey.0, standing, is_final: cause.is_some(), cause }
    }

    pub fn testimony(&self, question: Question) -> Testimony {
        let (Question::Waits(peer) | Question::History(peer)) = question;
        // The waits first: that the rank has not begun a call counts only if it is so after it was seen waiting.
        let standing = self.standing(&self.state.lock(), None);
        let may_be_held = standing.waits.is_empty() && self.control.fault().is_none();
        let held_by = if may_be_held { household::waits_that_hold(self.place()) } else { Vec::new() };
        let tracks = [Track::Collectives, Track::Send(peer), Track::Recv(peer)].map(|it| self.journal().calls(it));
        let calls = match question {
            Question::Waits(_) => tracks.into_iter().filter_map(last_of).collect(),
            Question::History(_) => tracks.into_iter().flatten().collect(),
        };
        Testimony { standing, held_by, calls }
    }
}

impl Observer for Desk {
    fn news(&self, rank: usize, departure: Option<Departure>, bulletin: &[u8]) {
        if rank == self.rank && departure <= Some(Departure::Withdrew) {
            return;
        }
        let mut bulletin: Bulletin = postcard::from_bytes(bulletin).unwrap_or_default();
        bulletin.standing.waits.retain(|wait| wait.peer < self.ranks);
        self.update(|state| state.take_in(rank, departure, bulletin));
    }

    fn whisper(&self, body: &[u8]) {
        let mut state = self.state.lock();
        let conflict = state.ledger.add(postcard::from_bytes::<Vec<Sighting>>(body).unwrap_or_default(), self.ranks);
        if conflict.is_some() || state.is_idle && state.ledger.has_news {
            drop(state);
            self.update(|state| state.sound_alarm(conflict));
        }
    }

    fn answer(&self, _: usize, question: &[u8]) -> Vec<u8> {
        let is_valid = |&(Question::Waits(peer) | Question::History(peer)): &Question| peer < self.ranks;
        postcard::from_bytes(question).ok().filter(is_valid).map_or(Vec::new(), |it| encode(&self.testimony(it)))
    }

    fn visit(&self, visitor: Visitor) {
        self.update(|state| state.visitors.extend((state.visitors.len() < MOST_VISITORS).then_some(visitor)));
    }

    fn last_words(&self) -> Vec<u8> {
        if let Some(fault) = self.control.fault() {
            self.conclude(|state| state.best_guess(fault, self.rank));
        }
        self.log_report_if_due();
        encode(&Bulletin { is_final: true, ..self.bulletin(&self.state.lock()) })
    }
}
