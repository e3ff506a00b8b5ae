//! The agreement under seeded schedules, in which ranks die, freeze and are cut off at any step.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::agreement::{Agreement, Goal};
use super::desk::Desk;
use super::message::{Answer, Ballot, Held, Losses, Outcome, Proposal, Question, Setback};
use crate::call::wire::{decode, encode};
use crate::fuzz::encode_all;

enum Leg {
    Out(Question),
    Back(Answer),
}

struct Call {
    peer: usize,
    epoch: u64,
    leg: Leg,
}

#[derive(Default)]
struct Rank {
    /// `None` until it enters.
    agreement: Option<Agreement>,
    calls: Vec<Call>,
    /// The attempts that it has begun to join. Only the last one is still open.
    joins: Vec<Ballot>,
    result: Option<Outcome>,
    /// Its process has ended, or it has dropped the old communicator.
    is_gone: bool,
    is_dead: bool,
    /// Ranks hear only those on their own side.
    side: usize,
    is_frozen: bool,
    is_out_of_touch: bool,
}

struct World {
    ranks: Vec<Rank>,
    goal: Goal,
    rng: Rng,
    messages: usize,
    /// Its joins always fail.
    broken: Option<usize>,
}

impl World {
    fn new(ranks: usize, goal: Goal, seed: u64) -> Self {
        let ranks = (0..ranks).map(|_| Rank::default()).collect();
        Self { ranks, goal, rng: Rng::with_seed(seed), messages: 0, broken: None }
    }

    fn is_over(&self) -> bool {
        self.ranks.iter().all(|rank| rank.is_gone || rank.result.is_some())
    }

    fn step(&mut self) {
        let (count, goal) = (self.ranks.len(), self.goal);
        let own = self.rng.usize(..count);
        let rank = &mut self.ranks[own];
        if rank.is_gone || rank.is_frozen {
            return;
        }
        let agreement = rank.agreement.get_or_insert_with(|| Agreement::new(own, count, goal));
        if rank.is_out_of_touch {
            agreement.doubt();
        }
        agreement.advance(&|| Ok(Vec::new()));
        rank.result = agreement.result();
        match self.rng.u8(..16) {
            choice if rank.result.is_some() => rank.is_gone = choice < 8,
            0 => agreement.widen_watch(),
            1..4 => self.join(own),
            4..8 => {
                let idle = agreement.awaited().iter().filter(|&&peer| rank.calls.iter().all(|call| call.peer != peer));
                if let Some(&peer) = self.rng.choice(idle.collect::<Vec<_>>()) {
                    rank.calls.push(Call { peer, epoch: agreement.epoch(), leg: Leg::Out(agreement.question()) });
                    self.messages += usize::from(!matches!(agreement.question(), Question::Watch));
                }
            }
            _ if rank.calls.is_empty() => {}
            _ => {
                let call = rank.calls.swap_remove(self.rng.usize(..rank.calls.len()));
                self.carry(own, call);
            }
        }
    }

    fn agreement(&mut self, rank: usize) -> &mut Agreement {
        self.ranks[rank].agreement.as_mut().unwrap()
    }

    fn carry(&mut self, own: usize, Call { peer, epoch, leg }: Call) {
        let is_silent = self.ranks[peer].is_frozen || self.ranks[peer].side != self.ranks[own].side;
        let leg = match leg {
            _ if is_silent && self.rng.u8(..4) == 0 => {
                // So long a silence is noticed on its other side too.
                let (side, is_cut) = (self.ranks[peer].side, self.ranks[peer].side != self.ranks[own].side);
                let silent =
                    self.ranks.iter_mut().enumerate().filter(|(at, it)| *at == peer || is_cut && it.side == side);
                silent.for_each(|(_, rank)| rank.is_out_of_touch = true);
                return self.agreement(own).lose(peer, true);
            }
            leg if is_silent => leg,
            Leg::Out(_) if self.ranks[peer].is_gone => {
                let accepted = self.agreement(own).accepted().cloned().map(Ok);
                match accepted.filter(|it| !self.ranks[peer].is_dead && self.ranks[peer].result.as_ref() == Some(it)) {
                    Some(outcome) => Leg::Back(Answer::Ended(outcome)),
                    None => return self.agreement(own).lose(peer, false),
                }
            }
            Leg::Out(question) => {
                assert!(question.is_sound(peer, self.ranks.len()));
                Leg::Back(self.ranks[peer].agreement.as_mut().map_or(Answer::Late, |it| it.answer(own, question)))
            }
            Leg::Back(answer) => return self.agreement(own).hear(peer, epoch, answer),
        };
        self.ranks[own].calls.push(Call { peer, epoch, leg });
    }

