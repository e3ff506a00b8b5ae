//! One suite for the CPU and, through the real backends, the virtual GPUs. `../README.md` says how to add to it.

// Some tests are for GPUs only.
#![cfg_attr(not(all(feature = "cuda", feature = "hip")), allow(dead_code))]

#[macro_use]
mod platform;
mod support;

mod arguments;
mod command;
mod fallbacks;
mod faults;
mod graphs;
mod groups;
#[cfg(any(feature = "cuda", feature = "hip"))]
mod mutants;
mod random;
mod registration;
mod results;
mod streams;
