//! What each rank puts into a call and must get out of it, worked out without the library.

use std::fmt;

use anyccl::{Algorithm, Allowed, Communicator, Config, DataType, Op};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::names::{by_name, forced};

mod blocks;
mod float;
mod format;
mod kinds;
mod values;

pub use blocks::Extent;
use format::{Format, rounded_share};
pub use kinds::{Collective, Operator};
pub use values::Values;
pub(crate) use values::scramble;

/// A block repeats after this many elements, so that large calls are cheap to check. It is a prime, which no chunk or
/// tile is a multiple of.
const PERIOD: usize = 1021;

/// Where buffers start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Alignment {
    /// At a multiple of 256 bytes.
    Full,
    /// This many bytes after one.
    Offset(u8),
    /// At a multiple of the element's size, which differs between ranks and buffers.
    Element,
    /// Likewise, at any byte.
    Byte,
}

/// One call of all ranks, with its data. Fields that the collective has no use for are ignored.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub collective: Collective,
    /// Of one block; of the mean block if they are uneven.
    pub count: usize,
    #[serde(with = "by_name")]
    pub data_type: DataType,
    pub operator: Operator,
    /// Modulo the number of ranks. It also rotates uneven counts, and is how many ranks a sendrecv skips.
    pub root: usize,
    pub in_place: bool,
    pub alignment: Alignment,
    pub values: Values,
    pub seed: u64,
}

/// What a rank's output depends on, besides the trial.
pub struct Viewpoint {
    pub rank: usize,
    pub ranks: usize,
    pub config: Config,
    pub sums_in_rank_order: bool,
}

impl Viewpoint {
    pub fn of(communicator: &Communicator) -> Self {
        let (config, sums_in_rank_order) =
            (communicator.config().clone(), communicator.with_model(|it| it.sums_in_rank_order()));
        Self { rank: communicator.rank(), ranks: communicator.ranks(), config, sums_in_rank_order }
    }
}

/// How a configuration lets a reduction round.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rounding {
    Once,
    AtEveryHop,
    Either,
}

impl Rounding {
    fn of(collective: Collective, Viewpoint { config, sums_in_rank_order, .. }: &Viewpoint) -> Self {
        let unasked = if *sums_in_rank_order { Self::Once } else { Self::Either };
        match forced(config.algorithms) {
            _ if config.reproducible => Self::Once,
            _ if config.plans.is_some() => Self::Either,
            _ if config.algorithms == Allowed::default() => unasked,
            Some(algorithm) if !collective.has(algorithm) => unasked,
            Some(Algorithm::OneShot | Algorithm::TwoShot) => Self::Once,
            Some(_) => Self::AtEveryHop,
            None => Self::Either,
        }
    }
}

impl Trial {
    /// A sum, aligned, out of place, and with values that every algorithm reduces alike.
    pub fn new(collective: Collective, count: usize, data_type: DataType) -> Self {
        let (operator, alignment, values) = (Operator::Sum, Alignment::Full, Values::Exact);
        Self { collective, count, data_type, operator, root: 0, in_place: false, alignment, values, seed: count as u64 }
    }

    /// One whose largest buffer has `bytes` at most.
    pub fn of_size(collective: Collective, bytes: usize, data_type: DataType, ranks: usize) -> Self {
        Self::new(collective, bytes.checked_div(collective.blocks(ranks) * data_type.bytes()).unwrap_or(0), data_type)
    }

    /// The same call on other data.
    pub fn reseeded(self, round: usize) -> Self {
        Self { seed: scramble([self.seed, round as u64]), ..self }
    }

    pub fn is_in_place(&self) -> bool {
        self.in_place && self.collective.works_in_place()
    }

    /// The bits that a rank's input is multiplied by.
    pub fn factor(&self, rank: usize) -> Option<u64> {
        (self.collective.reduces() && self.operator.has_factor()).then(|| values::factor(self, rank))
    }

    pub fn input(&self, rank: usize, ranks: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (block, count) in self.input_counts(rank, ranks).into_iter().enumerate() {
            self.append(&mut bytes, count, |index| values::element(self, [block, index], rank, ranks));
        }
        bytes
    }

    /// `None` where the algorithm's order decides how the result is rounded.
    pub fn output(&self, communicator: &Communicator) -> Option<Vec<u8>> {
        self.output_from(&Viewpoint::of(communicator))
    }

    pub(crate) fn output_from(&self, viewpoint @ &Viewpoint { rank, ranks, .. }: &Viewpoint) -> Option<Vec<u8>> {
        let (rounding, mut bytes) = (Rounding::of(self.collective, viewpoint), Vec::new());
        for source in self.sources(rank, ranks) {
            let (count, block) = (self.count_of(source, ranks), source.block);
            match source.rank {
                Some(rank) => self.append(&mut bytes, count, |at| values::element(self, [block, at], rank, ranks)),
                None if self.depends_on_order(rounding, ranks) => return None,
                None => {
                    let mut reduced = self.reducer(rounding, ranks);
                    self.append(&mut bytes, count, |at| reduced([block, at]));
                }
            }
        }
        Some(bytes)
    }

    fn depends_on_order(&self, rounding: Rounding, ranks: usize) -> bool {
        // Of two equal operands, such as zeros of either sign, the maximum is the first.
        let commutes = !matches!(self.operator, Operator::Max | Operator::Min);
        let has_one_order = rounding == Rounding::Once || (rounding == Rounding::AtEveryHop && ranks == 2 && commutes);
        self.values == Values::Any && !self.data_type.is_integer() && ranks > 1 && !has_one_order
    }

    /// From a block and an index in it to the result there.
    fn reducer(&self, rounding: Rounding, ranks: usize) -> impl FnMut([usize; 2]) -> u64 {
        let (format, op) = (Format::of(self.data_type), self.operator.op());
        let (factors, mut operands) = ((0..ranks).map(|rank| self.factor(rank)).collect_vec(), vec![0; ranks]);
        move |position| {
            for (rank, operand) in operands.iter_mut().enumerate() {
                let element = values::element(self, position, rank, ranks);
                *operand = factors[rank].map_or(element, |factor| format.fold(Op::Prod, &[element, factor]));
            }
            match format {
                Format::Float(float) if op == Op::Avg && rounding == Rounding::AtEveryHop && ranks > 1 => {
                    operands.iter_mut().for_each(|operand| *operand = rounded_share(float, *operand, ranks));
                    format.fold(Op::Sum, &operands)
                }
                _ => format.fold(op, &operands),
            }
        }
    }

    fn append(&self, bytes: &mut Vec<u8>, count: usize, mut element: impl FnMut(usize) -> u64) {
        let (start, size) = (bytes.len(), self.data_type.bytes());
        let end = start + count * size;
        bytes.reserve(count * size);
        for index in 0..count.min(PERIOD) {
            bytes.extend_from_slice(&element(index).to_le_bytes()[..size]);
        }
        while bytes.len() < end {
            bytes.extend_from_within(start..bytes.len().min(start + end - bytes.len()));
        }
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { collective, count, data_type, operator, root, alignment, values, seed, .. } = self;
        let operator = if collective.reduces() { format!(" {operator}") } else { String::new() };
        let place = if self.is_in_place() { "in place" } else { "out of place" };
        write!(f, "{collective}{operator} of {count} {data_type} {place} ")?;
        write!(f, "(root {root}, alignment {alignment:?}, values {values:?}, seed {seed})")
    }
}
