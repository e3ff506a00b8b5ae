//! Packages the tests' build as a release would be, and runs `tests/clients` on the result.

use anyhow::Result;
use xshell::cmd;

use crate::project::Project;
use crate::{deb, dist, tools};

/// `selection` is that of the other tests, so that their build serves.
pub fn test(project: &Project, selection: &[String]) -> Result<()> {
    let shell = &project.shell;
    tools::install(project, &[tools::PKG_CONFIG])?;
    let requirements = shell.read_file("tests/clients/requirements.txt")?;
    let python = tools::python_environment(project, "clients", &requirements.lines().collect::<Vec<_>>())?;

    build_as_for_tests(project, selection)?;
    let products = project.fresh_folder("clients")?;
    let (assembled, moved) = (products.join("assembled"), products.join("dist"));
    dist::assemble(project, &project.target.join("debug"), &assembled)?;
    deb::build(project, &assembled, &shell.create_dir(products.join("deb"))?, "none")?;
    // Nothing may depend on where it was made.
    std::fs::rename(assembled, moved)?;

    let test = cmd!(shell, "cargo test {selection...} --test=clients");
    Ok(test.env("ANYCCL_TEST_PRODUCTS", products).env("ANYCCL_TEST_PYTHON", python).run()?)
}

/// The command and the libraries. With a test among the targets, dependencies get the features that they have in tests.
pub fn build_as_for_tests(project: &Project, selection: &[String]) -> Result<()> {
    Ok(cmd!(project.shell, "cargo build {selection...} --lib --bin=anyccl --test=clients").run()?)
}
