//! The watching thread's loop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyccl_net::status::Visitor;

use super::cause::Cause;
use super::desk::{Desk, Peer, State};
use super::inquiry::{Circle, Finding, Inquiry};
use super::standing::{Bulletin, encode};
use crate::device::Track;
use crate::journal::Wait;
use crate::{Fault, FaultKind, Peers};

/// Between two looks at the journal, and the same once no call has been seen for a second.
const TICK: Duration = Duration::from_millis(100);
const IDLE_TICK: Duration = Duration::from_millis(200);
const IDLE_AFTER: Duration = Duration::from_secs(1);
const WHISPER_INTERVAL: Duration = Duration::from_millis(200);
/// Longer in a large communicator, where all ranks may be asking one.
const INQUIRY_INTERVAL: Duration = Duration::from_millis(180);
const INQUIRY_INTERVAL_PER_RANK: Duration = Duration::from_millis(1);
/// A rank that is frozen holds up the other duties for this long.
const INQUIRY_LIMIT: Duration = Duration::from_millis(300);
/// How long a circle must last. It leaves time for what is on its way through the network.
const CIRCLE_AGE: Duration = Duration::from_millis(180);
/// A survey this recent serves again, so ranks that want one at about the same time share it.
const SURVEY_AGE: Duration = Duration::from_millis(100);
const SURVEY_LIMIT: Duration = Duration::from_secs(1);
/// Two signs of calls so far apart, and no further, show that a rank is not just finishing what a dead one completed.
const BUSY_SPAN: std::ops::Range<Duration> = Duration::from_millis(50)..Duration::from_millis(350);

/// What a survey is for.
enum Purpose {
    Visit(Visitor),
    Report,
    Warning(Wait),
    Timeout(Wait, Duration),
}

pub struct Watcher {
    desk: Arc<Desk>,
    peers: Arc<Peers>,
    /// The last that this rank has answered.
    survey: u64,
    /// Each with its survey and deadline.
    pending: Vec<(u64, Instant, Purpose)>,
    has_stopped: bool,
    /// Of the current wait.
    has_warned: bool,
    is_overdue: bool,
    next_whisper: Instant,
    next_inquiry: Instant,
    suspicion: Option<Circle>,
}

impl Watcher {
    pub fn new(desk: Arc<Desk>, peers: Arc<Peers>) -> Self {
        Self {
            desk,
            peers,
            survey: 0,
            pending: Vec::new(),
            has_stopped: false,
            has_warned: false,
            is_overdue: false,
            next_whisper: Instant::now(),
            next_inquiry: Instant::now(),
            suspicion: None,
        }
    }

    pub fn run(mut self) {
        while self.rest() {
            if !self.has_stopped {
                self.look();
                self.notice_stop();
            }
            self.attend_surveys();
        }
    }

    /// False if it is to end.
    fn rest(&self) -> bool {
        let mut state = self.desk.state.lock();
        let is_quiet = state.pulse.activity[0].is_none_or(|time| time.elapsed() > IDLE_AFTER);
        state.is_idle = is_quiet && self.pending.is_empty() && (self.has_stopped || !state.ledger.has_news);
        let tick = if state.is_idle { IDLE_TICK } else { TICK };
        self.desk.changed.wait_while_for(&mut state, |state| !state.has_mail, tick);
        state.has_mail = false;
        !state.is_closing
    }

    fn look(&mut self) {
        let (desk, now) = (self.desk.clone(), Instant::now());
        let (journal, mut state) = (desk.journal(), desk.state.lock());
        if state.pulse.look(journal) {
            (self.has_warned, self.is_overdue, self.suspicion) = (false, false, None);
        }
        let conflict = state.ledger.add(journal.calls(Track::Collectives).map(|call| (desk.rank, call)), desk.ranks);
        state.sound_alarm(conflict);
        if now >= self.next_whisper
            && let Some(news) = state.ledger.take_news()
        {
            self.peers.mesh.whisper(encode(&news));
            self.next_whisper = now + WHISPER_INTERVAL;
        }
        let (waits, waited) = (state.pulse.waits(journal), state.pulse.waited);
        let (alarm, missed) = (state.alarm.clone(), missed_rank(&state, &waits));
        drop(state);

        if let Some(cause) = alarm {
            self.stop_for(cause);
        } else if let Some(peer) = missed {
            self.stop_without(peer);
        } else if let Some(&wait) = waits.first() {
            self.mind_the_time(wait, waited);
            if !waited.is_zero() && now >= self.next_inquiry && waits.iter().any(|wait| wait.call.is_transfer()) {
                self.inquire();
            }
        }
    }

    fn stop_for(&self, cause: Cause) {
        // The verdict first, since the fault says only that this rank has given up.
        self.desk.conclude(|_| cause);
        self.desk.control.abort();
    }

    fn stop_without(&self, peer: usize) {
        self.desk.control.raise(Fault { kind: FaultKind::PeerDeparted, rank: self.desk.rank, peer });
    }

    fn mind_the_time(&mut self, wait: Wait, waited: Duration) {
        let config = self.peers.team.config();
        let (warning, limit) = (config.late_warning, config.call_timeout.filter(|&limit| waited >= limit));
        if waited >= warning
            && !std::mem::replace(&mut self.has_warned, true)
            && !another_rank_warns(&self.desk.state.lock(), self.desk.rank, wait)
        {
            self.call_survey(Purpose::Warning(wait));
        }
        if let Some(limit) = limit.filter(|_| !std::mem::replace(&mut self.is_overdue, true)) {
            self.call_survey(Purpose::Timeout(wait, limit));
        }
    }

