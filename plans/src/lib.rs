//! Imports MSCCL and MSCCL++ plans, proves them right, and lowers them to anyccl's schedules.
//!
//! ```text
//! file --import--> Program --check--> Proof, with a Dataflow --lower--> a schedule for each rank
//! ```

mod check;
pub mod dataflow;
mod import;
pub mod limits;
mod lower;
pub mod program;

pub use check::{Blocked, Defect, Flaw, Note, Proof};
pub use import::Malformed;
pub use lower::{Variant, lower};
pub use program::{Format, Program, Purpose};
