//! A strict stand-in for `libcuda.so.1` and `libamdhip64.so`. Tests use it through `anyccl-vgpu`.
//!
//! `cuda` and `hip` translate each vendor's calls to methods of `gpu::Gpu`, which queue work. `device` runs it.

mod arena;
mod capture;
mod config;
mod copy;
mod cuda;
mod device;
mod error;
mod ffi;
mod gpu;
mod graph;
mod hip;
mod image;
mod ipc;
mod memory;
mod module;
mod queues;
mod regions;
mod streams;
mod tally;
