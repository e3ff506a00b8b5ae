//! The watching thread's loop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyccl_net::status::Visitor;

use super::cause::Cause;
use super::desk::{Desk, Peer, State};
use super::standing::{Bulletin, encode};
use super::suspicion::{Proof, Suspicion};
use crate::device::Track;
use crate::journal::Wait;
use crate::{Fault, FaultKind, Peers};

/// Between two looks at the journal, and the same once no call has been seen for a second.
const TICK: Duration = Duration::from_millis(100);
const IDLE_TICK: Duration = Duration::from_millis(200);
const IDLE_AFTER: Duration = Duration::from_secs(1);
const WHISPER_INTERVAL: Duration = Duration::from_millis(200);
/// The tick that follows an idle one at whose end the rank was waiting.
const ALERT_TICK: Duration = Duration::from_millis(30);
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
    /// Whether the last look has found a wait, after an idle tick.
    is_alert: bool,
    suspicion: Suspicion,
    sockets_checked: Instant,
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
            is_alert: false,
            suspicion: Suspicion::new(),
            sockets_checked: Instant::now(),
        }
    }

    pub fn run(mut self) {
        while self.rest() {
            if !self.has_stopped {
                self.look();
                self.tend_pipes();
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
        let alarms = [self.suspicion.alarm(), self.is_alert.then(|| Instant::now() + ALERT_TICK)];
        let alarms = alarms.into_iter().flatten().filter(|_| !self.has_stopped);
        let tick = alarms.map(|alarm| alarm.saturating_duration_since(Instant::now())).fold(tick, Duration::min);
        self.desk.changed.wait_while_for(&mut state, |state| !state.has_mail, tick);
        state.has_mail = false;
        !state.is_closing
    }

    fn look(&mut self) {
        let (desk, now) = (self.desk.clone(), Instant::now());
        let (journal, mut state) = (desk.journal(), desk.state.lock());
        let has_begun = state.pulse.look(journal);
        if has_begun {
            (self.has_warned, self.is_overdue) = (false, false);
            self.suspicion.clear();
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
        self.is_alert = state.is_idle && !waits.is_empty();
        drop(state);

        if let Some(cause) = alarm {
            self.stop_for(cause);
        } else if let Some(peer) = missed {
            self.stop_without(peer);
        } else if !has_begun {
            waits.first().inspect(|&&wait| self.mind_the_time(wait, waited));
            match self.suspicion.pursue(&desk, &self.peers, if waited.is_zero() { &[] } else { &waits }) {
                Some(Proof::Disagreement(cause)) => self.stop_for(cause),
                Some(Proof::Forsaken(peer)) => self.stop_without(peer),
                None => {}
            }
        }
    }

    fn tend_pipes(&mut self) {
        let Some((transport, _)) = &self.peers.transport else { return };
        transport.tend();
        let Some(limit) = self.peers.mesh.heartbeat_limit().filter(|&limit| self.sockets_checked.elapsed() > limit / 8)
        else {
            return;
        };
        self.sockets_checked = Instant::now();
        // As long as keepalive probes take.
        let limit = limit.saturating_mul(2);
        if let Some(peer) = self.peers.mesh.lost_socket(limit) {
            let error = format_args!("its TCP connection has had no answer for {limit:?}");
            self.desk.control.raise(self.peers.link_has_failed(peer, &error));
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
