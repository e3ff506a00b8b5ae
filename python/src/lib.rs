//! The module `anyccl._anyccl`. It translates, and decides nothing.
//!
//! The same file is the wheel's command and its drop-in library, so that the kernels are there once.

extern crate anyccl_capi;

use std::ffi::c_int;
use std::io::Write;
use std::process::ExitCode;

use pyo3::prelude::*;

mod arguments;
mod arrays;
mod calls;
mod communicator;
mod errors;
mod gil;
mod group;
mod handle;
mod memory;
mod rank;
mod requests;
mod settings;
mod tickets;
mod waiting;

#[pymodule(gil_used = true)]
fn _anyccl(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    handle::watch_forks();
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", py.get_type::<errors::Error>())?;
    module.add("Timeout", py.get_type::<errors::Timeout>())?;
    module.add_function(wrap_pyfunction!(settings::unique_id, module)?)?;
    module.add_function(wrap_pyfunction!(settings::new_id, module)?)?;
    module.add_function(wrap_pyfunction!(settings::may_use_gpus, module)?)?;
    module.add_class::<communicator::Communicator>()?;
    module.add_class::<group::Group>()?;
    module.add_class::<tickets::Ticket>()?;
    module.add_class::<tickets::Completions>()
}

/// The `main` of the wheel's command.
#[unsafe(no_mangle)]
extern "C" fn anycclCommand() -> c_int {
    // SAFETY: no thread has started. Rust's own programs begin so.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    let status = std::panic::catch_unwind(anyccl_cli::main).unwrap_or(ExitCode::from(101));
    let _ = std::io::stdout().flush();
    (0..=u8::MAX).find(|&code| ExitCode::from(code) == status).map_or(1, c_int::from)
}
