//! What a trial does.

use anyccl::{Algorithm, Op, raw};
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "snake_case")]
pub enum Collective {
    AllReduce,
    Broadcast,
    Reduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Gather,
    Scatter,
    Barrier,
    /// Every rank sends to one rank and receives from another.
    #[strum(serialize = "sendrecv")]
    SendRecv,
    AllToAllV,
    AllGatherV,
    ReduceScatterV,
}

impl Collective {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The call that it is made of. Sends come with their receives.
    pub fn raw(self) -> raw::Collective {
        match self {
            Self::AllReduce => raw::Collective::AllReduce,
            Self::Broadcast => raw::Collective::Broadcast,
            Self::Reduce | Self::ReduceScatterV => raw::Collective::Reduce,
            Self::AllGather => raw::Collective::AllGather,
            Self::ReduceScatter => raw::Collective::ReduceScatter,
            Self::AllToAll => raw::Collective::AllToAll,
            Self::Gather => raw::Collective::Gather,
            Self::Scatter => raw::Collective::Scatter,
            Self::Barrier => raw::Collective::Barrier,
            Self::SendRecv | Self::AllToAllV | Self::AllGatherV => raw::Collective::Send,
        }
    }

    pub fn has(self, algorithm: Algorithm) -> bool {
        Algorithm::of(self.raw()).contains(&algorithm)
    }

    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::Reduce | Self::ReduceScatter | Self::ReduceScatterV)
    }

    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }

    pub fn works_in_place(self) -> bool {
        !matches!(self, Self::Barrier | Self::SendRecv | Self::AllToAllV)
    }

    /// Of its largest buffer.
    pub fn blocks(self, ranks: usize) -> usize {
        match self {
            Self::Barrier => 0,
            Self::AllReduce | Self::Broadcast | Self::Reduce | Self::SendRecv => 1,
            _ => ranks,
        }
    }
}

/// The library's operations, and sums that are pre-multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase")]
pub enum Operator {
    Sum,
    Prod,
    Max,
    Min,
    Avg,
    /// Each rank passes its factor by value.
    MulSum,
    /// Each rank's factor is in its device's memory.
    #[strum(serialize = "devmulsum")]
    DeviceMulSum,
}

impl Operator {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn op(self) -> Op {
        match self {
            Self::Sum | Self::MulSum | Self::DeviceMulSum => Op::Sum,
            Self::Prod => Op::Prod,
            Self::Max => Op::Max,
            Self::Min => Op::Min,
            Self::Avg => Op::Avg,
        }
    }

    pub fn has_factor(self) -> bool {
        matches!(self, Self::MulSum | Self::DeviceMulSum)
    }
}
