//! NCCL's C ABI. It translates, and decides nothing.
//!
//! # Safety
//! Each pointer given to an unsafe function must be NULL or valid, as NCCL's documentation describes it.

mod collectives;
mod communicator;
mod group;
mod handles;
mod memory;
mod operations;
mod outcome;
mod values;
