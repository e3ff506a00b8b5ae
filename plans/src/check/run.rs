//! One launch on all ranks. Each block runs as far as it can, in turn.
//!
//! Where each counter has one block at each end, what a wait learns does not depend on the order of the blocks. So if
//! one order ends without a race, all do, with the same results.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use super::clock::{Clock, Stamp, Thread, Time};
use super::layout::Layout;
use super::memory::Memory;
use super::scenario::Scenario;
use super::values::{Datum, Values};
use super::{Defect, Flaw, Note};
use crate::limits;
use crate::program::{Action, Link, LinkKind, Operand, Origin, Program, Step};

pub struct Run<'a> {
    pub program: &'a Program,
    pub scenario: Scenario,
    pub values: Values,
    pub memory: Memory,
    pub threads: Vec<State<'a>>,
    /// By rank, and one more.
    first_threads: Vec<Thread>,
    ports: BTreeMap<(usize, Link), Thread>,
    /// By time: who ran which step.
    pub events: Vec<(Thread, &'a Origin)>,
    pub counters: BTreeMap<Counter, Tokens<'a>>,
    /// By sender, and its end.
    pub fifos: BTreeMap<(usize, Link), VecDeque<Message<'a>>>,
    /// The chunks that a FIFO holds. It grows until it is enough.
    pub room: usize,
    /// By rank and id.
    pub barriers: BTreeMap<(usize, usize), Barrier>,
    /// By owner and thread: the last use of a caller's buffer by a port or another rank, until a block of the owner has
    /// ended after it.
    pub visits: BTreeMap<(usize, Thread), Time>,
    pub notes: BTreeSet<Note>,
    /// Whether what a block learns may depend on the order of the blocks.
    pub is_contended: bool,
    work: usize,
}

#[derive(Default)]
pub struct State<'a> {
    pub rank: usize,
    /// A port has none.
    pub steps: &'a [Step],
    pub next: usize,
    pub iteration: u64,
    /// Within the step: the chunks that have passed its FIFOs, or 1 once it has arrived at its barrier.
    pub progress: usize,
    pub clock: Clock,
    pub published: Vec<(usize, Stamp)>,
    /// Of a port: the block that uses it.
    pub user: Option<Thread>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    /// By sender, and its end.
    Signals(usize, Link),
    Semaphore(usize, usize),
}

#[derive(Default)]
pub struct Tokens<'a> {
    /// Each with whether it comes behind a fence.
    pub given: VecDeque<(Stamp, bool, &'a Origin)>,
    /// How many of a semaphore's first tokens are gone.
    pub initial_taken: usize,
    pub giver: Option<Thread>,
    pub taker: Option<(Thread, &'a Origin)>,
}

/// One chunk.
pub struct Message<'a> {
    pub datum: Datum,
    pub stamp: Stamp,
    pub sender: &'a Origin,
    /// Of the sender's step.
    pub chunks: usize,
}

#[derive(Default)]
pub struct Barrier {
    pub arrived: Vec<Thread>,
    pub users: BTreeSet<Thread>,
}

/// What keeps a step from running.
#[derive(Clone, Copy)]
pub enum Need {
    Message(Link),
    Room,
    Token(Counter),
    Barrier(usize),
    Step { block: usize, step: usize },
    Packets(Operand),
}

pub enum Halt {
    Waits(Need),
    Flawed(Box<Flaw>),
}

impl From<Box<Flaw>> for Halt {
    fn from(flaw: Box<Flaw>) -> Self {
        Self::Flawed(flaw)
    }
}

impl<'a> Run<'a> {
    pub fn new(program: &'a Program, layout: &Layout, scenario: Scenario) -> Self {
        let (mut threads, mut first_threads, mut ports) = (Vec::new(), vec![0], BTreeMap::new());
        for (rank, blocks) in program.ranks.iter().map(|rank| &rank.blocks).enumerate() {
            threads.extend(blocks.iter().map(|steps| State { rank, steps, ..State::default() }));
            let links = blocks.iter().flatten().filter_map(|step| match &step.action {
                Action::Fold(fold) => fold.port,
                Action::Signal { link, .. } | Action::Flush(link) => Some(*link),
                _ => None,
            });
            for link in links.filter(|link| link.kind == LinkKind::Port) {
                ports.entry((rank, link)).or_insert_with(|| {
                    threads.push(State { rank, ..State::default() });
                    threads.len() as Thread - 1
                });
            }
            first_threads.push(threads.len() as Thread);
        }
        let mut values = Values::default();
        Self {
            program,
            scenario,
            memory: Memory::new(layout, scenario, &mut values),
            values,
            threads,
            first_threads,
            ports,
            events: Vec::new(),
            counters: BTreeMap::new(),
            fifos: BTreeMap::new(),
            room: 1,
            barriers: BTreeMap::new(),
            visits: BTreeMap::new(),
            notes: BTreeSet::new(),
            is_contended: false,
            work: 0,
        }
    }

