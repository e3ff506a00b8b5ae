//! Gathers the chunks that go the same way at the same moment into one message, sum or copy.

use super::Design;
use super::cells::{Cell, Cells, LateCopy};
use super::timing::{Moment, Timing};
use crate::dataflow::{Source, Value};
use crate::msccl::MOST_COUNT;

/// Writes the sum of its message, if it has one, and its sources. Each list of cells is contiguous.
pub struct Task {
    pub moment: Moment,
    pub rank: usize,
    pub message: Option<Message>,
    pub sources: Vec<Vec<Cell>>,
    pub target: Vec<Cell>,
    pub results: Vec<Value>,
}

pub struct Message {
    pub sender: usize,
    pub channel: Option<usize>,
    batch: Option<usize>,
    pub values: Vec<Value>,
    /// Where the sender has the values. They need not be contiguous.
    homes: Vec<Cell>,
    /// Where it sends them from, after a local copy of those whose home is elsewhere.
    pub cells: Vec<Cell>,
}

/// In the order of their moments.
pub fn gather(design: &Design, timing: &Timing, cells: &mut Cells) -> Vec<Task> {
    let made = timing.needed().filter_map(|value| Task::making(value, design, timing, cells));
    let copy = |&LateCopy { moment, value, to }: &LateCopy| {
        let (rank, sources) = (design.flow.nodes[value].rank, vec![vec![cells.homes[&value]]]);
        Task { moment, rank, message: None, sources, target: vec![to], results: vec![value] }
    };
    let mut tasks: Vec<_> = made.chain(cells.late_copies.iter().map(copy)).collect();

    // What the author has sent together has the first claim on neighbours.
    tasks.sort_by_key(|task| (task.way(), task.batch()));
    tasks.dedup_by(|other, task| task.batch().is_some() && task.batch() == other.batch() && task.pack(other, cells));
    tasks.sort_by_cached_key(|task| {
        let addresses = task.operands().filter_map(|operand| cells.of[operand[0]].address);
        (task.way(), Vec::from_iter(addresses.map(|(buffer, index)| (buffer as u8, index))))
    });
    tasks.dedup_by(|other, task| task.merge(other, cells));
    tasks
}

impl Message {
    /// The local copies that come first, each from and to contiguous cells.
    pub fn copies(&self, cells: &Cells) -> Vec<(&[Cell], &[Cell])> {
        let staged = Vec::from_iter((0..self.homes.len()).filter(|&at| self.homes[at] != self.cells[at]));
        let runs = staged.chunk_by(|&at, &next| next == at + 1 && cells.are_adjacent(self.homes[at], self.homes[next]));
        runs.map(|run| (&self.homes[run[0]..][..run.len()], &self.cells[run[0]..][..run.len()])).collect()
    }
}

impl Task {
    fn making(value: Value, design: &Design, timing: &Timing, cells: &Cells) -> Option<Self> {
        let (nodes, target) = (&design.flow.nodes, *cells.homes.get(&value)?);
        let (moved, held): (Vec<Value>, Vec<Value>) = match &nodes[value].source {
            Source::Input(_) => return None,
            Source::Move(_) => (vec![value], Vec::new()),
            Source::Fold(sources) => sources.iter().partition(|&&source| timing.of[source].is_streamed),
        };
        let message = moved.first().map(|&moved| {
            let (sent, hint) = (nodes[moved].source.values()[0], design.hints[moved]);
            let (sender, homes) = (nodes[sent].rank, vec![cells.homes[&sent]]);
            Message {
                sender,
                channel: hint.channel,
                batch: hint.batch,
                values: vec![sent],
                cells: homes.clone(),
                homes,
            }
        });
        let mut sources: Vec<_> = held.iter().map(|source| vec![cells.homes[source]]).collect();
        if sources.get(1).is_some_and(|second| second[0] == target) {
            sources.swap(0, 1);
        }
        let (moment, rank) = (timing.of[value].made, nodes[value].rank);
        Some(Self { moment, rank, message, sources, target: vec![target], results: vec![value] })
    }

    /// What tasks must have in common to be one.
    fn way(&self) -> impl Ord + use<> {
        (self.moment, self.rank, self.message.as_ref().map(|it| (it.sender, it.channel)), self.sources.len())
    }

    fn batch(&self) -> Option<usize> {
        self.message.as_ref()?.batch
    }

    /// The sender's come last.
    fn operands(&self) -> impl Iterator<Item = &Vec<Cell>> {
        [&self.target].into_iter().chain(&self.sources).chain(self.message.as_ref().map(|message| &message.cells))
    }

    /// Makes the first so many operands of the other task follow these, if the two could be one.
    fn link(&self, other: &Self, operands: usize, cells: &mut Cells) -> bool {
        let seams = self.operands().zip(other.operands()).map(|(own, other)| (own[own.len() - 1], other[0]));
        self.way() == other.way()
            && self.target.len() + other.target.len() <= MOST_COUNT
            && cells.link(seams.take(operands))
    }

    /// Takes in the other task if that costs nothing.
    fn merge(&mut self, other: &mut Self, cells: &mut Cells) -> bool {
        self.link(other, usize::MAX, cells) && self.append(other)
    }

    /// Takes in a message of one chunk, even if the sender must first copy chunks next to each other.
    fn pack(&mut self, other: &mut Self, cells: &mut Cells) -> bool {
        if !self.link(other, 1 + self.sources.len(), cells) {
            return false;
        }
        if let (Some(own), Some(other)) = (&mut self.message, &mut other.message) {
            let last = own.cells.len() - 1;
            if !cells.link([(own.cells[last], other.cells[0])]) && !cells.is_open(own.cells[last]) {
                own.cells.fill_with(|| cells.add(None));
                cells.link(own.cells.windows(2).map(|pair| (pair[0], pair[1])));
            }
            while !cells.link([(own.cells[last], other.cells[0])]) {
                other.cells[0] = cells.add(None);
            }
        }
        self.append(other)
    }

    fn append(&mut self, other: &mut Self) -> bool {
        self.target.append(&mut other.target);
        self.results.append(&mut other.results);
        self.sources.iter_mut().zip(&mut other.sources).for_each(|(own, other)| own.append(other));
        if let (Some(own), Some(other)) = (&mut self.message, &mut other.message) {
            own.values.append(&mut other.values);
            own.homes.append(&mut other.homes);
            own.cells.append(&mut other.cells);
        }
        true
    }
}
