//! Runs `anyccl bench` under other people's launchers. The command must have been built.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::cmd;

use crate::project::Project;
use crate::{python, tools};

const RANKS: usize = 3;

/// Launchers listen on every interface, so each gets a network namespace that has only loopback.
pub const WITH_LOOPBACK: &str = r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec "$0" "$@""#;

pub fn test_mpi(project: &Project) -> Result<()> {
    let launchers = [("openmpi", "--allow-run-as-root --oversubscribe -n"), ("mpich", "-hosts 127.0.0.1 -n")];
    launchers.into_iter().try_for_each(|(name, options)| {
        bench_under(project, &tools::python_environment(project, name, &[name])?.join("bin/mpirun"), options)
    })
}

pub fn test_torchrun(project: &Project) -> Result<()> {
    let options = "--no-python --master-addr 127.0.0.1 --local-addr 127.0.0.1 --nproc-per-node";
    bench_under(project, &python::pytorch(project, || Ok(()))?.join("torchrun"), options)
}

/// The number of ranks follows `options`.
fn bench_under(project: &Project, launcher: &Path, options: &str) -> Result<()> {
    let (shell, home) = (&project.shell, project.shell.create_temp_dir()?);
    tools::install(project, &[tools::IPROUTE])?;
    let (anyccl, ranks) = (project.target.join("debug/anyccl"), RANKS.to_string());
    for shm_disabled in ["0", "1"] {
        let job = cmd!(shell, "timeout 120 unshare --map-root-user --net sh -c {WITH_LOOPBACK} {launcher}");
        let job = job.args(options.split(' ')).arg(&ranks).arg(&anyccl);
        let job = job.args("bench all_reduce -b 8 -e 1M -f 512 -n 2 --json".split(' '));
        let printed = job.env("HOME", home.path()).env("NCCL_SHM_DISABLE", shm_disabled).read()?;
        let report: Value = serde_json::from_str(&printed).with_context(|| format!("not one report: {printed}"))?;
        ensure!(report["ranks"] == RANKS && report["results"][1]["in_place"]["wrong"] == 0, "{launcher:?}: {report}");
    }
    Ok(())
}
