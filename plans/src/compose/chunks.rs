//! The operations on chunks.

use std::ops::Range;
use std::panic::Location;

use super::record::{Record, Slot, Space, Write};
use super::{Cause, Composer};
use crate::compile::Hint;
use crate::dataflow::{Source, Value};
use crate::limits;

/// The index of one chunk, or a range of them.
pub trait Span {
    fn range(self) -> Range<usize>;
}

impl Span for usize {
    fn range(self) -> Range<usize> {
        self..self.saturating_add(1)
    }
}

impl Span for Range<usize> {
    fn range(self) -> Self {
        self
    }
}

/// Neighbouring chunks of one rank, with what they held when the handle was made. Once they are overwritten the handle
/// is stale: it still names a destination for a copy, but cannot be read.
#[derive(Clone, Copy)]
pub struct Chunks<'a> {
    composer: &'a Composer,
    rank: usize,
    space: Space,
    start: usize,
    count: usize,
    seen: usize,
    channel: Option<usize>,
}

impl<'a> Chunks<'a> {
    #[track_caller]
    pub(super) fn new(composer: &'a Composer, rank: usize, space: Space, span: impl Span) -> Self {
        let range = span.range();
        composer.attempt(|_| {
            if rank >= composer.ranks {
                return Err(Cause::OutOfRange(format!("rank {rank} is not among the {} ranks", composer.ranks)));
            }
            let limit = match space {
                Space::Input => composer.footprint(rank).input,
                Space::Output => composer.footprint(rank).output,
                Space::Scratch => limits::CHUNKS,
                Space::Received => usize::MAX,
            };
            within(&range, limit, &format_args!("the {space} of rank {rank}"))
        });
        let seen = composer.record.borrow().time;
        Self { composer, rank, space, start: range.start, count: range.len(), seen, channel: None }
    }

    pub fn rank(self) -> usize {
        self.rank
    }

    /// Some of them, counted from the first.
    #[track_caller]
    pub fn part(self, chunks: impl Span) -> Self {
        let range = chunks.range();
        self.composer.attempt(|_| within(&range, self.count, &"the handle"));
        Self { start: self.start.saturating_add(range.start), count: range.len(), ..self }
    }

    /// Asks that they travel on this channel, here and through the handles that come of this one. Otherwise the compiler
    /// chooses.
    #[track_caller]
    pub fn on(self, channel: usize) -> Self {
        let cause = || Cause::OutOfRange(format!("channel {channel} is not below {}", limits::BLOCKS));
        self.composer.attempt(|_| if channel < limits::BLOCKS { Ok(()) } else { Err(cause()) });
        Self { channel: Some(channel), ..self }
    }

    /// Copies them to a rank, into memory of the compiler's choice.
    #[track_caller]
    pub fn send(self, rank: usize) -> Self {
        let start = self.composer.record.borrow().received;
        let end = start.saturating_add(self.count);
        self.composer.record.borrow_mut().received = end;
        self.copy_to(Self::new(self.composer, rank, Space::Received, start..end))
    }

    /// Copies them to as many chunks of any rank, and returns those.
    #[track_caller]
    pub fn copy_to(self, destination: Self) -> Self {
        let is_apart = destination.space == Space::Output && !self.composer.in_place;
        Self { channel: self.channel, ..destination }.assign(|record| {
            let mut values = self.bring(record, destination)?;
            for value in &mut values {
                // A later message from the output then finds it beside its neighbours.
                if is_apart && matches!(record.graph.nodes[*value].source, Source::Input(_)) {
                    *value = record.add(self.rank, Source::Fold([*value].into()), Hint::default());
                }
            }
            Ok(values)
        })
    }

    /// Reduces them into as many chunks of any rank, and returns those. The call chooses the operation.
    #[track_caller]
    pub fn reduce_into(self, destination: Self) -> Self {
        Self { channel: self.channel, ..destination }.reduce_from([self])
    }

    /// Reduces the sources into these chunks, in order, and rounds only once.
    #[track_caller]
    pub fn reduce_from(self, sources: impl IntoIterator<Item = Self>) -> Self {
        // The iterator may use the composer.
        let sources = Vec::from_iter(sources);
        self.assign(|record| {
            let mut sums = Vec::from_iter(self.read(record)?.into_iter().map(|value| vec![value]));
            for source in sources {
                sums.iter_mut().zip(source.bring(record, self)?).for_each(|(sum, value)| sum.push(value));
            }
            let add = |sum: Vec<_>| match sum[..] {
                [value] => value,
                _ => record.add(self.rank, Source::Fold(sum.into()), Hint::default()),
            };
            Ok(sums.into_iter().map(add).collect())
        })
    }

