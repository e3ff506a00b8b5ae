//! anyccl's own Python package.

use anyccl_vgpu::{Dispatch, VirtualGpu};
use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::support::source;

#[test]
#[ignore = "`cargo xtask test python` runs it"]
fn pytest() -> Result<()> {
    let python = std::env::var_os("ANYCCL_TEST_INTERPRETER").context("run this with `cargo xtask test python`")?;
    let (shell, tests) = (Shell::new()?, source("../../python/tests"));
    // A receive that waits would hold up the other streams of its queue.
    let gpu = VirtualGpu::both().dispatch(Dispatch::Switch).multiprocessors(4).hardware_queues(16);
    Ok(cmd!(shell, "{python} -m pytest --quiet -p no:cacheprovider {tests}").envs(gpu.environment()?).run()?)
}
