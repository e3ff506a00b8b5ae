//! How a launch can end badly: stuck, or with something left for the next.

use std::collections::BTreeMap;

use super::clock::Thread;
use super::run::{Counter, Need, Run};
use super::sync::opposite;
use super::{Blocked, Defect, Flaw, Note};
use crate::program::{Action, Operand, Origin, Step};

/// A longer chain of waits is cut short.
const MOST_BLOCKED: usize = 8;

impl Run<'_> {
    fn remaining(&self, thread: Thread) -> &[Step] {
        let state = &self.threads[thread as usize];
        // A pipeline's body may run again.
        let end = state.steps[state.next..].iter().find_map(|step| match step.action {
            Action::Repeat { from, .. } => Some(from),
            _ => None,
        });
        &state.steps[end.map_or(state.next, |from| from.min(state.next))..]
    }

    /// Whether the step would give `rank` what it needs.
    fn provides(Step { origin, action }: &Step, rank: usize, need: Need) -> bool {
        match (need, action) {
            (Need::Message(link), Action::Fold(fold)) => {
                fold.sends.map(|it| (origin.rank, it)) == Some(opposite(rank, link))
            }
            (Need::Packets(slot), Action::Fold(fold)) => fold.destinations.iter().any(|&to| {
                Operand { index: slot.index, ..to } == slot && (to.index..to.index + fold.chunks).contains(&slot.index)
            }),
            (Need::Token(counter), &Action::Signal { link, .. }) => counter == Counter::Signals(origin.rank, link),
            (Need::Token(counter), &Action::Release(id)) => counter == Counter::Semaphore(origin.rank, id),
            (Need::Barrier(wanted), &Action::Barrier { id, .. }) => (origin.rank, id) == (rank, wanted),
            (Need::Step { block, step }, Action::Publish) => {
                (origin.rank, origin.block) == (rank, block) && origin.step >= step
            }
            _ => false,
        }
    }

    /// Follows the waits to their cause: a circle, or a step that nothing is left to satisfy.
    pub fn deadlock(&self, stuck: BTreeMap<Thread, Need>) -> Box<Flaw> {
        let origin = |thread: Thread| self.threads[thread as usize].steps[self.threads[thread as usize].next].origin;
        let (mut chain, mut next) = (Vec::new(), stuck.keys().next().copied());
        while let Some(thread) = next.filter(|thread| !chain.contains(thread) && chain.len() < 8 * MOST_BLOCKED) {
            chain.push(thread);
            let (rank, need) = (origin(thread).rank, stuck[&thread]);
            let has_arrived = |other| matches!((need, stuck[&other]), (Need::Barrier(a), Need::Barrier(b)) if a == b);
            let provides = |other| self.remaining(other).iter().any(|step| Self::provides(step, rank, need));
            next = stuck.keys().copied().find(|&other| !has_arrived(other) && provides(other));
        }
        let start = next.map_or(Some(chain.len() - 1), |again| chain.iter().position(|&thread| thread == again));
        let blocked = |&thread: &Thread| {
            let need = describe(origin(thread), stuck[&thread]);
            Blocked {
                at: origin(thread),
                need: if next.is_some() { need } else { need + ", which nothing is left to provide" },
            }
        };
        let chain: Vec<_> = chain[start.unwrap_or(0)..].iter().take(MOST_BLOCKED).map(blocked).collect();
        let first = chain[0].at;
        Defect::Deadlock(chain).at(first)
    }

    /// For a thread that has no steps left. A block's clock is of no further use, and all together would be large.
    pub fn retire(&mut self, thread: Thread) {
        let state = self.state(thread);
        if !state.steps.is_empty() {
            let (rank, clock) = (state.rank, std::mem::take(&mut state.clock));
            let seen = |&(_, visitor): &_, event: &mut _| clock.is_over(visitor, *event);
            self.visits.extract_if((rank, 0)..(rank + 1, 0), seen).for_each(drop);
        }
    }

    pub fn check_nothing_is_left(&mut self) -> Result<(), Box<Flaw>> {
        if let Some((&(_, link), message)) = self.fifos.iter().find_map(|(key, fifo)| Some((key, fifo.front()?))) {
            return Err(Defect::LeftOver(format!("its message on {link} is never received")).at(*message.sender));
        }
        // A counter on which nothing waits can do no harm.
        for (&counter, tokens) in &self.counters {
            let Some((_, taker)) = tokens.taker.filter(|_| tokens.given.len() != tokens.initial_taken) else {
                continue;
            };
            let (cause, origin) =
                match (counter, tokens.given.back().filter(|_| tokens.given.len() > tokens.initial_taken)) {
                    (Counter::Signals(_, link), last) => (format!("its signal on {link} is never awaited"), last),
                    (Counter::Semaphore(_, id), last) => (format!("semaphore {id} does not end as it began"), last),
                };
            return Err(Defect::LeftOver(cause).at(*origin.map_or(taker, |(.., giver)| giver)));
        }
        if !self.visits.is_empty() {
            self.notes.insert(Note::LeavesEarly);
        }
        Ok(())
    }
}

fn describe(waiter: Origin, need: Need) -> String {
    match need {
        Need::Message(link) => format!("a message on {link}"),
        Need::Room => "room in its FIFO".into(),
        Need::Token(Counter::Signals(sender, link)) => format!("a signal on {}", opposite(sender, link).1),
        Need::Token(Counter::Semaphore(_, id)) => format!("semaphore {id}"),
        Need::Barrier(id) => format!("more blocks of rank {} at barrier {id}", waiter.rank),
        Need::Step { block, step } => format!("block {block} to publish step {step} or a later one"),
        Need::Packets(operand) => operand.to_string(),
    }
}
