//! What the author's buffers hold. They exist only here: the compiler sees values, and chooses their memory itself.

use std::collections::HashMap;
use std::panic::Location;

use super::{Composer, Mistake};
use crate::compile::Hint;
use crate::dataflow::{Graph, Source, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Space {
    Input,
    Output,
    Scratch,
    /// Where a message lands that names no place.
    Received,
}

/// One chunk of a rank.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slot {
    rank: usize,
    space: Space,
    index: usize,
}

#[derive(Clone, Copy)]
pub struct Write {
    pub value: Value,
    pub time: usize,
    pub at: &'static Location<'static>,
}

#[derive(Default)]
pub struct Record {
    pub graph: Graph,
    /// By node.
    pub hints: Vec<Hint>,
    /// The last to each.
    pub writes: HashMap<Slot, Write>,
    /// The operations so far.
    pub time: usize,
    /// The chunks of [`Space::Received`] so far.
    pub received: usize,
    pub mistake: Option<Mistake>,
}

impl Composer {
    /// In place, an output chunk that is an input chunk goes by that name.
    pub(super) fn slot(&self, rank: usize, space: Space, index: usize) -> Slot {
        let footprint = self.footprint(rank);
        let input = index.checked_add_signed(footprint.in_place).filter(|&input| input < footprint.input);
        match input.filter(|_| self.in_place && space == Space::Output) {
            Some(index) => Slot { rank, space: Space::Input, index },
            None => Slot { rank, space, index },
        }
    }
}

impl Record {
    pub fn add(&mut self, rank: usize, source: Source, hint: Hint) -> Value {
        let value = self.graph.add(rank, source, 0);
        self.hints.resize(self.graph.nodes.len(), hint);
        value
    }

    pub fn value(&mut self, slot: Slot) -> Option<Value> {
        let written = self.writes.get(&slot).map(|write| write.value);
        written.or_else(|| {
            (slot.space == Space::Input).then(|| self.add(slot.rank, Source::Input(slot.index), Hint::default()))
        })
    }

    pub fn writer(&self, slot: Slot) -> Option<&'static Location<'static>> {
        self.writes.get(&slot).map(|write| write.at)
    }

    /// The input that it is a local copy of, if it is one.
    pub fn original(&self, value: Value) -> Option<Value> {
        if let Source::Fold(sources) = &self.graph.nodes[value].source
            && let [original] = **sources
        {
            Some(original)
        } else {
            None
        }
    }

    /// The ranks and chunks of the first so many inputs that it adds up.
    pub fn terms(&self, value: Value, most: usize) -> Vec<(usize, usize)> {
        let (mut terms, mut stack) = (Vec::new(), vec![value]);
        while let Some(node) = stack.pop().filter(|_| terms.len() < most).map(|value| &self.graph.nodes[value]) {
            match node.source {
                Source::Input(chunk) => terms.push((node.rank, chunk)),
                _ => stack.extend(node.source.values().iter().rev()),
            }
        }
        terms
    }
}
