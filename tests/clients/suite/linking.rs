//! A C program, built with the dist folder's package files.

use anyhow::Result;
use xshell::cmd;

use crate::support::*;

#[test]
fn pkg_config() -> Result<()> {
    let ((shell, _folder), dist) = (sandbox()?, product("dist"));
    let serving = |query, extra| served_by(shell.cmd(build_with_pkg_config(&shell, &dist, query, extra)?));
    let [nccl, rccl] = both_libraries(&dist).map(|library| [library]);
    assert_eq!(serving(&["anyccl"], &[])?, nccl);
    assert_eq!(serving(&["nccl >= 2.18"], &[])?, nccl);
    assert_eq!(serving(&["rccl"], &["-DWITH_RCCL"])?, rccl);
    assert!(serving(&["--static", "anyccl"], &[])?.is_empty());
    Ok(())
}

#[test]
fn cmake() -> Result<()> {
    let ((shell, folder), dist, cmake, project) = (sandbox()?, product("dist"), tool("cmake"), source("c"));
    cmd!(shell, "{cmake} -S {project} -B . -DCMAKE_PREFIX_PATH={dist}").ignore_stdout().run()?;
    cmd!(shell, "{cmake} --build .").ignore_stdout().run()?;
    let serving = |program| served_by(shell.cmd(folder.path().join(program)));
    let [nccl, rccl] = both_libraries(&dist).map(|library| [library]);
    assert_eq!(serving("with_anyccl")?, nccl);
    assert_eq!(serving("with_nccl")?, nccl);
    assert_eq!(serving("with_rccl")?, rccl);
    assert!(serving("with_nccl_static")?.is_empty());
    Ok(())
}
