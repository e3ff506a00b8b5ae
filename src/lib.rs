#![doc = include_str!("../README.md")]

mod backend;
mod buffer;
mod communicator;
mod device;
mod element;
mod group;
mod operation;
pub mod raw;
mod stream;
mod view;

pub use anyccl_core::{Algorithm, Config, DataType, Error, MAX_RANKS, Op, Protocol, Result, UniqueId};
pub use backend::Backend;
pub use buffer::Buffer;
pub use communicator::Communicator;
pub use device::{Description, Device};
pub use element::Element;
pub use group::Group;
pub use half::{bf16, f16};
pub use operation::Operation;
pub use stream::{Queue, Stream};
pub use view::{Lent, View, ViewMut};
