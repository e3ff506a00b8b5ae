//! Shows each rule of the virtual GPU with small kernels and raw driver calls.

mod api;
mod capture;
mod images;
mod ipc;
mod lines;
mod memory;
mod ordering;
mod scenario;
mod sources;
mod streams;
mod threads;
