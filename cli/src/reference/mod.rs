//! What each rank puts into a call and must get out of it, worked out without the library.

use std::fmt;

use anyccl::raw::{self, Shape};
use anyccl::{Algorithm, DataType, Op};
use serde::{Deserialize, Serialize};

use crate::names::by_name;

mod format;
mod values;

use format::Format;
pub use values::Values;
pub(crate) use values::scramble;

/// Data repeats after this many elements, so that large calls are cheap to check. It is a prime, which no chunk or
/// tile is a multiple of.
const PERIOD: usize = 1021;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Collective {
    AllReduce,
}

impl Collective {
    pub const ALL: &[Self] = &[Self::AllReduce];

    fn raw(self) -> raw::Collective {
        match self {
            Self::AllReduce => raw::Collective::AllReduce,
        }
    }

    /// How many bytes cross a rank's link for each byte of a call, as nccl-tests counts them.
    pub fn bus_factor(self, ranks: usize) -> f64 {
        match self {
            Self::AllReduce => 2.0 * (ranks - 1) as f64 / ranks as f64,
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw().fmt(f)
    }
}

/// What the addresses of buffers are multiples of. Beyond that, they differ between ranks and buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Alignment {
    Full,
    Element,
    Byte,
}

/// One call of all ranks, with its data.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub collective: Collective,
    pub count: usize,
    #[serde(with = "by_name")]
    pub data_type: DataType,
    #[serde(with = "by_name")]
    pub op: Op,
    pub in_place: bool,
    pub alignment: Alignment,
    pub values: Values,
    pub seed: u64,
}

impl Trial {
    /// Aligned, out of place, and with values that every algorithm reduces alike.
    pub fn new(collective: Collective, count: usize, data_type: DataType, op: Op) -> Self {
        let (alignment, values) = (Alignment::Full, Values::Exact);
        Self { collective, count, data_type, op, in_place: false, alignment, values, seed: count as u64 }
    }

    /// The same call on other data.
    pub fn reseeded(self, round: usize) -> Self {
        Self { seed: scramble([self.seed, round as u64]), ..self }
    }

    pub fn shape(&self) -> Shape {
        Shape { collective: self.collective.raw(), count: self.count, data_type: self.data_type, op: self.op }
    }

    /// The size of a rank's input and of its output.
    pub fn bytes(&self) -> usize {
        self.count * self.data_type.bytes()
    }

    pub fn input(&self, rank: usize, ranks: usize) -> Vec<u8> {
        self.repeat(|index| values::element(self, index, rank, ranks))
    }

    /// `None` where the algorithm's order decides how the result is rounded. All ranks must still agree on it.
    pub fn output(&self, ranks: usize, algorithm: Option<Algorithm>) -> Option<Vec<u8>> {
        let format = Format::of(self.data_type);
        let is_in_rank_order = match algorithm {
            None | Some(Algorithm::OneShot | Algorithm::TwoShot) => true,
            Some(Algorithm::Ring) => false,
        };
        if !is_in_rank_order && self.values == Values::Any && matches!(format, Format::Float(_)) {
            return None;
        }
        let reduced = |index| format.fold(self.op, (0..ranks).map(|rank| values::element(self, index, rank, ranks)));
        Some(match self.collective {
            Collective::AllReduce => self.repeat(reduced),
        })
    }

    fn repeat(&self, element: impl Fn(usize) -> u64) -> Vec<u8> {
        let bytes_of = |index| element(index).to_le_bytes().into_iter().take(self.data_type.bytes());
        let period: Vec<u8> = (0..self.count.min(PERIOD)).flat_map(bytes_of).collect();
        let mut bytes = period.repeat(self.count.div_ceil(PERIOD));
        bytes.truncate(self.bytes());
        bytes
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { collective, count, data_type, op, alignment, values, seed, .. } = self;
        let place = if self.in_place { "in place" } else { "out of place" };
        write!(f, "{collective} {op} of {count} {data_type} {place} ")?;
        write!(f, "(alignment {alignment:?}, values {values:?}, seed {seed})")
    }
}
