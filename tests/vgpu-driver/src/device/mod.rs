//! Runs queued work. One host thread serves all devices, and each GPU thread is a fiber.

mod block;
pub mod engine;
pub mod intrinsics;
mod line;
mod memory_port;
mod stacks;
mod store_buffer;