    /// States what a custom collective must have computed: the first chunk is the reduction of these input chunks, each
    /// given as a rank and an index, and the following chunks are those of the following inputs.
    #[track_caller]
    pub fn expect(self, inputs: impl IntoIterator<Item = (usize, usize)>) -> Self {
        const MOST_WORDS: usize = 32;
        let mut inputs = Vec::from_iter(inputs);
        inputs.sort_unstable();
        let words = |terms: &[(usize, usize)]| {
            let words = terms.iter().take(MOST_WORDS).map(|(rank, chunk)| format!("in{rank}[{chunk}]"));
            Vec::from_iter(words.chain((terms.len() > MOST_WORDS).then(|| "more".into()))).join(" + ")
        };
        self.composer.attempt(|record| {
            for (at, value) in self.read(record)?.into_iter().enumerate() {
                let expected = Vec::from_iter(inputs.iter().map(|&(rank, chunk)| (rank, chunk.saturating_add(at))));
                let mut found = record.terms(value, expected.len().max(MOST_WORDS) + 1);
                found.sort_unstable();
                if found != expected {
                    return Err(Cause::WrongResult {
                        chunk: self.name(at),
                        found: words(&found),
                        expected: words(&expected),
                    });
                }
            }
            Ok(())
        });
        self
    }

    fn slot(self, at: usize) -> Slot {
        self.composer.slot(self.rank, self.space, self.start + at)
    }

    fn name(self, at: usize) -> String {
        format!("{} chunk {} of rank {}", self.space, self.start + at, self.rank)
    }

    fn read(self, record: &mut Record) -> Result<Vec<Value>, Cause> {
        let read = |at| match record.writes.get(&self.slot(at)) {
            Some(write) if write.time > self.seen => Err(Cause::Stale { chunk: self.name(at), writer: write.at }),
            _ => record.value(self.slot(at)).ok_or_else(|| Cause::Unwritten(self.name(at))),
        };
        let values: Vec<_> = (0..self.count).map(read).collect::<Result<_, _>>()?;
        // Nothing need wait for a copy of inputs, if it can read those instead.
        Ok(values.iter().map(|&value| record.original(value)).collect::<Option<_>>().unwrap_or(values))
    }

    /// Their values, on the destination's rank.
    fn bring(self, record: &mut Record, destination: Self) -> Result<Vec<Value>, Cause> {
        if !std::ptr::eq(self.composer, destination.composer) {
            return Err(Cause::Shape("the source and the destination belong to different composers".into()));
        }
        if self.count != destination.count {
            return Err(Cause::Shape(format!(
                "the source has {} chunks, and the destination {}",
                self.count, destination.count
            )));
        }
        let values = self.read(record)?;
        if self.rank == destination.rank {
            return Ok(values);
        }
        let hint = Hint { channel: self.channel, batch: (self.count > 1).then_some(record.hints.len()) };
        Ok(values.into_iter().map(|value| record.add(destination.rank, Source::Move(value), hint)).collect())
    }

    #[track_caller]
    fn assign(self, values: impl FnOnce(&mut Record) -> Result<Vec<Value>, Cause>) -> Self {
        let at = Location::caller();
        self.composer.attempt(|record| {
            let (values, time) = (values(record)?, record.time + 1);
            let writes =
                values.into_iter().enumerate().map(|(index, value)| (self.slot(index), Write { value, time, at }));
            record.writes.extend(writes);
            record.time = time;
            Ok(())
        });
        Self { seen: self.composer.record.borrow().time, ..self }
    }
}

fn within(range: &Range<usize>, limit: usize, what: &dyn std::fmt::Display) -> Result<(), Cause> {
    match range.len() {
        0 if range.start < limit => Err(Cause::OutOfRange(format!("the range {range:?} is empty"))),
        1.. if range.end <= limit => Ok(()),
        0 | 1 => Err(Cause::OutOfRange(format!("there is no chunk {}, since {what} has {limit}", range.start))),
        _ => Err(Cause::OutOfRange(format!("there are no chunks {range:?}, since {what} has {limit}"))),
    }
}
