//! When each value is made and last read. A message takes one round; whatever happens at one moment is independent.

use super::Design;
use crate::dataflow::{Source, Value};

/// A round starts with the copies that waited for the round before. Then come its sends, and then its receives and
/// sums, each deeper than those that it needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub round: usize,
    depth: usize,
}

impl Moment {
    pub fn of_sends(round: usize) -> Self {
        Self { round, depth: 1 }
    }

    /// A send may be reading until then. Were a receive to wait for a send of its own round, two ranks that swap chunks
    /// would wait for each other.
    pub fn end_of(round: usize) -> Self {
        Self { round, depth: usize::MAX }
    }

    pub fn next(self) -> Self {
        self.depth.checked_add(1).map_or(Self { round: self.round + 1, depth: 0 }, |depth| Self { depth, ..self })
    }
}

#[derive(Clone, Default)]
pub struct Life {
    /// By the values that are needed.
    pub reads: usize,
    pub is_output: bool,
    pub made: Moment,
    pub last_read: Moment,
    /// At that moment.
    pub last_readers: usize,
    /// Of a move: a sum takes it from the FIFO, so it is never in memory.
    pub is_streamed: bool,
}

impl Life {
    pub fn is_needed(&self) -> bool {
        self.is_output || self.reads > 0
    }
}

pub struct Timing {
    /// By value.
    pub of: Vec<Life>,
}

impl Timing {
    pub fn new(design: &Design) -> Self {
        let nodes = &design.flow.nodes;
        let mut timing = Self { of: vec![Life::default(); nodes.len()] };
        design.flow.outputs.iter().flatten().flatten().for_each(|&value| timing.of[value].is_output = true);
        for (value, node) in nodes.iter().enumerate().rev() {
            if timing.of[value].is_needed() {
                node.source.values().iter().for_each(|&source| timing.of[source].reads += 1);
            }
        }
        let needed = Vec::from_iter(timing.needed());
        let batch = |value: &Value| design.hints[*value].batch;
        for values in needed.chunk_by(|one, other| batch(one).is_some() && batch(one) == batch(other)) {
            let sources = values.iter().flat_map(|&value| nodes[value].source.values());
            let latest = sources.map(|&source| timing.of[source].made).max();
            let made = match (&nodes[values[0]].source, latest) {
                (_, None) => Moment::of_sends(0),
                (Source::Move(_), Some(latest)) => Moment::of_sends(latest.round + 1).next(),
                (source, Some(latest)) => timing.stream(design, source.values()).unwrap_or(latest.next()),
            };
            values.iter().for_each(|&value| timing.of[value].made = made);
        }
        for value in needed {
            let made = timing.of[value].made;
            let read = if let Source::Move(_) = nodes[value].source { Moment::end_of(made.round) } else { made };
            for &source in nodes[value].source.values() {
                let life = &mut timing.of[source];
                if read > life.last_read {
                    (life.last_read, life.last_readers) = (read, 0);
                }
                life.last_readers += usize::from(read == life.last_read);
            }
        }
        timing
    }

    pub fn needed(&self) -> impl Iterator<Item = Value> {
        (0..self.of.len()).filter(|&value| self.of[value].is_needed())
    }

    /// Lets a sum of two take the later of those that are moves with no other use, and holds that message back until the
    /// other is there. Returns the moment of both.
    fn stream(&mut self, design: &Design, sources: &[Value]) -> Option<Moment> {
        let &[first, second] = sources else { return None };
        let is_sole_use = |value: Value| {
            let Life { reads, is_output, .. } = self.of[value];
            matches!(design.flow.nodes[value].source, Source::Move(_)) && reads == 1 && !is_output
        };
        let choices = [(first, second), (second, first)].into_iter().filter(|&(value, _)| is_sole_use(value));
        let (streamed, held) = choices.max_by_key(|&(value, _)| self.of[value].made)?;
        let made = self.of[streamed].made.max(self.of[held].made.next());
        (self.of[streamed].made, self.of[streamed].is_streamed) = (made, true);
        Some(made)
    }
}
