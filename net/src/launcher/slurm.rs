use super::{FirstHost, Launch, Variables};
use crate::{Error, Result};

pub(super) fn srun(variables: &Variables<'_>) -> Result<Option<Launch>> {
    // A batch script has a task number and the size of the whole job, but it is no step.
    if !variables.has("SLURM_STEP_NUM_TASKS") {
        return Ok(None);
    }
    let Some(launch) = variables.launch(["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"])? else {
        return Ok(None);
    };
    let step = variables.get("SLURM_STEP_ID").unwrap_or_default();
    let job = variables.get("SLURM_JOB_ID").map(|job| format!("slurm {job} {step}"));
    let first_host = match variables.get("SLURM_STEP_NODELIST") {
        _ if variables.number("SLURM_STEP_NUM_NODES")? == Some(1) => FirstHost::Here,
        Some(list) => FirstHost::Known(first_node(&list)?),
        None => FirstHost::Unknown,
    };
    Ok(Some(Launch { job, first_host, ..launch }))
}

/// Of a list such as `gpu[03-05,9],x1` or `rack[1-2]n[01-16]`.
pub(super) fn first_node(list: &str) -> Result<String> {
    let malformed = || Error::Invalid(format!("{list:?} is no node list of Slurm; set NCCL_COMM_ID"));
    let (mut node, mut rest) = (String::new(), list);
    loop {
        let (plain, tail) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
        node.push_str(plain);
        let Some(tail) = tail.strip_prefix('[') else { break };
        let (ranges, tail) = tail.split_once(']').ok_or_else(malformed)?;
        let is_number = |first: &&str| !first.is_empty() && first.bytes().all(|byte| byte.is_ascii_digit());
        node.push_str(ranges.split([',', '-']).next().filter(is_number).ok_or_else(malformed)?);
        rest = tail;
    }
    if node.is_empty() || node.contains(']') { Err(malformed()) } else { Ok(node) }
}
