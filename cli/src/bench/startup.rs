//! `anyccl bench startup`

use std::io::Write;

use anyccl::DataType;
use anyhow::Result;

use super::starts::{Starts, Times, startups};
use crate::harness::{Startup, Task};
use crate::names::size;
use crate::reference::{Collective, Trial};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    starts: Starts,
    /// The size at which every collective runs before the memory is measured
    #[arg(short = 'e', long, default_value = "32M", value_parser = size)]
    maxbytes: usize,
}

pub fn run(Options { starts, maxbytes }: &Options, out: &mut impl Write) -> Result<()> {
    let team = starts.ranks.team()?;
    let start = |trials| startups(&team, Task::Start(trials));
    let large = |&collective| Trial::of_size(collective, *maxbytes, DataType::F32, team.ranks);
    let first = start(Collective::ALL.iter().map(large).collect())?;
    let mean = |bytes: fn(&Startup) -> u64| first.iter().map(bytes).sum::<u64>() / team.ranks as u64;
    let (host_bytes, gpu_bytes) = (mean(|startup| startup.host_bytes), mean(|startup| startup.gpu_bytes));
    let times = Times::of([Ok(first)].into_iter().chain((1..starts.iters).map(|_| start(Vec::new()))))?;

    if starts.json {
        let report = serde_json::json!({
            "setup": team.to_string(),
            "start_ms": times,
            "host_bytes_per_rank": host_bytes,
            "gpu_bytes_per_rank": gpu_bytes,
        });
        return Ok(writeln!(out, "{report}")?);
    }
    writeln!(out, "# startup: {team}")?;
    writeln!(out, "start                {times}")?;
    let mebibytes = |bytes| bytes as f64 / f64::from(1 << 20);
    writeln!(out, "host memory per rank {:>9.3} MiB", mebibytes(host_bytes))?;
    if team.backends.has_gpu() {
        writeln!(out, "GPU memory per rank  {:>9.3} MiB", mebibytes(gpu_bytes))?;
    }
    Ok(())
}
