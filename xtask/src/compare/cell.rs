//! The dimensions of the matrix, and one cell of it.

use std::fmt::{self, Display};

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Interface {
    C,
    Rust,
    /// The direct API, beside mpi4py.
    Python,
    /// Beside Gloo.
    Pytorch,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Transport {
    Shm,
    Tcp,
    /// Its tcp provider.
    Libfabric,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Buffers {
    Heap,
    /// From each library's own allocator, in C and Rust.
    Library,
}

/// The value is the size of an element.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Type {
    F32 = 4,
    Bf16 = 2,
    I64 = 8,
    /// Unless it is named, only for random sizes that are too small for another type.
    U8 = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Case {
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast,
    Reduce,
    AllToAll,
    AllToAllV,
    Gather,
    Scatter,
    /// Each rank sends to the next and receives from the one before, at once.
    SendRecv,
    /// Pairs of ranks send there and back.
    PingPong,
    /// With async_op and a wait, in PyTorch.
    AllReduceAsync,
    Barrier,
    /// Small broadcasts and all-reduces between halo exchanges.
    Climate,
    /// Tensor-parallel decoding: runs of bf16 all-reduces.
    Decoding,
    /// Expert-parallel all-to-all with skewed counts.
    Experts,
    /// A DDP step of a small transformer, in PyTorch.
    Training,
}

impl Case {
    pub const WORKLOADS: [Self; 4] = [Self::Climate, Self::Decoding, Self::Experts, Self::Training];

    /// That of a case that has no size to choose either.
    pub fn fixed_type(self) -> Option<Type> {
        match self {
            Self::Barrier | Self::Climate | Self::Training => Some(Type::F32),
            Self::Decoding | Self::Experts => Some(Type::Bf16),
            _ => None,
        }
    }

    /// How many blocks its largest buffer has.
    pub fn blocks(self, ranks: usize) -> usize {
        use Case::*;
        if matches!(self, AllGather | ReduceScatter | AllToAll | AllToAllV | Gather | Scatter) { ranks } else { 1 }
    }
}

/// What cannot change without starting other processes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Job {
    pub interface: Interface,
    pub transport: Transport,
    pub ranks: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    pub job: Job,
    pub buffers: Buffers,
    pub case: Case,
    pub element: Type,
    /// Of a rank's largest buffer, as nccl-tests counts. 0 where the case has no size.
    pub bytes: usize,
}

impl Cell {
    /// The bytes of an element in each block.
    pub fn unit(&self) -> usize {
        self.element as usize * self.case.blocks(self.job.ranks)
    }

    /// With the nearest size below that has whole elements, or else the least.
    pub fn sized(self, bytes: usize) -> Self {
        Self { bytes: (bytes / self.unit()).max(1) * self.unit(), ..self }
    }

    pub fn exists(&self) -> bool {
        let interface = self.job.interface;
        let has_buffers = self.buffers == Buffers::Heap
            || matches!(interface, Interface::C | Interface::Rust) && self.case != Case::Barrier;
        let has_case = interface == Interface::Pytorch || !matches!(self.case, Case::AllReduceAsync | Case::Training);
        // NumPy has no bf16.
        has_buffers && has_case && (interface, self.element) != (Interface::Python, Type::Bf16)
    }

    /// Those that select it alone.
    pub fn flags(&self) -> String {
        let Self { job: Job { interface, transport, ranks }, buffers, case, element, bytes } = self;
        let size = if *bytes > 0 { format!(" -d {element} -s {bytes}") } else { String::new() };
        format!("-i {interface} -t {transport} -r {ranks} -b {buffers} -c {case}{size}")
    }
}

impl Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} over {}, {} ranks", self.interface, self.transport, self.ranks)
    }
}

macro_rules! display_as_flag {
    ($($dimension:ty),*) => {$(
        impl Display for $dimension {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.to_possible_value().expect("no value is hidden").get_name())
            }
        }
    )*};
}
display_as_flag!(Interface, Transport, Buffers, Type, Case);
