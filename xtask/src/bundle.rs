//! A folder to carry to a GPU machine: the release build, lists of cases, and the script that runs them.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::dist::{self, COMMAND, LIBRARY};
use crate::project::Project;
use crate::python;

const MAX_BYTES: u64 = 50_000_000;
const SCRIPTS: [&str; 3] = ["ranks.py", "torch_client.py", "cupy_client.py"];

pub fn build(project: &Project) -> Result<PathBuf> {
    let (shell, dist, bundle) = (&project.shell, dist::build(project, false)?, project.fresh_folder("gpu-bundle")?);
    cmd!(shell, "cp -R xtask/gpu-bundle/. {bundle}").quiet().run()?;
    for file in [COMMAND, LIBRARY] {
        cmd!(shell, "install -D {dist}/{file} {bundle}/{file}").quiet().run()?;
    }
    for script in SCRIPTS {
        cmd!(shell, "install -D -m 644 -t {bundle}/clients tests/clients/python/{script}").quiet().run()?;
    }
    let wheel = python::wheel(project, false)?;
    cmd!(shell, "install -D -m 644 -t {bundle}/python {wheel} python/tests/on_gpus.py python/tests/scenarios.py")
        .quiet()
        .run()?;
    let bytes = project.bytes_in(&bundle)?;
    ensure!(bytes < MAX_BYTES, "the bundle has {bytes} bytes, and may have {MAX_BYTES}");
    Ok(bundle)
}