    fn inquire(&mut self) {
        let spacing = INQUIRY_INTERVAL_PER_RANK * self.desk.ranks as u32;
        let finding = Inquiry::new(&self.desk, &self.peers, Instant::now() + INQUIRY_LIMIT + spacing).trace();
        let (now, earlier) = (Instant::now(), self.suspicion.take());
        self.next_inquiry = now + INQUIRY_INTERVAL.max(spacing);
        match finding {
            None => {}
            Some(Finding::Forsaken(peer)) => self.stop_without(peer),
            Some(Finding::Circle(circle)) => {
                self.next_inquiry = now + CIRCLE_AGE;
                match earlier.as_ref().and_then(|earlier| circle.confirms(earlier)) {
                    Some(true) => self.stop_for(circle.into_cause(self.desk.ranks)),
                    Some(false) => self.suspicion = earlier,
                    None => self.suspicion = Some(circle),
                }
            }
        }
    }

    /// Tells the others that this rank has stopped, and why.
    fn notice_stop(&mut self) {
        let Some(fault) = self.desk.control.fault() else { return };
        self.has_stopped = true;
        self.peers.withdraw();
        self.desk.judge(fault, &self.peers);
        if self.desk.state.lock().report_is_due {
            self.call_survey(Purpose::Report);
        }
        self.post();
    }

    fn post(&mut self) {
        let bulletin = self.desk.bulletin(&self.desk.state.lock());
        self.survey = bulletin.survey;
        self.peers.mesh.post(encode(&bulletin));
    }

    fn call_survey(&mut self, purpose: Purpose) {
        let (survey, since) = &mut self.desk.state.lock().survey;
        if since.is_none_or(|since| since.elapsed() > SURVEY_AGE) {
            (*survey, *since) = (survey.saturating_add(1), Some(Instant::now()));
        }
        self.pending.push((*survey, Instant::now() + SURVEY_LIMIT, purpose));
    }

    fn attend_surveys(&mut self) {
        let desk = self.desk.clone();
        let visitors = std::mem::take(&mut desk.state.lock().visitors);
        visitors.into_iter().for_each(|visitor| self.call_survey(Purpose::Visit(visitor)));
        if desk.state.lock().survey.0 > self.survey {
            self.post();
        }
        let is_over = |(survey, deadline, _): &mut (u64, Instant, Purpose)| {
            let state = desk.state.lock();
            let mut others = state.peers.iter().enumerate().filter(|&(rank, _)| rank != desk.rank);
            Instant::now() >= *deadline || others.all(|(_, peer)| peer.has_answered(*survey))
        };
        for (survey, _, purpose) in self.pending.extract_if(.., is_over).collect::<Vec<_>>() {
            self.use_survey(survey, purpose);
        }
    }

    fn use_survey(&mut self, survey: u64, purpose: Purpose) {
        let desk = self.desk.clone();
        let describe = |wait, time| desk.describe_wait(&mut desk.state.lock(), wait, time, survey);
        let still_waits = |earlier: Wait| {
            let waits = desk.state.lock().pulse.waits(desk.journal());
            desk.control.fault().is_none() && waits.iter().any(|wait| wait.call == earlier.call)
        };
        match purpose {
            Purpose::Visit(visitor) => {
                let report = desk.report(&mut desk.state.lock(), survey);
                visitor.answer(&report);
            }
            Purpose::Report => desk.log_report_if_due(),
            Purpose::Warning(wait) if still_waits(wait) => {
                if !another_rank_warns(&desk.state.lock(), desk.rank, wait) {
                    log::warn!("{}", describe(wait, self.peers.team.config().late_warning));
                }
            }
            Purpose::Timeout(wait, limit) if still_waits(wait) => self.stop_for(Cause::Overdue(describe(wait, limit))),
            // The wait may yet show again.
            Purpose::Warning(_) => self.has_warned = false,
            Purpose::Timeout(..) => self.is_overdue = false,
        }
    }
}

/// A rank that has departed, and without which this one cannot go on, neighbour or not.
fn missed_rank(state: &State, waits: &[Wait]) -> Option<usize> {
    let has_shirked = |&rank: &usize| {
        let standing = &state.peers[rank].bulletin.standing;
        waits.iter().any(|wait| !wait.call.is_transfer() && !standing.has_begun_collective(wait.call.number))
    };
    let is_busy = state.pulse.is_active()
        && matches!(state.pulse.activity, [Some(last), Some(before)] if BUSY_SPAN.contains(&(last - before)));
    state.first_to_stop.filter(has_shirked).or_else(|| state.confirmed_death().filter(|_| is_busy))
}

/// Of the ranks that wait in one collective, the lowest speaks for all.
fn another_rank_warns(state: &State, rank: usize, wait: Wait) -> bool {
    let is_in_it = |Peer { bulletin: Bulletin { standing, .. }, .. }: &Peer| {
        let cannot_be_done = wait.call.needs_all() && standing.has_begun_collective(wait.call.number);
        cannot_be_done || standing.awaited_collective() == Some(wait.call.number)
    };
    !wait.call.is_transfer() && state.peers[..rank].iter().any(is_in_it)
}
