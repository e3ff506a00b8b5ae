//! One rank's part in agreeing on a new communicator. It knows neither sockets nor clocks.
//!
//! The lowest rank that is not lost leads, and the others watch it. It asks each of them, in turn for each stage:
//!
//! 1. *Roll call*: they stop listening to earlier leaders, and tell of the proposal that they hold.
//! 2. *Join*: all try a new communicator. If a rank is lost meanwhile, the roll is called again.
//! 3. *Accept*: all have joined. From now on a later leader finishes this proposal rather than make another.
//! 4. *End*: all have accepted, and may leave. A later leader needs none of those who have.
//!
//! So this is Paxos, with the leader's rank as ballot. Its quorum is all ranks that are not certainly gone or, if there
//! is any doubt of that, a majority.

use std::collections::BTreeSet;

use super::message::{Answer, Ballot, Held, Losses, Outcome, Proposal, Question, Setback};

/// So many joins in a row may fail with no rank lost.
const MAX_FRUITLESS_JOINS: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// Whoever is left.
    Survivors,
    /// All who take part.
    Everyone,
}

enum Stage {
    /// Watches so many of the lowest ranks.
    Following(usize),
    /// With the latest proposal that anyone holds.
    RollCall(Option<Held>),
    Joining(Proposal),
    Accepting(Proposal),
    Announcing,
    Over,
}

pub struct Agreement {
    own: usize,
    ranks: usize,
    goal: Goal,
    losses: Losses,
    held: Option<Held>,
    /// How this rank's join of the held proposal has ended.
    joined: Option<Result<(), String>>,
    outcome: Option<Outcome>,
    stage: Stage,
    /// Counts the reasons to ask everyone anew.
    epoch: u64,
    awaited: BTreeSet<usize>,
    late: BTreeSet<usize>,
    roll_calls: u32,
    fruitless_joins: u32,
}

impl Agreement {
    pub fn new(own: usize, ranks: usize, goal: Goal) -> Self {
        let mut agreement = Self {
            own,
            ranks,
            goal,
            losses: Losses::default(),
            held: None,
            joined: None,
            outcome: None,
            stage: Stage::Over,
            epoch: 0,
            awaited: BTreeSet::new(),
            late: BTreeSet::new(),
            roll_calls: 0,
            fruitless_joins: 0,
        };
        agreement.follow(1);
        agreement
    }

