//! The vendors' Python bindings and cudarc, on the virtual GPU.

use anyccl_vgpu::{Dispatch, Vendor, VirtualGpu};
use anyhow::Result;
use xshell::{Cmd, Shell};

use crate::support::*;

fn on_gpu(shell: &Shell, vendor: Vendor) -> Result<Cmd<'_>> {
    let gpu = VirtualGpu::new(vendor).dispatch(Dispatch::Switch).devices(3).multiprocessors(4);
    // AMD's bindings take the libraries in ROCm's folder over any others.
    let command = preloaded(shell).env("ROCM_PATH", shell.current_dir());
    Ok(command.env_remove("ANYCCL_BACKEND").envs(gpu.environment()?))
}

fn python<'a>(command: Cmd<'a>, script: &str) -> Cmd<'a> {
    command.arg(tool("python")).arg("-BE").arg(source("python").join(script))
}

fn three_ranks_are_served(vendor: Vendor, script: &str) -> Result<()> {
    let (shell, _folder) = sandbox()?;
    let report = python(on_gpu(&shell, vendor)?, script).arg(product("dist/lib")).read()?;
    assert_eq!(report.matches("of 3 was served by").count(), 3, "{report}");
    Ok(())
}

#[test]
fn nccl4py() -> Result<()> {
    three_ranks_are_served(Vendor::Cuda, "nccl4py_client.py")
}

#[test]
fn rocm_bindings() -> Result<()> {
    three_ranks_are_served(Vendor::Hip, "rocm_client.py")
}

#[test]
fn a_script_fails_on_a_library_from_elsewhere() -> Result<()> {
    let (shell, folder) = sandbox()?;
    let output = python(on_gpu(&shell, Vendor::Hip)?, "rocm_client.py").arg(folder.path()).ignore_status().output()?;
    assert!(!output.status.success() && String::from_utf8(output.stderr)?.contains("has no library from"));
    Ok(())
}

#[test]
fn cudarc() -> Result<()> {
    let (shell, _folder) = sandbox()?;
    let client = on_gpu(&shell, Vendor::Cuda)?.arg(env!("CARGO_BIN_EXE_cudarc-client"));
    assert_eq!(served_by(client)?, both_libraries(&product("dist")));
    Ok(())
}
