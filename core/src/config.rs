use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Algorithm {
    /// Every rank receives everything and folds it: one hop.
    OneShot,
    /// Every rank folds one chunk and shares the result: two hops, and the least data.
    TwoShot,
    /// As little data, over the links between neighbours only. Rounds 16-bit floats at each hop.
    Ring,
}

impl Algorithm {
    pub const ALL: &[Self] = Self::VARIANTS;
}

/// How a FIFO shows that a message has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Protocol {
    /// Data, a fence, then a counter.
    Simple,
    /// The flag travels with the data: in every 8 bytes on a GPU, and between CPUs in one cache line when both fit.
    Ll,
}

impl Protocol {
    pub const ALL: &[Self] = Self::VARIANTS;
}

/// How to set up a communicator. All ranks must force the same choices.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// Chosen by size unless set.
    pub algorithm: Option<Algorithm>,
    /// Chosen by size unless set.
    pub protocol: Option<Protocol>,
    /// Whether ranks work straight in each other's buffers where all can reach them. Chosen by size unless set.
    pub zero_copy: Option<bool>,
    /// How long to wait for the other ranks to join.
    pub init_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self { algorithm: None, protocol: None, zero_copy: None, init_timeout: Duration::from_secs(600) }
    }
}

impl Config {
    pub(crate) fn forced(&self) -> (Option<Algorithm>, Option<Protocol>, Option<bool>) {
        (self.algorithm, self.protocol, self.zero_copy)
    }
}
