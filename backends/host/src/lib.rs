//! The CPU backend: shared memory between the ranks of one machine, and SIMD folds.

mod allocation;
mod device;
mod drive;
mod executor;
mod inbox;
mod lane;
mod link;
mod program;
mod reduce;
mod run;
mod stream;
mod wait;

pub use allocation::Allocation;
pub use device::Host;
pub use reduce::InstructionSet;
pub use stream::{Communicator, Stream, run_group};
