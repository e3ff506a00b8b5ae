//! What the CUDA and HIP backends have in common, written once over [`driver::Driver`].

mod control;
mod device;
mod direct;
pub mod driver;
mod executor;
mod far;
mod figures;
mod gpu;
mod import;
mod launch;
mod layout;
mod lease;
mod memory;
mod order;
mod packing;
mod pool;
mod profile;
mod program;
mod proxy;
mod reach;
mod retire;
mod stream;

pub use gpu::Gpu;
pub use memory::Allocation;
pub use retire::free_despite_other_kernels;
pub use stream::{Graph, Stream};
