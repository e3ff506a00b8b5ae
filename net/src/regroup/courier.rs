//! Carries an agreement's questions to the peers, each on a thread of its own, and finds out who is lost.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::sync::mpsc;
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use super::SLICE;
use super::agreement::Goal;
use super::desk::{Records, Reply, Topic};
use super::message::{Answer, Setback};
use crate::call::dial::Miss;
use crate::call::wire::{decode, encode};
use crate::control::message::Opening;
use crate::control::shared::Shared;
use crate::patience::Patience;
use crate::{Departure, Error, Options, UniqueId};

/// Calls at once. Each needs a thread and a descriptor.
const MAX_FRESH_CALLS: usize = 16;
/// With those that are slow, since the silences of a whole machine's ranks should overlap.
const MAX_CALLS: usize = 128;
const SLOW: Duration = Duration::from_millis(200);
/// How long news of a death may take.
const NEWS_LIMIT: Duration = Duration::from_secs(1);
const LEAST_PAUSE: Duration = Duration::from_millis(2);

pub struct Courier<'a> {
    pub shared: &'a Shared,
    pub topic: Topic,
    pub goal: Goal,
    pub own: usize,
    /// The ranks, by position.
    pub members: &'a [usize],
    pub options: &'a Options,
    pub timeout: Duration,
}

enum Report {
    Replied(Reply),
    Lost {
        is_doubtful: bool,
    },
    /// The trouble is on this side.
    Failed(String),
}

struct Call {
    epoch: u64,
    began: Instant,
    /// The peer is to be asked again when it ends.
    is_outdated: bool,
}

