//! Runs ranks in worker processes and gathers what they find, for `bench`, `check` and the conformance suite.
//!
//! ```text
//! Launcher --Job on stdin--> worker --> a Crew per thread --> Findings on stdout --> Launcher
//! ```

mod arena;
mod calls;
mod case;
mod crew;
mod foreign;
mod job;
mod launcher;
mod lone;
mod loss;
mod member;
mod plan;
mod process;
mod race;
mod stage;
mod startup;
mod team;
mod timing;
pub(crate) mod worker;

pub(crate) use arena::filled;
pub use case::{Batch, Case, Launch};
pub use foreign::check_foreign_rank;
pub(crate) use job::{Finding, Job, Task};
pub(crate) use launcher::Event;
pub use launcher::Launcher;
pub use lone::check_lone_rank;
pub(crate) use member::Member;
pub(crate) use plan::Heat;
pub use process::Process;
pub(crate) use race::{Race, Terms};
pub(crate) use startup::Startup;
pub use team::{Backends, Registered, Team};
pub(crate) use timing::Timing;