    /// A join can work once all have begun it, and can fail once any has dropped out. Often it can do either.
    fn join(&mut self, own: usize) {
        let Some(proposal) = self.agreement(own).to_join().cloned() else { return };
        if self.ranks[own].joins.last() != Some(&proposal.origin) {
            return self.ranks[own].joins.push(proposal.origin);
        }
        let members = || self.ranks.iter().enumerate().filter(|(at, _)| !proposal.losses.ranks.contains(at));
        let can_work = members().all(|(at, rank)| rank.joins.contains(&proposal.origin) && self.broken != Some(at));
        let has_quit = |rank: &Rank| rank.is_gone || rank.joins.last() > Some(&proposal.origin);
        let can_fail = self.broken == Some(own) || members().any(|(_, rank)| has_quit(rank));
        if can_fail && self.rng.bool() {
            self.agreement(own).report_join(proposal.origin, Err("it is broken".into()));
        } else if can_work {
            self.agreement(own).report_join(proposal.origin, Ok(()));
        }
    }

    /// `trouble` strikes so many times, at steps spread over a whole agreement. Then all thaws and heals.
    fn run(&mut self, strikes: usize, mut trouble: impl FnMut(&mut Self)) {
        let span = 60 * self.ranks.len().pow(2);
        for _ in 0..strikes {
            (0..self.rng.usize(..span) >> self.rng.u8(..5)).for_each(|_| self.step());
            trouble(self);
        }
        (0..self.rng.usize(..2 * span)).for_each(|_| self.step());
        self.ranks.iter_mut().for_each(|rank| (rank.is_frozen, rank.side) = (false, 0));
        for _ in 0..1000 * span {
            if self.is_over() {
                return;
            }
            self.step();
        }
        panic!("the ranks never finish");
    }

    /// A leader is the likeliest.
    fn victim(&mut self) -> usize {
        let first = self.ranks.iter().position(|rank| !rank.is_gone && !rank.is_frozen).filter(|_| self.rng.bool());
        first.unwrap_or_else(|| self.rng.usize(..self.ranks.len()))
    }

    fn kill(&mut self) -> usize {
        let victim = self.victim();
        (self.ranks[victim].is_gone, self.ranks[victim].is_dead) = (true, true);
        victim
    }

    /// Checks that there is at most one communicator, and returns those who have it.
    fn winners(&self) -> BTreeSet<usize> {
        let made = self.ranks.iter().enumerate().filter_map(|(at, rank)| Some((at, rank.result.clone()?.ok()?)));
        let made: Vec<_> = made.collect();
        for (own, proposal) in &made {
            assert_eq!(*proposal, made[0].1);
            assert!(!proposal.losses.ranks.contains(own));
            assert_eq!(self.ranks[*own].joins.last(), Some(&proposal.origin));
        }
        made.into_iter().map(|(own, _)| own).collect()
    }
}

fn for_each_world(goal: Goal, test: impl Fn(&mut World)) {
    for seed in anyccl_fuzz::seeds(1500) {
        let mut world = World::new(1 + seed as usize % 6, goal, seed);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(&mut world)));
        assert!(outcome.is_ok(), "with seed {seed}");
    }
}

#[test]
fn all_survivors_get_the_same_communicator_whoever_dies() {
    for_each_world(Goal::Survivors, |world| {
        let (strikes, mut dead) = (world.rng.usize(..world.ranks.len()), BTreeSet::new());
        world.run(strikes, |world| _ = dead.insert(world.kill()));
        let winners = world.winners();
        assert!((0..world.ranks.len()).all(|rank| winners.contains(&rank) || dead.contains(&rank)));
    });
}

#[test]
fn wrong_suspicions_never_make_two_communicators() {
    for_each_world(Goal::Survivors, |world| {
        let strikes = world.rng.usize(1..5);
        world.run(strikes, |world| match (world.rng.u8(..5), world.victim()) {
            (0, _) => _ = world.kill(),
            (1, _) => world.ranks.iter_mut().for_each(|rank| (rank.is_frozen, rank.side) = (false, 0)),
            (2, _) => world.ranks.iter_mut().for_each(|rank| rank.side = world.rng.usize(..2)),
            (_, victim) => world.ranks[victim].is_frozen = true,
        });
        world.winners();
    });
}