impl Courier<'_> {
    /// Until the agreement has a result.
    pub fn run(&self) {
        thread::scope(|scope| self.run_in(scope));
    }

    fn run_in<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        let (desk, (reporter, reports)) = (&self.shared.desk, mpsc::channel());
        let (mut calls, mut due) = (HashMap::<usize, Call>::new(), VecDeque::new());
        let (started, mut epoch) = (Instant::now(), None);
        let (mut epoch_began, mut next_sweep) = (started, started);
        // The longest pause bounds the rate at which all ranks together call their leader.
        let longest_pause = Duration::from_millis(100).max(Duration::from_micros(500) * self.members.len() as u32);
        let least_pause = LEAST_PAUSE.max(Duration::from_micros(250) * self.members.len() as u32);
        let new_id = || UniqueId::new(self.options).map(|id| id.to_bytes().into()).map_err(|error| error.to_string());
        let mut silent = self.silent_ranks();
        loop {
            let is_out_of_touch = self.shared.has_been_out_of_touch();
            let (mut records, now) = (desk.records.lock(), Instant::now());
            let longest_call = calls.values().map(|call| now - call.began).max().unwrap_or_default();
            if is_out_of_touch || longest_call > self.silence_limit() / 2 {
                records.get(self.topic).agreement.doubt();
            }
            for rank in silent.drain(..) {
                let agreement = &mut records.get(self.topic).agreement;
                if rank == self.own { agreement.fail(Setback::Excluded) } else { agreement.lose(rank, true) }
            }
            for (peer, report) in reports.try_iter() {
                let Some(Call { epoch, is_outdated, .. }) = calls.remove(&peer) else { continue };
                self.take(&mut records, peer, epoch, report);
                due.extend(is_outdated.then_some(peer));
            }
            let record = records.get(self.topic);
            let agreement = &mut record.agreement;
            if agreement.awaited().iter().all(|peer| calls.get(peer).is_some_and(|call| now - call.began > SLOW)) {
                agreement.widen_watch();
            }
            if now - started > self.timeout {
                agreement.stop_waiting_for_the_late();
            }
            agreement.advance(&new_id);
            let is_new = epoch.replace(agreement.epoch()) != Some(agreement.epoch());
            if is_new {
                (epoch_began, next_sweep) = (now, now);
                due.clear();
                desk.changed.notify_all();
            }
            if agreement.result().is_some() {
                return;
            }
            if now >= next_sweep && due.is_empty() {
                due.extend(agreement.awaited().iter().filter(|peer| is_new || !calls.contains_key(peer)));
                next_sweep = now + ((now - epoch_began) / 4).clamp(least_pause, longest_pause);
            }
            due.extend(record.callers.drain(..));

            let mut fresh = calls.values().filter(|call| now - call.began < SLOW).count();
            while fresh < MAX_FRESH_CALLS
                && calls.len() < MAX_CALLS
                && let Some(peer) = due.pop_front()
            {
                if let Some(call) = calls.get_mut(&peer) {
                    call.is_outdated = true;
                } else if agreement.awaited().contains(&peer) {
                    let (body, reporter) = (encode(&(self.topic, agreement.question())), reporter.clone());
                    let errand = move || {
                        let _ = reporter.send((peer, self.ask(peer, &body)));
                        let _order = desk.records.lock();
                        desk.changed.notify_all();
                    };
                    match thread::Builder::new().name("anyccl-ask".into()).spawn_scoped(scope, errand) {
                        Ok(_) => {
                            _ = calls.insert(peer, Call { epoch: agreement.epoch(), began: now, is_outdated: false })
                        }
                        Err(error) if calls.is_empty() => agreement.fail(Setback::Failed(self.own, error.to_string())),
                        Err(_) => {}
                    }
                    fresh += 1;
                }
            }
            let alarm = if due.is_empty() { next_sweep.min(now + SLICE) } else { now + SLICE };
            desk.changed.wait_until(&mut records, alarm);
        }
    }

    fn silence_limit(&self) -> Duration {
        self.shared.heartbeat_limit.unwrap_or(self.timeout)
    }

    /// Those that need not be waited for again. Whoever names the ranks that stay may know better.
    fn silent_ranks(&self) -> Vec<usize> {
        let mail = self.shared.mail.lock();
        let silent = mail.departures.iter().filter(|(_, departure)| matches!(departure, Departure::Silent(_)));
        silent.map(|(&rank, _)| rank).filter(|_| self.goal == Goal::Survivors).collect()
    }

    fn take(&self, records: &mut Records, peer: usize, epoch: u64, report: Report) {
        let answer = match report {
            Report::Replied(Ok(answer)) => answer,
            // The peer has yet to finish what this rank has.
            Report::Replied(Err(other)) if records.knows(&other) => Answer::Late,
            Report::Replied(Err(other)) => {
                records.declined.insert(other, self.topic);
                let mismatch = Setback::Mismatch(self.own.min(peer), self.own.max(peer));
                records.get(self.topic).agreement.fail(mismatch);
                Answer::Late
            }
            Report::Lost { .. } if self.goal == Goal::Survivors && records.left_behind.contains(&self.own) => {
                let agreement = &mut records.get(self.topic).agreement;
                agreement.fail(Setback::Excluded);
                return agreement.lose(peer, true);
            }
            Report::Lost { is_doubtful } => return records.get(self.topic).agreement.lose(peer, is_doubtful),
            Report::Failed(cause) => {
                let agreement = &mut records.get(self.topic).agreement;
                agreement.fail(Setback::Failed(self.own, cause));
                return agreement.lose(peer, true);
            }
        };
        records.get(self.topic).agreement.hear(peer, epoch, answer);
    }

    /// Tries for as long as a rank may be silent.
    fn ask(&self, position: usize, body: &[u8]) -> Report {
        let (shared, peer) = (self.shared, self.members[position]);
        let contact = &shared.table.get().expect("a mesh has joined").rows[peer].contact;
        let (looked, waited) = (Cell::new(Instant::now()), Cell::new(Duration::ZERO));
        let is_pointless = || {
            // Time in which this process stood still is not the peer's silence.
            waited.set(waited.get() + looked.replace(Instant::now()).elapsed().min(2 * SLICE));
            waited.get() > self.silence_limit()
                || shared.desk.records.lock().get(self.topic).agreement.result().is_some()
        };
        let (patience, opening) = (Patience::new(Duration::MAX, &is_pointless), encode(&Opening::Regroup(body)));
        let (mut pause, mut own_trouble) = (Duration::from_micros(250), None);
        loop {
            match shared.seat.call(peer, contact, patience).map(|mut line| line.ask(&opening, None, patience)) {
                Ok(Ok(reply)) => {
                    let is_sound = |reply: &Reply| reply.iter().all(|answer| answer.is_sound(self.members.len()));
                    let reply = decode(&reply).ok().filter(is_sound);
                    return reply.map_or(Report::Lost { is_doubtful: true }, Report::Replied);
                }
                // Whatever objects to the secret or the version has taken over the peer's port.
                Err(
                    miss @ (Miss::Gone | Miss::Refused(_) | Miss::Failed(Error::WrongSecret | Error::Version { .. })),
                ) => {
                    // Only the news tells whether it has gone on without this rank and, at an address that has never
                    // worked, whether a firewall has refused.
                    let departure = shared.mail.lock().departures.get(&peer).copied();
                    let is_gone = matches!(departure, Some(Departure::Gone | Departure::Died | Departure::Left));
                    match self.follow_trail(position, patience) {
                        Some(report) => return report,
                        None if departure > Some(Departure::Withdrew) || waited.get() > NEWS_LIMIT => {
                            return Report::Lost { is_doubtful: !is_gone && matches!(miss, Miss::Refused(_)) };
                        }
                        None => {}
                    }
                }
                Err(Miss::Failed(error @ Error::Io(_))) => own_trouble = Some(error.to_string()),
                Ok(Err(_)) | Err(_) => {}
            }
            pause = SLICE.min(2 * pause);
            if patience.sleep(pause).is_err() {
                return own_trouble.map_or(Report::Lost { is_doubtful: true }, Report::Failed);
            }
        }
    }

    /// A peer that has left the old mesh, but answers in the accepted one, knows that to be the result. Without its
    /// word, those whom a leader had not yet told might be too few to go on.
    fn follow_trail(&self, position: usize, patience: Patience<'_>) -> Option<Report> {
        let mut records = self.shared.desk.records.lock();
        let record = records.get(self.topic);
        let (proposal, new) = (record.agreement.accepted()?.clone(), record.trail.0.upgrade()?);
        drop(records);
        let peer = proposal.losses.renumber(position)?;
        new.seat.call(peer, &new.table.get()?.rows.get(peer)?.contact, patience).ok()?;
        Some(Report::Replied(Ok(Answer::Ended(Ok(proposal)))))
    }
}
