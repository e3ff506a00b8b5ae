//! Builds and runs `tests/chaos`.

use anyhow::Result;
use xshell::cmd;

use crate::project::Project;
use crate::{test, tools};

/// It shares the tests' build, whose dependencies get their features from having a test among the targets.
pub fn run(project: &Project, arguments: &[String]) -> Result<()> {
    let (selection, program) = (test::everything(project)?, project.target.join("debug/anyccl-chaos"));
    tools::install(project, &[tools::IPROUTE])?;
    cmd!(project.shell, "cargo build {selection...} --test=short").run()?;
    Ok(cmd!(project.shell, "{program} {arguments...}").run()?)
}
