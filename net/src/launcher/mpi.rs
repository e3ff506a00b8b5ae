//! The launchers of MPI. Asking their servers where rank 0 is would disturb a program's own `MPI_Init`, so this goes by
//! where they put it by default: on the first node of the allocation, else on the machine of `mpirun`.

use std::fs;

use super::{FirstHost, Launch, Variables, slurm};
use crate::Result;

pub(super) fn open_mpi(variables: &Variables<'_>) -> Result<Option<Launch>> {
    let names = ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"];
    let Some(launch) = variables.launch(names)? else { return Ok(None) };
    // Version 5 has `prterun-HOST-PID@1`; older ones have a short number, and `NUMBER.0;tcp://IP,IP:PORT`.
    let (namespace, uri) = (variables.get("PMIX_NAMESPACE"), variables.get("OMPI_MCA_orte_hnp_uri"));
    let named = namespace.as_deref().and_then(|namespace| Some(namespace.split_once('-')?.1.rsplit_once('-')?.0));
    let numbered = uri.as_deref().and_then(|uri| {
        uri.split_once("tcp://")?.1.split(':').next()?.split(',').find(|address| !address.starts_with("127."))
    });
    let first_host = first_host(variables, "OMPI_COMM_WORLD_LOCAL_SIZE", &launch, named.or(numbered))?;
    let job = (namespace.is_some() || uri.is_some())
        .then(|| format!("open mpi {} {}", namespace.unwrap_or_default(), uri.unwrap_or_default()));
    Ok(Some(Launch { job, first_host, ..launch }))
}

pub(super) fn hydra(variables: &Variables<'_>) -> Result<Option<Launch>> {
    if variables.has("MPI_LOCALRANKID") { pmi(variables) } else { Ok(None) }
}

pub(super) fn pmi(variables: &Variables<'_>) -> Result<Option<Launch>> {
    let Some(launch) = variables.launch(["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"])? else { return Ok(None) };
    let control = control_address();
    let host = control.as_deref().and_then(|address| Some(address.rsplit_once(':')?.0));
    let first_host = first_host(variables, "MPI_LOCALNRANKS", &launch, host)?;
    let job = control.or_else(|| variables.get("PMI_JOBID")).map(|job| format!("pmi {job}"));
    Ok(Some(Launch { job, first_host, ..launch }))
}

fn first_host(
    variables: &Variables<'_>,
    local_ranks: &str,
    launch: &Launch,
    mpirun: Option<&str>,
) -> Result<FirstHost> {
    if variables.number(local_ranks)? == Some(launch.ranks) {
        return Ok(FirstHost::Here);
    }
    let allocated = variables.get("SLURM_JOB_NODELIST").map(|list| slurm::first_node(&list)).transpose()?;
    Ok(allocated.or(mpirun.map(Into::into)).map_or(FirstHost::Unknown, FirstHost::Likely))
}

/// The `host:port` of `mpiexec`. Hydra names a job in no variable, only in the arguments of the proxy that starts its
/// ranks, perhaps through scripts.
fn control_address() -> Option<String> {
    let parent_of = |process: &u32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent_of).find_map(|process| {
        let command = fs::read_to_string(format!("/proc/{process}/cmdline")).ok()?;
        let mut words = command.split('\0');
        words.next().filter(|program| program.ends_with("pmi_proxy"))?;
        words.skip_while(|&word| word != "--control-port").nth(1).map(Into::into)
    })
}
