//! One suite for the CPU and, through the real backends, the virtual GPUs. `../README.md` says how to add to it.

// Some tests are for GPUs only.
#![cfg_attr(not(all(feature = "cuda", feature = "hip")), allow(dead_code))]

#[macro_use]
mod platform;
mod support;

#[cfg(any(feature = "cuda", feature = "hip"))]
mod adapters;
mod arguments;
mod barriers;
mod bench;
mod command;
mod composed;
mod constructors;
mod environment;
mod factors;
mod fallbacks;
mod faults;
mod graphs;
mod groups;
mod hazards;
mod huge;
mod islands;
mod launchers;
#[cfg(any(feature = "cuda", feature = "hip"))]
mod launches;
mod memory;
#[cfg(any(feature = "cuda", feature = "hip"))]
mod mixed;
#[cfg(any(feature = "cuda", feature = "hip"))]
mod mutants;
mod numerics;
mod plans;
mod profiler;
mod random;
mod recovery;
mod registration;
mod results;
mod settings;
mod splits;
mod streams;
mod topology;
mod transfers;
mod tuning;
