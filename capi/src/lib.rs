//! The C ABI of NCCL and RCCL. It translates, and decides nothing. `exports.rs` lists the symbols.
//!
//! # Safety
//! Each pointer given to an unsafe function must be NULL or valid, as the headers in `include/` describe it.

mod caller;
mod collectives;
mod comm;
mod config;
mod deferred;
mod device_api;
mod ending;
mod errands;
mod exports;
mod fork;
mod group;
mod handles;
mod init;
mod memory;
mod operations;
mod outcome;
mod plans;
mod queries;
mod recovery;
mod shortcut;
mod suspension;
mod values;
mod versioned;
