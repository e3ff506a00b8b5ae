//! What a sound plan computes, free of its buffers and synchronisation: which rank folds which values in which order,
//! and what moves between which ranks.

use std::collections::HashMap;

use anyccl_core::Footprint;
use serde::Serialize;

/// An index into [`Dataflow::nodes`]. A node's sources come before it.
pub type Value = usize;

/// One chunk of data on one rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Node {
    pub rank: usize,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Source {
    /// This chunk of the rank's input.
    Input(usize),
    /// Values on the same rank, in order.
    Fold(Box<[Value]>),
    /// A value on another rank.
    Move(Value),
}

impl Source {
    pub fn values(&self) -> &[Value] {
        match self {
            Self::Input(_) => &[],
            Self::Fold(values) => values,
            Self::Move(value) => std::slice::from_ref(value),
        }
    }
}

/// Its chunks are the longest within which all data goes the same way, so they may be longer or shorter than the plan's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dataflow {
    /// By rank, in chunks.
    pub footprints: Vec<Footprint>,
    /// Only those that an output needs, and no two alike.
    pub nodes: Vec<Node>,
    /// For each node that is a move: its XML channel, or else the block that makes it.
    pub channels: Vec<usize>,
    /// By rank and chunk. A custom plan may leave some as they are.
    pub outputs: Vec<Vec<Option<Value>>>,
}

impl Dataflow {
    /// Of the largest buffer.
    pub fn chunks(&self) -> usize {
        self.footprints.iter().map(|it| it.input.max(it.output)).fold(1, usize::max)
    }

    /// The chunk of its input that a rank's output chunk overwrites in a call in place.
    pub(crate) fn input_under(&self, rank: usize, output: usize) -> Option<usize> {
        let Footprint { input, in_place, .. } = self.footprints[rank];
        output.checked_add_signed(in_place).filter(|&chunk| chunk < input)
    }
}

/// Nodes being collected. Equal ones are one value.
#[derive(Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub channels: Vec<usize>,
    /// By node: whether it is a fold whose first source stands for that one's own sources. So a long run of sums takes
    /// room in proportion.
    continues: Vec<bool>,
    known: HashMap<(Node, bool), Value>,
}

impl Graph {
    pub fn add(&mut self, rank: usize, source: Source, channel: usize) -> Value {
        self.insert(Node { rank, source }, channel, false)
    }

    /// If it `continues`, the first source is a fold on that rank. Only [`graft`](Self::graft) then gives the true node.
    pub fn add_fold(&mut self, rank: usize, sources: &[Value], continues: bool) -> Value {
        self.insert(Node { rank, source: Source::Fold(sources.into()) }, 0, continues)
    }

    fn insert(&mut self, node: Node, channel: usize, continues: bool) -> Value {
        *self.known.entry((node, continues)).or_insert_with_key(|(node, _)| {
            self.nodes.push(node.clone());
            self.channels.push(channel);
            self.continues.push(continues);
            self.nodes.len() - 1
        })
    }

    /// Last first.
    fn sources(&self, value: Value) -> impl Iterator<Item = Value> {
        let own = |value: Value| self.nodes[value].source.values();
        let run = std::iter::successors(Some(value), move |&value| self.continues[value].then(|| own(value)[0]));
        run.flat_map(move |value| own(value)[usize::from(self.continues[value])..].iter().rev().copied())
    }

    /// Adds what the `roots` need of `other`, with each input chunk renamed, and returns what the roots have become.
    pub fn graft(&mut self, other: &Self, roots: &[Value], rename: impl Fn(usize) -> usize) -> Vec<Value> {
        let (mut renamed, mut stack, mut needed) = (HashMap::new(), roots.to_vec(), Vec::new());
        while let Some(value) = stack.pop() {
            if renamed.insert(value, value).is_none() {
                needed.push(value);
                stack.extend(other.sources(value));
            }
        }
        needed.sort_unstable();
        for value in needed {
            let source = match &other.nodes[value].source {
                Source::Input(chunk) => Source::Input(rename(*chunk)),
                Source::Fold(_) => {
                    let mut sources: Box<[_]> = other.sources(value).map(|value| renamed[&value]).collect();
                    sources.reverse();
                    Source::Fold(sources)
                }
                Source::Move(value) => Source::Move(renamed[value]),
            };
            renamed.insert(value, self.add(other.nodes[value].rank, source, other.channels[value]));
        }
        roots.iter().map(|root| renamed[root]).collect()
    }
}