    pub fn finish(&mut self) -> Result<(), Box<Flaw>> {
        let mut busy: Vec<(Thread, _)> = (0..self.threads.len() as Thread).map(|thread| (thread, None)).collect();
        let mut random = fastrand::Rng::with_seed(self.scenario.order);
        while !busy.is_empty() {
            match self.scenario.order {
                0 => {}
                1 => busy.sort_by_key(|&(thread, _)| std::cmp::Reverse(thread)),
                _ => random.shuffle(&mut busy),
            }
            let mut has_moved = false;
            for (thread, need) in &mut busy {
                let before = self.position(*thread);
                *need = self.advance(*thread)?;
                has_moved |= self.position(*thread) != before;
            }
            busy.retain(|(_, need)| need.is_some());
            if has_moved || busy.is_empty() {
                continue;
            }
            if !busy.iter().any(|(_, need)| matches!(need, Some(Need::Room))) {
                return Err(
                    self.deadlock(busy.into_iter().filter_map(|(thread, need)| Some((thread, need?))).collect())
                );
            }
            self.room += 1;
        }
        self.check_nothing_is_left()
    }

    fn position(&self, thread: Thread) -> (usize, u64, usize) {
        let State { next, iteration, progress, .. } = self.threads[thread as usize];
        (next, iteration, progress)
    }

    fn advance(&mut self, thread: Thread) -> Result<Option<Need>, Box<Flaw>> {
        while let State { steps, next, .. } = self.threads[thread as usize]
            && let Some(step) = steps.get(next)
        {
            self.spend(1, &step.origin)?;
            match self.step(thread, step) {
                Ok(()) => self.state(thread).next = self.state(thread).next.wrapping_add(1),
                Err(Halt::Waits(need)) => return Ok(Some(need)),
                Err(Halt::Flawed(flaw)) => return Err(flaw),
            }
        }
        self.retire(thread);
        Ok(None)
    }

    /// An access to memory costs [`Self::ACCESS`], and a look at a counter 1.
    pub fn spend(&mut self, work: usize, origin: &Origin) -> Result<(), Box<Flaw>> {
        self.work += work;
        if self.work > limits::ACCESSES * Self::ACCESS {
            let cause = format!("checking it takes more than the limit of {} accesses", limits::ACCESSES);
            return Err(Defect::TooLarge(cause).at(*origin));
        }
        Ok(())
    }

    pub const ACCESS: usize = 8;

    pub fn state(&mut self, thread: Thread) -> &mut State<'a> {
        &mut self.threads[thread as usize]
    }

    pub fn threads_of(&self, rank: usize) -> Range<Thread> {
        self.first_threads[rank]..self.first_threads[rank + 1]
    }

    pub fn block(&self, rank: usize, block: usize) -> Option<Thread> {
        (block < self.program.ranks[rank].blocks.len()).then(|| self.first_threads[rank] + block as Thread)
    }

    pub fn stamp(&self, thread: Thread) -> Stamp {
        Stamp { clock: self.threads[thread as usize].clock.clone(), thread, time: self.events.len() as Time }
    }

    pub fn join(&mut self, thread: Thread, stamp: &Stamp, is_fenced: bool) {
        if stamp.thread != thread {
            self.work += self.state(thread).clock.join(stamp, is_fenced) / 32;
        }
    }

    /// The thread that carries out a block's request on a channel. A port does so behind all that the block has done.
    pub fn agent(&mut self, thread: Thread, link: Option<Link>) -> Thread {
        let rank = self.state(thread).rank;
        let Some(&port) = link.and_then(|link| self.ports.get(&(rank, link))) else { return thread };
        self.is_contended |= *self.state(port).user.get_or_insert(thread) != thread;
        self.join(port, &self.stamp(thread), true);
        port
    }
}