    /// Those who are to be asked, again and again, until they are no longer among these.
    pub fn awaited(&self) -> &BTreeSet<usize> {
        &self.awaited
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn question(&self) -> Question {
        match (&self.stage, &self.outcome) {
            (_, Some(outcome)) => Question::End(outcome.clone()),
            (Stage::RollCall(_), _) => Question::RollCall(self.losses.clone()),
            (Stage::Joining(proposal), _) => Question::Join(proposal.clone()),
            (Stage::Accepting(proposal), _) => Question::Accept(self.ballot(), proposal.clone(), self.losses.clone()),
            _ => Question::Watch,
        }
    }

    /// The proposal that this rank is to join now, in place of any earlier one.
    pub fn to_join(&self) -> Option<&Proposal> {
        self.held.as_ref().filter(|_| self.joined.is_none() && self.outcome.is_none()).map(|held| &held.proposal)
    }

    pub fn accepted(&self) -> Option<&Proposal> {
        self.held.as_ref().filter(|held| held.is_accepted).map(|held| &held.proposal)
    }

    pub fn report_join(&mut self, origin: Ballot, outcome: Result<(), String>) {
        if self.to_join().is_some_and(|proposal| proposal.origin == origin) {
            self.joined = Some(outcome);
            // The leader hears of it sooner for being watched.
            self.epoch += u64::from(matches!(self.stage, Stage::Following(_)));
        }
    }

    /// A proposal is the one that this rank has joined last.
    pub fn result(&self) -> Option<Outcome> {
        let outcome = self.outcome.clone().filter(|_| matches!(self.stage, Stage::Over))?;
        Some(outcome.and_then(|decided| if self.has_joined(&decided) { Ok(decided) } else { Err(Setback::Excluded) }))
    }

    pub fn answer(&mut self, asker: usize, question: Question) -> Answer {
        match (&self.outcome, question) {
            (Some(Err(setback)), _) if !setback.is_shared() => {
                Answer::Left { is_doubtful: self.losses.is_doubtful || *setback == Setback::Excluded }
            }
            (Some(outcome), _) => Answer::Ended(outcome.clone()),
            // Only a leader's word excludes a rank.
            (None, Question::Watch) if matches!(self.stage, Stage::Following(_)) => Answer::Wait,
            // A decision holds, whoever tells of it.
            (None, Question::End(outcome @ Ok(_))) => self.learn(asker, outcome),
            _ if self.losses.ranks.contains(&asker) => Answer::Shunned,
            (None, Question::Watch) => Answer::Wait,
            (None, Question::End(outcome)) => self.learn(asker, outcome),
            (None, Question::RollCall(losses)) => {
                self.share(&losses);
                Answer::Present { held: self.held.clone(), is_doubtful: self.losses.is_doubtful }
            }
            (None, Question::Join(proposal)) => {
                self.hold(proposal);
                self.joined.clone().map_or(Answer::Wait, |end| end.map_or_else(Answer::CannotJoin, |()| Answer::Yes))
            }
            (None, Question::Accept(ballot, proposal, losses)) => {
                self.share(&losses);
                if self.accept(ballot, proposal) { Answer::Yes } else { Answer::Left { is_doubtful: true } }
            }
        }
    }

    /// `epoch` is that of the question.
    pub fn hear(&mut self, peer: usize, epoch: u64, answer: Answer) {
        if epoch != self.epoch || !self.awaited.contains(&peer) {
            return;
        }
        self.late.remove(&peer);
        match (answer, &mut self.stage) {
            (_, Stage::Announcing) | (Answer::Yes, Stage::Joining(_) | Stage::Accepting(_)) => {
                self.awaited.remove(&peer);
            }
            (Answer::Late, _) => _ = self.late.insert(peer),
            (Answer::Ended(outcome), _) => _ = self.learn(peer, outcome),
            (Answer::Left { is_doubtful }, _) => self.lose(peer, is_doubtful),
            (Answer::Shunned, Stage::Following(_)) => self.fail(Setback::Excluded),
            (Answer::Shunned, _) => self.lose(peer, true),
            (Answer::Present { held, is_doubtful }, Stage::RollCall(latest)) => {
                let age = |held: &Option<Held>| held.as_ref().map(|held| (held.ballot, held.is_accepted));
                if age(&held) > age(latest) {
                    *latest = held;
                }
                self.losses.is_doubtful |= is_doubtful;
                self.awaited.remove(&peer);
            }
            (Answer::CannotJoin(cause), Stage::Joining(_)) => self.try_again(peer, cause),
            _ => {}
        }
    }

    /// There is doubt unless the peer is certainly gone.
    pub fn lose(&mut self, peer: usize, is_doubtful: bool) {
        self.losses.is_doubtful |= is_doubtful;
        self.late.remove(&peer);
        self.awaited.remove(&peer);
        if self.losses.ranks.insert(peer) {
            self.fruitless_joins = 0;
            match self.stage {
                Stage::Following(width) => self.follow(width),
                Stage::Joining(_) => self.call_roll(),
                _ => {}
            }
        }
    }

    /// This rank has been out of touch, so the others may have gone on without it.
    pub fn doubt(&mut self) {
        self.losses.is_doubtful = true;
    }

    /// The leader is slow to answer. If it is lost, so may be the next ones, and their silences should overlap.
    pub fn widen_watch(&mut self) {
        if let Stage::Following(width) = self.stage
            && width < self.own
        {
            self.follow(2 * width);
        }
    }

    pub fn stop_waiting_for_the_late(&mut self) {
        if !self.late.is_empty() {
            self.fail(Setback::Late(self.late.iter().copied().collect()));
        }
    }

    pub fn fail(&mut self, setback: Setback) {
        match setback {
            Setback::GivenUp if self.outcome.is_some() => self.enter(Stage::Over),
            _ if self.outcome.is_some() => {}
            _ => self.end(Err(setback)),
        }
    }

    /// Goes on as far as it can without hearing more.
    pub fn advance(&mut self, new_id: &dyn Fn() -> Result<Vec<u8>, String>) {
        let mut epoch = None;
        while epoch.replace(self.epoch) != Some(self.epoch) {
            let present = self.ranks - self.losses.ranks.len();
            match &self.stage {
                Stage::RollCall(_) | Stage::Joining(_) | Stage::Accepting(_) if !self.has_quorum() => {
                    self.fail(Setback::Outnumbered { present, ranks: self.ranks });
                }
                Stage::Joining(_) if let Some(Err(cause)) = self.joined.clone() => self.try_again(self.own, cause),
                _ if !self.awaited.is_empty() => {}
                Stage::Following(_) => self.call_roll(),
                Stage::RollCall(Some(latest)) if latest.is_accepted => self.seek_acceptance(latest.proposal.clone()),
                Stage::RollCall(_) => match (self.losses.ranks.first(), self.goal) {
                    (Some(&lost), Goal::Everyone) => self.fail(Setback::Lost(lost)),
                    _ => self.propose(new_id()),
                },
                Stage::Joining(proposal) if self.joined.is_some() => self.seek_acceptance(proposal.clone()),
                Stage::Accepting(proposal) => self.end(Ok(proposal.clone())),
                Stage::Announcing => self.enter(Stage::Over),
                Stage::Joining(_) | Stage::Over => {}
            }
        }
    }

    /// Of two halves, the one with the first rank goes on.
    fn has_quorum(&self) -> bool {
        let Losses { ranks: lost, is_doubtful } = &self.losses;
        self.goal == Goal::Everyone || !is_doubtful || 2 * lost.len() + usize::from(lost.contains(&0)) <= self.ranks
    }

    fn ballot(&self) -> Ballot {
        (self.own, self.roll_calls)
    }

    fn has_joined(&self, proposal: &Proposal) -> bool {
        self.joined == Some(Ok(())) && self.held.as_ref().is_some_and(|held| held.proposal == *proposal)
    }

    fn enter(&mut self, stage: Stage) {
        let others = (0..self.ranks).filter(|rank| *rank != self.own && !self.losses.ranks.contains(rank));
        self.awaited = match stage {
            Stage::Following(width) => others.take_while(|&rank| rank < self.own).take(width).collect(),
            Stage::Over => BTreeSet::new(),
            _ => others.collect(),
        };
        self.late.clear();
        (self.stage, self.epoch) = (stage, self.epoch + 1);
    }

    fn follow(&mut self, width: usize) {
        self.enter(Stage::Following(width));
    }

    /// Takes over a leader's losses, among which are all earlier leaders.
    fn share(&mut self, losses: &Losses) {
        let known = self.losses.ranks.len();
        self.losses.merge(losses);
        if self.losses.ranks.len() > known && matches!(self.stage, Stage::Following(_)) {
            self.follow(1);
        }
    }

    fn call_roll(&mut self) {
        self.roll_calls += 1;
        self.enter(Stage::RollCall(self.held.clone()));
    }

    fn propose(&mut self, id: Result<Vec<u8>, String>) {
        match id.map(|id| Proposal { origin: self.ballot(), losses: self.losses.clone(), id }) {
            Ok(proposal) => {
                self.hold(proposal.clone());
                self.enter(Stage::Joining(proposal));
            }
            Err(cause) => self.fail(Setback::Failed(self.own, cause)),
        }
    }

    fn hold(&mut self, proposal: Proposal) {
        if self.held.as_ref().is_none_or(|held| held.ballot < proposal.origin) {
            self.share(&proposal.losses);
            (self.held, self.joined) = (Some(Held { ballot: proposal.origin, proposal, is_accepted: false }), None);
        }
    }

    /// The likely cause is a loss that the roll call will find.
    fn try_again(&mut self, rank: usize, cause: String) {
        self.fruitless_joins += 1;
        if self.fruitless_joins < MAX_FRUITLESS_JOINS {
            self.call_roll();
        } else {
            self.fail(Setback::Failed(rank, cause));
        }
    }

    fn seek_acceptance(&mut self, proposal: Proposal) {
        if self.accept(self.ballot(), proposal.clone()) {
            self.share(&proposal.losses);
            self.enter(Stage::Accepting(proposal));
        }
    }

    fn accept(&mut self, ballot: Ballot, proposal: Proposal) -> bool {
        if self.has_joined(&proposal) {
            self.held = Some(Held { proposal, ballot, is_accepted: true });
        } else {
            self.fail(Setback::Excluded);
        }
        self.outcome.is_none()
    }

    /// A failure binds no rank that has accepted a proposal, since others may have left with that.
    fn learn(&mut self, teller: usize, outcome: Outcome) -> Answer {
        match outcome {
            Err(setback) if self.accepted().is_some() => {
                self.lose(teller, matches!(setback, Setback::Outnumbered { .. }));
            }
            outcome => self.end(outcome),
        }
        Answer::Yes
    }

    fn end(&mut self, outcome: Outcome) {
        let leads = !matches!(self.stage, Stage::Following(_));
        let concerns_all = outcome.as_ref().err().is_none_or(Setback::is_shared);
        self.outcome = Some(outcome);
        self.enter(if leads && concerns_all { Stage::Announcing } else { Stage::Over });
    }
}
