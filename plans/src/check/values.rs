//! Symbolic data: where each value came from, and the formula that gives its bits.

use std::collections::HashMap;

use smallvec::SmallVec;

use crate::dataflow::{Graph, Source, Value};
use crate::program::Origin;

/// Values with the same formula have the same bits, on whichever rank they are.
pub type Bits = usize;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Formula {
    Input {
        rank: usize,
        chunk: usize,
    },
    /// If it continues, its first part has not been rounded.
    Sum {
        parts: Box<[Bits]>,
        continues: bool,
    },
    /// An index into the spoilt values.
    Garbage(usize),
}

/// Data from `offset` on within a value's chunk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Datum {
    pub value: Value,
    pub offset: u64,
}

#[derive(Default)]
pub struct Values {
    pub graph: Graph,
    /// By value.
    bits: Vec<Bits>,
    formulas: Vec<Formula>,
    /// By formula: how many inputs it adds up, and whether it has garbage.
    terms: Vec<(usize, bool)>,
    known: HashMap<Formula, Bits>,
    /// In words, with the step that made it.
    garbage: Vec<(&'static str, Origin)>,
}

impl Values {
    fn add(&mut self, rank: usize, source: Source, channel: usize, bits: impl FnOnce(&mut Self) -> Bits) -> Value {
        let value = self.graph.add(rank, source, channel);
        self.with_bits(value, bits)
    }

    /// Gives it those if it is new.
    fn with_bits(&mut self, value: Value, bits: impl FnOnce(&mut Self) -> Bits) -> Value {
        if value == self.bits.len() {
            let bits = bits(self);
            self.bits.push(bits);
        }
        value
    }

    fn formula(&mut self, formula: Formula) -> Bits {
        *self.known.entry(formula).or_insert_with_key(|formula| {
            self.terms.push(match formula {
                Formula::Sum { parts, .. } => parts
                    .iter()
                    .map(|&part| self.terms[part])
                    .fold((0, false), |all, part| (part.0.saturating_add(all.0), all.1 || part.1)),
                _ => (1, matches!(formula, Formula::Garbage(_))),
            });
            self.formulas.push(formula.clone());
            self.formulas.len() - 1
        })
    }

    pub fn bits(&self, value: Value) -> Bits {
        self.bits[value]
    }

    pub fn input(&mut self, rank: usize, chunk: usize) -> Value {
        self.add(rank, Source::Input(chunk), 0, |values| values.formula(Formula::Input { rank, chunk }))
    }

    /// In the graph it is an input chunk that no buffer has.
    pub fn garbage(&mut self, rank: usize, what: &'static str, origin: Origin) -> Value {
        let index = self.garbage.len();
        self.garbage.push((what, origin));
        self.add(rank, Source::Input(usize::MAX - index), 0, |values| values.formula(Formula::Garbage(index)))
    }

    pub fn moved(&mut self, datum: Datum, to: usize, channel: usize) -> Datum {
        let Datum { value, offset } = datum;
        if self.graph.nodes[value].rank == to {
            return datum;
        }
        Datum { value: self.add(to, Source::Move(value), channel, |values| values.bits[value]), offset }
    }

    /// The sources are on the rank of `origin`. If it `continues`, the first is replaced by its own sources.
    pub fn fold(&mut self, sources: &[Datum], continues: bool, origin: Origin) -> Datum {
        let (first, offset) = (sources[0], sources[0].offset);
        if sources.len() == 1 {
            return first;
        }
        // Garbage has no position.
        let mut offsets = sources.iter().filter(|it| self.is_defined(it.value)).map(|it| it.offset);
        if offsets.next().is_some_and(|first| offsets.any(|other| other != first)) {
            return Datum { value: self.garbage(origin.rank, "a sum of different elements, made by", origin), offset };
        }
        let continues = continues && matches!(self.graph.nodes[first.value].source, Source::Fold(_));
        let mut values: SmallVec<[Value; 8]> = sources.iter().map(|it| it.value).collect();
        // The first addition commutes, so ranks that differ only there can be given the same bits.
        if !continues {
            values[..2].sort_by_key(|&value| self.bits[value]);
        }
        let formula = |all: &mut Self| {
            all.formula(Formula::Sum { parts: values.iter().map(|&it| all.bits[it]).collect(), continues })
        };
        let value = self.graph.add_fold(origin.rank, &values, continues);
        Datum { value: self.with_bits(value, formula), offset }
    }

    pub fn is_defined(&self, value: Value) -> bool {
        !self.terms[self.bits[value]].1
    }

    fn leaves(&self, value: Value) -> impl Iterator<Item = &Formula> {
        let mut stack = vec![self.bits[value]];
        std::iter::from_fn(move || {
            loop {
                match &self.formulas[stack.pop()?] {
                    Formula::Sum { parts, .. } => stack.extend(parts.iter().rev()),
                    leaf => return Some(leaf),
                }
            }
        })
    }

    /// The ranks and chunks that it adds up, sorted; `None` if there is garbage, or there are more than `most`.
    pub fn inputs(&self, value: Value, most: usize) -> Option<Vec<(usize, usize)>> {
        let input =
            |leaf: &Formula| if let Formula::Input { rank, chunk } = *leaf { Some((rank, chunk)) } else { None };
        let mut inputs: Vec<_> = (self.terms[self.bits[value]].0 <= most)
            .then(|| self.leaves(value).map(input).collect::<Option<_>>())??;
        inputs.sort_unstable();
        Some(inputs)
    }

    /// Like `in0[3] + in1[3]`, for chunk 3 of the inputs of ranks 0 and 1.
    pub fn describe(&self, value: Value) -> String {
        const MOST_TERMS: usize = 32;
        let word = |leaf: &Formula| match *leaf {
            Formula::Input { rank, chunk } => format!("in{rank}[{chunk}]"),
            Formula::Garbage(index) => format!("<{} {}>", self.garbage[index].0, self.garbage[index].1),
            Formula::Sum { .. } => unreachable!("a sum is no leaf"),
        };
        let mut words: Vec<_> = self.leaves(value).take(MOST_TERMS).map(word).collect();
        let terms = self.terms[self.bits[value]].0;
        words.extend((terms > MOST_TERMS).then(|| format!("{} more", terms - MOST_TERMS)));
        words.join(" + ")
    }
}
