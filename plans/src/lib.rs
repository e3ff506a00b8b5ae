//! Imports MSCCL and MSCCL++ plans, proves them right, and lowers them to anyccl's schedules.
//!
//! ```text
//! file --import--> Program --check--> Proof, with a Dataflow --lower--> a schedule for each rank
//! compose::Composer --compile--> Program --export--> MSCCL XML
//! ```

mod check;
mod compile;
pub mod compose;
pub mod dataflow;
mod export;
mod folder;
mod import;
pub mod limits;
mod lower;
mod msccl;
mod plan;
pub mod program;

pub use anyccl_core::algorithms::imported::{PlanId, Terms, Variant};
pub use check::{Blocked, Defect, Flaw, Note, Proof};
pub use export::Unexportable;
pub use folder::load_folder;
pub use import::Malformed;
pub use lower::lower;
pub use plan::{Error, Plan};
pub use program::{Format, Program, Purpose};
