//! Orders the work of one lane of all ranks, round by round.
//!
//! In a round each rank does all that it can with what it holds and what was sent in earlier rounds, and sends each
//! peer at most one message. A message that is still unused when the next arrives is put aside in memory. So no FIFO
//! ever holds more than two, and since this order of the steps ends, every order does.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::steps::{self, Draft, Drafts, Message, Origin, Task};
use super::uses::{Uses, Way};
use crate::dataflow::{Source, Value};

pub struct Rounds<'a> {
    uses: &'a Uses<'a>,
    ranks: Vec<Rank>,
    /// By fold: the sources that it cannot take yet.
    missing: HashMap<Value, usize>,
}

#[derive(Default)]
struct Rank {
    drafts: Drafts,
    /// The folds that lack nothing, and have yet to be done.
    ready: BTreeSet<Value>,
    /// The message at the head of each peer's FIFO.
    waiting: BTreeMap<usize, Message>,
    /// By peer: the moves of values that are held.
    unsent: BTreeMap<usize, VecDeque<Value>>,
}

impl<'a> Rounds<'a> {
    /// Returns each rank's steps.
    pub fn run(uses: &'a Uses<'a>, values: &[Value]) -> Vec<Vec<Draft>> {
        let ranks = (0..uses.ranks()).map(|_| Rank::default()).collect();
        let mut rounds = Self { uses, ranks, missing: HashMap::new() };
        for &value in values {
            if uses.is_input(value) || (uses.is_move(value) && uses.way(value) == Way::Read) {
                rounds.hold(value, false);
            }
        }
        // The peers wait for the first messages.
        (0..uses.ranks()).for_each(|rank| rounds.send_held(rank));
        let mut active = BTreeSet::from_iter(0..uses.ranks());
        while !active.is_empty() {
            active.iter().for_each(|&rank| rounds.turn(rank));
            for rank in std::mem::take(&mut active) {
                for (peer, message) in std::mem::take(&mut rounds.ranks[rank].drafts.sent) {
                    rounds.deliver(rank, peer, message);
                    active.insert(peer);
                }
                active.extend((!rounds.ranks[rank].unsent.is_empty()).then_some(rank));
            }
        }
        rounds.ranks.into_iter().map(|rank| rank.drafts.all).collect()
    }

    /// The value is in its rank's memory now.
    fn hold(&mut self, value: Value, is_sent: bool) {
        let uses = self.uses;
        if uses.sole_fold(value).is_none() {
            uses.of[value].folds.iter().for_each(|&fold| self.provide(fold));
        }
        for &to in uses.of[value].moves.iter().filter(|_| !is_sent) {
            self.ranks[uses.rank(value)].unsent.entry(uses.rank(to)).or_default().push_back(to);
        }
    }

    fn provide(&mut self, fold: Value) {
        let missing = self.missing.entry(fold).or_insert(self.uses.sources(fold).len());
        *missing -= 1;
        if *missing == 0 {
            self.ranks[self.uses.rank(fold)].ready.insert(fold);
        }
    }

    fn deliver(&mut self, sender: usize, rank: usize, message: Message) {
        if self.ranks[rank].waiting.contains_key(&sender) {
            self.ranks[rank].drafts.close();
            self.carry_out(rank, self.unpacking(rank, sender), false);
        }
        let uses = self.uses;
        message.values.iter().filter_map(|&value| uses.sole_fold(value)).for_each(|fold| self.provide(fold));
        self.ranks[rank].waiting.insert(sender, message);
    }

    fn turn(&mut self, rank: usize) {
        let signals = Vec::from_iter(self.ranks[rank].waiting.extract_if(.., |_, message| message.is_signal));
        signals.iter().flat_map(|(_, message)| &message.values).for_each(|&value| self.hold(value, false));
        let first = self.ranks[rank].drafts.all.len();
        loop {
            self.ranks[rank].drafts.close();
            let mut groups = self.groups(rank);
            if groups.is_empty() {
                let Some(peer) = self.in_the_way(rank) else { break };
                groups.push(self.unpacking(rank, peer));
            }
            groups.into_iter().for_each(|tasks| self.carry_out(rank, tasks, true));
        }
        self.send_held(rank);
        if !signals.is_empty() {
            let drafts = &mut self.ranks[rank].drafts.all;
            drafts.resize_with(drafts.len().max(first + 1), Draft::default);
            drafts[first].waits = signals.into_iter().map(|(peer, _)| peer).collect();
        }
    }

    /// The task that makes a fold, or passes on a part of a message, with every destination that it could have.
    fn task(&self, rank: usize, value: Value) -> Task {
        let (uses, of) = (self.uses, &self.uses.of[value]);
        let origin = |&source: &Value| {
            let in_message = || {
                let peer = uses.is_move(source).then(|| uses.sender(source))?;
                let part = self.ranks[rank].waiting.get(&peer)?.values.iter().position(|&it| it == source)?;
                Some(Origin::Part { peer, part })
            };
            in_message().unwrap_or(Origin::Held(source))
        };
        let sources = match &uses.flow.nodes[value].source {
            Source::Fold(sources) => sources.iter().map(origin).collect(),
            _ => [origin(&value)].into_iter().collect(),
        };
        Task { sources, value, stores: !of.folds.is_empty() || !of.outputs.is_empty(), moves: of.moves.clone() }
    }

