//! Everything in anyccl that does not depend on a kind of device: schedules, the algorithms that produce them, the
//! choice among those, and the communicator.
//!
//! ```text
//! call -> validate -> choose -> schedule (cached) -> Executor::launch
//! ```

mod accumulate;
mod agent;
pub mod algorithms;
mod allowed;
pub mod arena;
mod call;
mod call_lock;
mod communicator;
mod config;
pub mod device;
mod element;
mod error;
mod fault;
#[cfg(test)]
mod fuzz;
mod group;
mod id;
mod islands;
pub mod journal;
mod machines;
pub mod model;
pub mod network;
mod peers;
mod planner;
mod primitives;
pub mod profile;
mod recovery;
mod registry;
pub mod schedule;
pub mod settings;
mod setup;
mod shared_memory;
mod site;
mod team;
mod turn;
pub mod verifier;
mod watch;

pub use allowed::Allowed;
pub use anyccl_net::Roster;
pub use anyccl_topology as topology;
pub use call::{Call, Collective, Footprint, Shape};
pub use communicator::{Communicator, Seat};
pub use config::{Algorithm, Config, Protocol};
pub use element::{DataType, Op, Reduction, Scalar};
pub use error::{Error, Result};
pub use fault::{Fault, FaultKind};
pub use group::{Submission, submit_group};
pub use id::UniqueId;
pub use islands::Islands;
pub use model::Tuning;
pub use peers::{Channel, Peers};
pub use registry::Registration;
pub use shared_memory::SharedMemory;
pub use site::Place;
pub use team::{MAX_RANKS, Member, Team};
