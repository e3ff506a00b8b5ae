//! `anyccl bench shrink`

use std::io::Write;

use anyhow::{Result, ensure};

use super::starts::{Starts, Times, startups};
use crate::harness::Task;

pub fn run(options: &Starts, out: &mut impl Write) -> Result<()> {
    let team = options.ranks.team()?;
    ensure!(team.ranks > 1 && team.ranks_per_process == 1, "losing a rank takes two or more, and no --threads");
    let times = Times::of((0..options.iters).map(|_| startups(&team, Task::Shrink)))?;
    if options.json {
        return Ok(writeln!(out, "{}", serde_json::json!({ "setup": team.to_string(), "shrink_ms": times }))?);
    }
    writeln!(out, "# shrink: {team}")?;
    Ok(writeln!(out, "from the death of rank 0 to the survivors' first barrier {times}")?)
}
