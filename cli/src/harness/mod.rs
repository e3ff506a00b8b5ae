//! Runs ranks in worker processes and gathers what they find, for `bench`, `check` and the conformance suite.
//!
//! ```text
//! Launcher --Job on stdin--> worker --> a Crew per thread --> Findings on stdout --> Launcher
//! ```

mod arena;
mod case;
mod crew;
mod job;
mod launcher;
mod process;
mod stage;
mod timing;
pub(crate) mod worker;

pub(crate) use arena::filled;
pub use case::{Batch, Case, Launch};
pub(crate) use job::{Finding, Job, Task};
pub use job::{Registered, Team};
pub(crate) use launcher::Event;
pub use launcher::Launcher;
pub use process::Process;
pub(crate) use timing::Timing;
