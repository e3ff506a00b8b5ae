#![doc = include_str!("../README.md")]

mod backend;
mod buffer;
mod communicator;
mod device;
mod element;
#[doc(hidden)]
pub mod framework;
mod group;
pub mod launcher;
mod lower;
pub mod model;
mod operation;
pub mod raw;
mod recovery;
mod release;
mod status;
mod stream;
mod view;

pub use anyccl_core::{
    Algorithm, Allowed, Config, DataType, Error, Islands, MAX_RANKS, Op, Protocol, Result, Seat, UniqueId, network,
    settings, topology,
};
pub use anyccl_plans::{self as plans, Plan, compose};
pub use backend::Backend;
pub use buffer::Buffer;
pub use communicator::Communicator;
pub use device::{Description, Device};
pub use element::{E4M3, E4M3Fnuz, E5M2, E5M2Fnuz, Element};
pub use group::Group;
pub use half::{bf16, f16};
pub use operation::Operation;
pub use recovery::Shrunk;
pub use release::GpuMemory;
pub use status::status_of_process;
pub use stream::{Queue, Stream};
pub use view::{Lent, View, ViewMut};
