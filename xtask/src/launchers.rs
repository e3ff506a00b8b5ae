//! Runs `anyccl bench` under other people's launchers. All traffic stays on loopback.

use std::ffi::OsStr;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::cmd;

use crate::project::Project;
use crate::tools;

const RANKS: usize = 3;

pub fn test_mpi(project: &Project) -> Result<()> {
    let open_mpi = "--allow-run-as-root --oversubscribe --prtemca prte_if_include lo -n";
    [("openmpi", open_mpi), ("mpich", "-hosts 127.0.0.1 -iface lo -n")].into_iter().try_for_each(|(name, options)| {
        let mpirun = tools::python_environment(project, name, &[name])?.join("bin/mpirun");
        bench_under(project, &[mpirun.as_ref()], options)
    })
}

pub fn test_torchrun(project: &Project) -> Result<()> {
    // Its store listens on every interface, so it gets a network namespace that has only loopback.
    tools::install(project, &[tools::IPROUTE])?;
    let script = r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec "$0" "$@""#;
    let launcher = ["unshare", "--map-root-user", "--net", "sh", "-c", script, "torchrun"].map(OsStr::new);
    bench_under(project, &launcher, "--no-python --master-addr 127.0.0.1 --local-addr 127.0.0.1 --nproc-per-node")
}

/// The number of ranks follows `options`.
fn bench_under(project: &Project, launcher: &[&OsStr], options: &str) -> Result<()> {
    let (shell, home) = (&project.shell, project.shell.create_temp_dir()?);
    cmd!(shell, "cargo build --package=anyccl-cli").run()?;
    let (anyccl, ranks) = (project.target.join("debug/anyccl"), RANKS.to_string());
    for shm_disabled in ["0", "1"] {
        let options = options.split(' ');
        let bench = cmd!(shell, "timeout 120 {launcher...} {options...} {ranks} {anyccl} bench all_reduce");
        let bench = bench.args("-b 8 -e 1M -f 512 -n 2 --json".split(' ')).env("HOME", home.path());
        let printed = bench.env("NCCL_SHM_DISABLE", shm_disabled).read()?;
        let report: Value = serde_json::from_str(&printed).with_context(|| format!("not one report: {printed}"))?;
        ensure!(report["ranks"] == RANKS && report["results"][1]["in_place"]["wrong"] == 0, "{launcher:?}: {report}");
    }
    Ok(())
}
