//! The CPU backend: shared memory between the ranks of one machine, and SIMD folds.

mod allocation;
mod attendant;
mod cache;
mod channel;
mod compile;
mod courtesy;
mod device;
mod drive;
mod executor;
mod far;
mod far_lane;
mod figures;
mod gate;
mod inbox;
mod lane;
mod link;
#[cfg(test)]
mod link_tests;
mod program;
mod queue;
mod rank;
mod reduce;
mod run;
mod slots;
mod step_timer;
mod stream;
mod sync;
mod track;
mod transfer;
mod wait;

pub use allocation::Allocation;
pub use attendant::attended;
pub use device::Host;
pub use reduce::InstructionSet;
pub use stream::{Communicator, Failure, Stream, run_group};
pub use transfer::{Transfer, Turn};