#[test]
fn a_majority_goes_on_without_a_frozen_rank() {
    for_each_world(Goal::Survivors, |world| {
        let (frozen, ranks) = (world.victim(), world.ranks.len());
        (0..world.rng.usize(..30 * ranks * ranks)).for_each(|_| world.step());
        world.ranks[frozen].is_frozen = true;
        while world.ranks.iter().any(|rank| !rank.is_frozen && rank.result.is_none()) {
            world.step();
        }
        let winners = world.winners();
        assert!(ranks < 3 || (0..ranks).all(|rank| rank == frozen || winners.contains(&rank)), "{frozen} {winners:?}");
        world.run(0, |_| {});
        world.winners();
    });
}

#[test]
fn named_ranks_all_succeed_or_all_hear_of_a_loss() {
    for_each_world(Goal::Everyone, |world| {
        let mut dead = BTreeSet::new();
        world.run(2, |world| _ = dead.insert(world.kill()));
        let (winners, alive) = (world.winners(), (0..world.ranks.len()).filter(|rank| !dead.contains(rank)));
        for result in alive.map(|rank| world.ranks[rank].result.clone().unwrap()) {
            match result {
                Ok(proposal) => assert!(proposal.losses.ranks.is_empty()),
                Err(setback) => assert!(winners.is_empty() && matches!(setback, Setback::Lost(_)), "{setback}"),
            }
        }
    });
}

#[test]
fn a_rank_that_cannot_join_fails_all() {
    for_each_world(Goal::Survivors, |world| {
        let broken = world.victim();
        world.broken = Some(broken);
        world.run(0, |_| {});
        let expected = Some(Err(Setback::Failed(broken, "it is broken".into())));
        assert!(world.ranks.iter().all(|rank| rank.result == expected));
    });
}

#[test]
fn the_leader_asks_each_rank_a_few_times() {
    let mut world = World::new(64, Goal::Survivors, 1);
    world.ranks[0].is_gone = true;
    world.run(0, |_| {});
    assert_eq!(world.winners().len(), 63);
    assert!(world.messages < 10 * 64, "{}", world.messages);
}

#[test]
fn mutated_questions_and_answers_do_no_harm() {
    let losses = Losses { ranks: [0, 3].into(), is_doubtful: false };
    let proposal = Proposal { origin: (1, 1), losses: losses.clone(), id: vec![1, 2] };
    let outcomes = [Ok(proposal.clone()), Err(Setback::Late(vec![1, 2])), Err(Setback::Failed(1, "why".into()))];
    let carry_on = |agreement: &mut Agreement| {
        agreement.advance(&|| Ok(Vec::new()));
        agreement.question();
        let result = agreement.result().and_then(Result::err);
        assert!(result.is_none_or(|setback| setback.rename(|rank| (rank < 4).then_some(rank)).is_some()));
    };

    let open = |desk: &Desk| desk.records.lock().open(vec![0, 1, 2, 3], 2, Goal::Survivors);
    let questions = [
        Question::Watch,
        Question::RollCall(losses.clone()),
        Question::Join(proposal.clone()),
        Question::Accept((1, 1), proposal.clone(), losses),
    ];
    let (questions, topic) = (questions.into_iter().chain(outcomes.clone().map(Question::End)), open(&Desk::default()));
    anyccl_fuzz::fuzz(&encode_all(questions), 5000, |question| {
        let desk = Desk::default();
        open(&desk);
        let reply = desk.answer(2, 1, &[&encode(&topic), question].concat());
        carry_on(&mut desk.records.lock().get(topic).agreement);
        reply.is_ok()
    });

    let held = Some(Held { proposal, ballot: (1, 1), is_accepted: true });
    let answers = [Answer::Present { held, is_doubtful: true }, Answer::CannotJoin("why".into()), Answer::Shunned];
    anyccl_fuzz::fuzz(&encode_all(answers.into_iter().chain(outcomes.map(Answer::Ended))), 5000, |bytes| {
        let Some(answer) = decode::<Answer>(bytes).ok().filter(|answer| answer.is_sound(4)) else { return false };
        let mut leader = Agreement::new(0, 4, Goal::Survivors);
        for peer in [1, 2, 3].repeat(3) {
            carry_on(&mut leader);
            leader.hear(peer, leader.epoch(), answer.clone());
        }
        true
    });
}