    fn unpacking(&self, rank: usize, peer: usize) -> Vec<Task> {
        self.ranks[rank].waiting[&peer].values.iter().map(|&value| self.task(rank, value)).collect()
    }

    /// The sets of tasks that can each be one step now: with a task, those that use the other parts of its messages.
    fn groups(&self, rank: usize) -> Vec<Vec<Task>> {
        let Rank { ready, waiting, .. } = &self.ranks[rank];
        let user = |&value: &Value| self.uses.sole_fold(value).unwrap_or(value);
        // Starting with the nearest rank behind, which was the first to send to this one.
        let messages = waiting.range(..rank).rev().chain(waiting.range(rank..).rev()).map(|(_, message)| message);
        let (mut groups, mut seen) = (Vec::new(), BTreeSet::new());
        for first in messages.flat_map(|message| &message.values).map(user).chain(ready.iter().copied()) {
            let (mut tasks, mut stack, mut is_ready) = (Vec::new(), vec![first], true);
            while let Some(value) = stack.pop() {
                if seen.insert(value) {
                    is_ready &= self.uses.is_move(value) || ready.contains(&value);
                    let task = self.task(rank, value);
                    stack.extend(parts(&task).flat_map(|(peer, _)| &waiting[&peer].values).map(user));
                    tasks.push(task);
                }
            }
            tasks.sort_by_key(|task| parts(task).map(|(_, part)| part).max());
            let mut due = BTreeMap::new();
            let is_in_order =
                tasks.iter().flat_map(parts).all(|(peer, part)| due.insert(peer, part + 1).unwrap_or(0) == part);
            if is_ready && is_in_order && steps::signature(self.uses, only_stored(&tasks).iter()).is_some() {
                groups.push(tasks);
            }
        }
        groups
    }

    /// A message that cannot be used as it is, although part of it is needed. Best one that has a part that is not.
    fn in_the_way(&self, rank: usize) -> Option<usize> {
        let Rank { ready, waiting, .. } = &self.ranks[rank];
        let is_needed = |&value: &Value| self.uses.sole_fold(value).is_none_or(|fold| ready.contains(&fold));
        let needed = waiting.iter().filter(|(_, message)| message.values.iter().any(is_needed));
        needed.min_by_key(|(_, message)| message.values.iter().all(is_needed)).map(|(&peer, _)| peer)
    }

    /// The tasks send their results on if they may and can. Otherwise they store them.
    fn carry_out(&mut self, rank: usize, tasks: Vec<Task>, may_send: bool) {
        let Rank { drafts, ready, waiting, .. } = &mut self.ranks[rank];
        let is_sent = may_send && drafts.place(self.uses, &tasks);
        assert!(is_sent || drafts.place(self.uses, &only_stored(&tasks)), "a group is a step");
        for task in &tasks {
            ready.remove(&task.value);
            parts(task).for_each(|(peer, _)| drop(waiting.remove(&peer)));
        }
        tasks.iter().for_each(|task| self.hold(task.value, is_sent));
    }

    /// Fills the links that are still free in this round.
    fn send_held(&mut self, rank: usize) {
        let (uses, Rank { drafts, unsent, .. }) = (self.uses, &mut self.ranks[rank]);
        let send = |to: Value| {
            let value = uses.sources(to)[0];
            Task {
                sources: [Origin::Held(value)].into_iter().collect(),
                value,
                stores: false,
                moves: [to].into_iter().collect(),
            }
        };
        let mut by_peer = Vec::new();
        for (_, queue) in unsent.iter_mut().filter(|(peer, _)| !drafts.sent.contains_key(peer)) {
            let way = uses.way(queue[0]);
            let count =
                queue.iter().take(steps::most_parts(uses.ranks())).take_while(|&&to| uses.way(to) == way).count();
            by_peer.push(Vec::from_iter(queue.drain(..count).map(send)));
        }
        unsent.retain(|_, queue| !queue.is_empty());
        // Not all ranks are to write to the same peer first.
        by_peer.sort_by_key(|tasks| uses.rank(tasks[0].moves[0]).wrapping_sub(rank));

        // A value that goes to several peers is best read once.
        let mut by_value = Vec::<Task>::new();
        for task in by_peer.iter().flatten() {
            match by_value.iter_mut().find(|known| known.value == task.value) {
                Some(known) => known.moves.push(task.moves[0]),
                None => by_value.push(task.clone()),
            }
        }
        drafts.close();
        if by_value.iter().all(|task| task.moves.len() == 1) || !drafts.place(uses, &by_value) {
            by_peer.iter().for_each(|tasks| assert!(drafts.place(uses, tasks), "a message to a free link is a step"));
        }
    }
}

/// The peer and the number of each part that a task takes.
fn parts(task: &Task) -> impl Iterator<Item = (usize, usize)> {
    task.sources
        .iter()
        .filter_map(|origin| if let Origin::Part { peer, part } = *origin { Some((peer, part)) } else { None })
}

fn only_stored(tasks: &[Task]) -> Vec<Task> {
    tasks.iter().map(|task| Task { stores: true, moves: Default::default(), ..task.clone() }).collect()
}
