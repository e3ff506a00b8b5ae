//! What becomes of each value, and how each move is made.

use anyccl_core::schedule::Step;
use smallvec::SmallVec;

use crate::dataflow::{Dataflow, Source, Value};

/// How far a schedule goes into the peers' buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Fifos,
    Writes,
    ReadsAndWrites,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Fifo,
    /// The receiver reads the sender's input.
    Read,
    /// The sender writes the receiver's output, which has no further use.
    Write,
    /// Likewise, and signals so that the receiver can use it.
    WriteAndSignal,
}

#[derive(Clone, Default)]
pub struct Use {
    /// Once for each time that it is a source.
    pub folds: SmallVec<[Value; 2]>,
    /// Those that its rank must make, to the nearest rank ahead first.
    pub moves: SmallVec<[Value; 2]>,
    pub outputs: SmallVec<[usize; 1]>,
    /// Its first input's.
    pub chunk: usize,
    /// How many inputs it adds up.
    terms: usize,
}

pub struct Uses<'a> {
    pub flow: &'a Dataflow,
    pub reach: Reach,
    /// Whether it is a collective that reduces.
    pub reduces: bool,
    /// By value.
    pub of: Vec<Use>,
    /// Whether any rank uses the buffers of another.
    pub has_visits: bool,
}

impl<'a> Uses<'a> {
    pub fn new(flow: &'a Dataflow, reduces: bool, reach: Reach) -> Self {
        let mut uses = Self { flow, reach, reduces, of: vec![Use::default(); flow.nodes.len()], has_visits: false };
        for (chunk, value) in flow.outputs.iter().flat_map(|outputs| outputs.iter().enumerate()) {
            value.iter().for_each(|&value| uses.of[value].outputs.push(chunk));
        }
        for (value, node) in flow.nodes.iter().enumerate() {
            let sources = node.source.values();
            (uses.of[value].chunk, uses.of[value].terms) = match node.source {
                Source::Input(chunk) => (chunk, 1),
                _ => (
                    uses.of[sources[0]].chunk,
                    sources.iter().fold(0, |sum: usize, &it| sum.saturating_add(uses.of[it].terms)),
                ),
            };
            match node.source {
                Source::Fold(_) => sources.iter().for_each(|&source| uses.of[source].folds.push(value)),
                Source::Move(from) => {
                    let way = uses.way(value);
                    uses.has_visits |= way != Way::Fifo;
                    uses.of[from].moves.extend((way != Way::Read).then_some(value));
                }
                Source::Input(_) => {}
            }
        }
        for (node, of) in flow.nodes.iter().zip(&mut uses.of) {
            of.moves.sort_by_key(|&to| flow.nodes[to].rank.wrapping_sub(node.rank));
        }
        uses
    }

    pub fn ranks(&self) -> usize {
        self.flow.outputs.len()
    }

    pub fn rank(&self, value: Value) -> usize {
        self.flow.nodes[value].rank
    }

    pub fn sources(&self, value: Value) -> &'a [Value] {
        self.flow.nodes[value].source.values()
    }

    pub fn is_input(&self, value: Value) -> bool {
        matches!(self.flow.nodes[value].source, Source::Input(_))
    }

    pub fn is_move(&self, value: Value) -> bool {
        matches!(self.flow.nodes[value].source, Source::Move(_))
    }

    /// Of a move.
    pub fn sender(&self, value: Value) -> usize {
        self.rank(self.sources(value)[0])
    }

    /// Of a move, once its uses are known. Where it has the choice, a rank writes: a store need not wait for an answer.
    pub fn way(&self, value: Value) -> Way {
        let Use { folds, moves, outputs, .. } = &self.of[value];
        match (self.reach, outputs.len()) {
            (Reach::ReadsAndWrites, 0) if self.is_input(self.sources(value)[0]) => Way::Read,
            (Reach::Fifos, _) | (_, 0) => Way::Fifo,
            (_, 1) if folds.is_empty() && moves.is_empty() => Way::Write,
            _ => Way::WriteAndSignal,
        }
    }

    /// The fold that is the only use of a value that arrives in a FIFO, and so can take it from there.
    pub fn sole_fold(&self, value: Value) -> Option<Value> {
        let Use { folds, moves, outputs, .. } = &self.of[value];
        let is_sole = folds.len() == 1 && moves.is_empty() && outputs.is_empty();
        (is_sole && self.is_move(value) && self.way(value) == Way::Fifo).then(|| folds[0])
    }

    /// Whether it is the fold that brings together the contributions of all ranks.
    pub fn completes(&self, value: Value) -> bool {
        self.reduces && self.sources(value).len() > 1 && self.of[value].terms == self.ranks()
    }

    /// No rank leaves while a peer is in its buffers, or has yet to look at its offer.
    pub fn closing(&self, rank: usize) -> Vec<Step> {
        let peers = || Vec::from_iter((1..self.ranks()).map(|distance| (rank + distance) % self.ranks()));
        let steps = || {
            vec![Step::new(Vec::new(), Vec::new(), peers(), false), Step::new(peers(), Vec::new(), Vec::new(), false)]
        };
        if self.has_visits { steps() } else { Vec::new() }
    }
}
