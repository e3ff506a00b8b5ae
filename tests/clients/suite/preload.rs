//! `anyccl run --preload`

use anyhow::Result;
use xshell::cmd;

use crate::support::*;

/// PyTorch names the folder of the vendor's library in an RPATH, which beats `LD_LIBRARY_PATH`.
#[test]
fn it_beats_an_rpath() -> Result<()> {
    let ((shell, folder), dist) = (sandbox()?, product("dist"));
    let rpath = format!("-Wl,--disable-new-dtags,-rpath,{}", folder.path().display());
    let program = build_with_pkg_config(&shell, &dist, &["nccl"], &[&rpath])?;
    cmd!(shell, "cc -shared -x c /dev/null -Wl,-soname,libnccl.so.2 -o libnccl.so.2").run()?;
    assert!(shell.cmd(&program).env("LD_LIBRARY_PATH", dist.join("lib")).output().is_err(), "the RPATH has no effect");
    assert_eq!(served_by(preloaded(&shell).arg(program))?, both_libraries(&dist));
    Ok(())
}

#[test]
fn the_program_keeps_its_arguments_status_and_preloads() -> Result<()> {
    let ((shell, _folder), dist) = (sandbox()?, product("dist"));
    let program = preloaded(&shell).args(["sh", "-c", "echo $LD_PRELOAD $LD_LIBRARY_PATH $0; exit 7", "--help"]);
    let output = program.env("LD_PRELOAD", "libm.so.6").ignore_status().output()?;
    let (libraries, lib) = (both_libraries(&dist).map(|it| it.display().to_string()).join(":"), dist.join("lib"));
    assert_eq!(String::from_utf8(output.stdout)?, format!("libm.so.6:{libraries} {} --help\n", lib.display()));
    assert_eq!(output.status.code(), Some(7));
    Ok(())
}

#[test]
fn nothing_runs_without_the_library() -> Result<()> {
    let ((shell, _folder), anyccl) = (sandbox()?, product("dist/bin/anyccl"));
    shell.write_file("with space/libnccl.so.2", "")?;
    for (flag, program, cause) in [
        ("--preload=.", "true", "there is no libnccl.so.2"),
        ("--preload=with space", "true", "the loader cannot preload"),
        ("--preload", "./absent", "cannot run ./absent"),
    ] {
        let output = cmd!(shell, "{anyccl} run {flag} {program}").ignore_status().output()?;
        assert!(!output.status.success() && String::from_utf8(output.stderr)?.contains(cause), "{cause}");
    }
    Ok(())
}
