//! One job across network namespaces, with some ranks on `libnccl.so.2` and others on `librccl.so.1`.

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::scenarios::build;
use crate::toolchain::{run, scratch, source};

pub const SCENARIO: &str = "one_rank_of_a_cluster";

/// Runs each command in a network namespace of its own, with its number as `ANYCCL_RANK`. Returns what they print.
pub fn run_apart(
    name: &str,
    commands: impl Iterator<Item = String>,
    environment: Vec<(OsString, OsString)>,
) -> Result<String> {
    let mut job = Command::new("unshare");
    job.args(["--map-root-user", "--net", "sh"]).arg(source("tests/cluster.sh"));
    job.args(commands).current_dir(scratch("")).envs(environment);
    fs::create_dir(scratch(name))?;
    run(job.env("HOME", scratch(name)).env_remove("NCCL_SOCKET_IFNAME"))
}

/// The line that every rank has printed. Ranks take turns at the two libraries.
fn run_job(name: &str, backends: &[&str], environment: Vec<(OsString, OsString)>) -> Result<String> {
    for library in ["nccl", "rccl"] {
        build(&format!("lib{library}.so"), &format!("{name}-{library}"))?;
    }
    let libraries = ["nccl", "rccl"].iter().cycle();
    let rank = |(backend, library)| format!("ANYCCL_BACKEND={backend} ./{name}-{library} {SCENARIO}");
    let printed = run_apart(name, backends.iter().zip(libraries).map(rank), environment)?;
    let lines: Vec<_> = printed.lines().collect();
    assert_eq!(lines, vec![lines[0]; backends.len()]);
    Ok(lines[0].into())
}

#[test]
fn cpus() -> Result<()> {
    assert!(run_job("cpus", &["host"; 3], Vec::new())?.ends_with("one kind of fp8"));
    Ok(())
}

#[cfg(all(feature = "cuda", feature = "hip"))]
#[test]
fn cpus_and_both_vendors() -> Result<()> {
    use anyccl_vgpu::{Dispatch, VirtualGpu};

    let gpus = VirtualGpu::both().architecture("sm_90").architecture("gfx942").dispatch(Dispatch::Switch);
    let line = run_job("mixed", &["cuda", "hip", "host", "host"], gpus.multiprocessors(4).environment()?)?;
    assert!(line.contains("FNUZ") && line.contains("OCP"), "{line}");
    Ok(())
}
