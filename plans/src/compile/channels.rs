//! Gives each message a channel, and pairs the FIFOs that share a block.
//!
//! A step can pass on what it receives only if its block has both FIFOs, and so they have one channel. So a *relay*, in
//! which each message carries just what the one before has made, takes the first channel where it finds such blocks.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::tasks::Task;
use crate::msccl::{FIFO_ROOM, MOST_CHANNELS, MOST_PEERS};

/// Each costs a block on the ranks that use it.
const MOST_CHOSEN: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fifo {
    pub sender: usize,
    pub receiver: usize,
    pub channel: usize,
}

#[derive(Default)]
pub struct Channels {
    /// By task.
    pub fifos: Vec<Option<Fifo>>,
    /// By task: the next of its relay.
    successors: HashMap<usize, usize>,
    /// From the FIFO that a block receives from to the one that it sends to, and back.
    onward: HashMap<Fifo, Fifo>,
    backward: HashMap<Fifo, Fifo>,
}

/// What the channels carry so far.
#[derive(Default)]
struct Load {
    /// The most chunks in a message.
    longest: HashMap<Fifo, usize>,
    /// The rounds in which relays use it.
    relayed: HashMap<Fifo, HashSet<usize>>,
    /// By rank and channel.
    sends: HashMap<(usize, usize), usize>,
    receives: HashMap<(usize, usize), usize>,
}

impl Channels {
    pub fn assign(tasks: &[Task], instances: usize) -> Self {
        let mut channels = Self { fifos: vec![None; tasks.len()], successors: successors(tasks), ..Self::default() };
        let followers: HashSet<_> = channels.successors.values().copied().collect();
        let firsts = (0..tasks.len()).filter(|at| tasks[*at].message.is_some() && !followers.contains(at));
        let relay =
            |first| Vec::from_iter(std::iter::successors(Some(first), |at| channels.successors.get(at).copied()));
        let mut relays: Vec<_> = firsts.map(relay).collect();
        let hint = |relay: &[usize]| tasks[relay[0]].message.as_ref()?.channel;
        relays.sort_by_key(|relay| (hint(relay).is_none(), Reverse(relay.len())));

        let (mut load, choices) = (Load::default(), (MOST_CHANNELS / instances).clamp(1, MOST_CHOSEN));
        for relay in relays {
            let route = |channel| {
                let sender = |task: &Task| task.message.as_ref().map(|message| message.sender);
                let fifo = |&at: &usize| Some(Fifo { sender: sender(&tasks[at])?, receiver: tasks[at].rank, channel });
                Vec::from_iter(relay.iter().filter_map(fifo))
            };
            let cost = |&channel: &usize| {
                let (route, messages) = (route(channel), relay.iter().map(|&at| &tasks[at]));
                let misfits = route.windows(2).filter(|pair| !channels.may_pair(pair[0], pair[1])).count();
                let crowded = route.iter().zip(messages).filter(|&(&fifo, task)| load.is_crowded(fifo, task)).count();
                (route.iter().any(|&fifo| load.is_full(fifo)), misfits + crowded)
            };
            let free = || (0..choices).find(|channel| cost(channel) == (false, 0));
            let route = route(hint(&relay).or_else(free).or_else(|| (0..choices).min_by_key(cost)).unwrap_or(0));
            route.windows(2).for_each(|pair| channels.pair(pair[0], pair[1]));
            for (&at, fifo) in relay.iter().zip(route) {
                channels.fifos[at] = Some(fifo);
                load.add(fifo, &tasks[at], relay.len() > 1);
            }
        }
        // Two ranks that exchange short messages need only a block each.
        let short = BTreeSet::from_iter(load.longest.iter().filter(|it| *it.1 <= FIFO_ROOM).map(|it| *it.0));
        for &fifo in &short {
            let reply = Fifo { sender: fifo.receiver, receiver: fifo.sender, ..fifo };
            if short.contains(&reply) {
                channels.pair(fifo, reply);
            }
        }
        channels
    }

    pub fn count(&self) -> usize {
        self.fifos.iter().flatten().map(|fifo| fifo.channel + 1).fold(1, usize::max)
    }

    fn may_pair(&self, from: Fifo, to: Fifo) -> bool {
        self.onward.get(&from).map_or_else(|| !self.backward.contains_key(&to), |&known| known == to)
    }

    fn pair(&mut self, from: Fifo, to: Fifo) {
        if self.may_pair(from, to) {
            self.onward.insert(from, to);
            self.backward.insert(to, from);
        }
    }

    /// Gives each of these FIFOs a sending block of its own. Returns whether any lacked one.
    pub fn split(&mut self, fifos: &[Fifo]) -> bool {
        let before = self.onward.len();
        for from in fifos.iter().filter_map(|to| self.backward.remove(to)) {
            self.onward.remove(&from);
        }
        self.onward.len() < before
    }

    /// The FIFOs that this rank's block at one end of `fifo` receives from and sends to.
    pub fn block(&self, rank: usize, fifo: Fifo) -> [Option<Fifo>; 2] {
        match fifo.receiver == rank {
            true => [Some(fifo), self.onward.get(&fifo).copied()],
            false => [self.backward.get(&fifo).copied(), Some(fifo)],
        }
    }

    /// The task whose message the same block could send while it does this one.
    pub fn successor(&self, task: usize) -> Option<usize> {
        let (&next, &onward) = (self.successors.get(&task)?, self.onward.get(&self.fifos[task]?)?);
        (self.fifos[next] == Some(onward)).then_some(next)
    }
}

fn successors(tasks: &[Task]) -> HashMap<usize, usize> {
    let messages = || tasks.iter().enumerate().filter_map(|(at, task)| Some((at, task, task.message.as_ref()?)));
    let mut makers: HashMap<_, _> = messages()
        .map(|(at, task, message)| ((&task.results, &task.target, task.moment.round + 1, message.channel), at))
        .collect();
    let mut successors = HashMap::new();
    for (at, task, message) in messages() {
        let maker = makers.remove(&(&message.values, &message.cells, task.moment.round, message.channel));
        successors.extend(maker.map(|maker| (maker, at)));
    }
    successors
}

impl Load {
    /// A circle of relays fits into MSCCL's FIFOs if each carries one chunk in a round. A longer message needs them to itself.
    fn is_crowded(&self, fifo: Fifo, task: &Task) -> bool {
        let is_long = || task.target.len() > 1 || self.longest[&fifo] > 1;
        self.relayed.get(&fifo).is_some_and(|rounds| is_long() || rounds.contains(&task.moment.round))
    }

    fn is_full(&self, fifo: Fifo) -> bool {
        let peers = [self.sends.get(&(fifo.sender, fifo.channel)), self.receives.get(&(fifo.receiver, fifo.channel))];
        !self.longest.contains_key(&fifo) && peers.into_iter().flatten().any(|&peers| peers >= MOST_PEERS)
    }

    fn add(&mut self, fifo: Fifo, task: &Task, is_relayed: bool) {
        let longest = self.longest.entry(fifo).or_insert_with(|| {
            *self.sends.entry((fifo.sender, fifo.channel)).or_default() += 1;
            *self.receives.entry((fifo.receiver, fifo.channel)).or_default() += 1;
            0
        });
        *longest = task.target.len().max(*longest);
        if is_relayed {
            self.relayed.entry(fifo).or_default().insert(task.moment.round);
        }
    }
}
