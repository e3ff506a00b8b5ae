//! Packs one rank's tasks into steps, with at most one message to each peer in a round.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::uses::{Uses, Way};
use crate::dataflow::Value;

/// Both fit a GPU's step, with a wait and a signal for every peer. A single fold may have more operands.
const MOST_FOLDS: usize = 64;
const MOST_OPERANDS: usize = 128;

/// More parts would make the tiles of all steps too short.
const MOST_PARTS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// In memory.
    Held(Value),
    Part {
        peer: usize,
        part: usize,
    },
}

/// A fold whose operands have no place yet.
#[derive(Clone)]
pub struct Task {
    pub sources: SmallVec<[Origin; 2]>,
    pub value: Value,
    pub stores: bool,
    pub moves: SmallVec<[Value; 2]>,
}

/// A step whose operands have no place yet.
#[derive(Default)]
pub struct Draft {
    pub waits: Vec<usize>,
    pub tasks: Vec<Task>,
    pub completes: bool,
}

/// Either the parts of a message, or the values for which it is the signal.
pub struct Message {
    pub values: Vec<Value>,
    pub is_signal: bool,
    draft: usize,
}

/// What a rank has done so far.
#[derive(Default)]
pub struct Drafts {
    pub all: Vec<Draft>,
    /// Those from here on are independent, and so can take more tasks.
    open: usize,
    /// Of this round, by peer.
    pub sent: BTreeMap<usize, Message>,
}

pub fn most_parts(ranks: usize) -> usize {
    (MOST_FOLDS / ranks).clamp(1, MOST_PARTS)
}

/// What the folds of a step must have in common, if these tasks can be one step.
pub fn signature<'t>(uses: &Uses<'_>, tasks: impl Iterator<Item = &'t Task>) -> Option<(usize, usize, bool)> {
    let of = |task: &Task| {
        let completes = task.sources.len() > 1 && uses.completes(task.value);
        (task.sources.len(), usize::from(task.stores) + task.moves.len(), completes)
    };
    let mut signatures = tasks.map(of);
    let first = signatures.next()?;
    let most_folds = (MOST_OPERANDS / (first.0 + first.1)).clamp(1, MOST_FOLDS);
    signatures.enumerate().all(|(at, other)| other == first && at + 1 < most_folds).then_some(first)
}

impl Drafts {
    /// What comes after this may depend on what came before.
    pub fn close(&mut self) {
        self.open = self.all.len();
    }

    /// Puts all the tasks into one step, unless they are unlike or a link that they need is taken.
    pub fn place(&mut self, uses: &Uses<'_>, tasks: &[Task]) -> bool {
        let fits = |&draft: &usize| {
            let present = self.all.get(draft).map_or(&[][..], |draft| &draft.tasks);
            signature(uses, tasks.iter().chain(present)).is_some() && self.has_links(uses, tasks, draft)
        };
        // The last few are enough to look at: those before them are full, or of a rare kind.
        let Some(draft) = (self.open.max(self.all.len().saturating_sub(8))..=self.all.len()).find(fits) else {
            return false;
        };
        if draft == self.all.len() {
            let completes = signature(uses, tasks.iter()).is_some_and(|(.., completes)| completes);
            self.all.push(Draft { completes, ..Draft::default() });
        }
        for (peer, is_signal, value) in messages(uses, tasks) {
            self.sent.entry(peer).or_insert(Message { values: Vec::new(), is_signal, draft }).values.push(value);
        }
        self.all[draft].tasks.extend_from_slice(tasks);
        true
    }

    fn has_links(&self, uses: &Uses<'_>, tasks: &[Task], draft: usize) -> bool {
        let mut wanted = BTreeMap::new();
        messages(uses, tasks).all(|(peer, is_signal, _)| {
            let so_far =
                self.sent.get(&peer).map_or((draft, is_signal, 0), |it| (it.draft, it.is_signal, it.values.len()));
            let (owner, kind, parts) = wanted.entry(peer).or_insert(so_far);
            *parts += 1;
            (*owner, *kind) == (draft, is_signal) && (is_signal || *parts <= most_parts(uses.ranks()))
        })
    }
}

/// The moves that need a link: to which peer, and whether for a signal.
fn messages(uses: &Uses<'_>, tasks: &[Task]) -> impl Iterator<Item = (usize, bool, Value)> {
    let moves = tasks.iter().flat_map(|task| &task.moves).map(|&value| (value, uses.way(value)));
    moves.filter(|&(_, way)| way != Way::Write).map(|(value, way)| (uses.rank(value), way != Way::Fifo, value))
}
