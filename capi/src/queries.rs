//! Questions to a communicator.

use std::ffi::{c_char, c_int};

use anyccl::{Backend, Device, Seat};

use crate::handles::Handle;
use crate::outcome::{Code, Result};
use crate::values::{Out, answer};

pub fn number(handle: Handle, result: Out<'_, c_int>, question: fn(Seat, Device) -> usize) -> Result<()> {
    let comm = handle.comm()?;
    answer(result, question(comm.seat()?, comm.device) as c_int)
}

pub fn async_error(handle: Handle, result: Out<'_, Code>) -> Result<()> {
    answer(result, handle.comm()?.progress().unwrap_or_else(|failure| failure.report("ncclCommGetAsyncError")))
}

pub fn backend(handle: Handle, result: Out<'_, *const c_char>) -> Result<()> {
    let name = match handle.comm()?.device.backend() {
        Backend::Host => c"host",
        Backend::Cuda => c"cuda",
        Backend::Hip => c"hip",
    };
    answer(result, name.as_ptr())
}
