//! Times an NCCL-compatible library on CPU ranks beside MPI libraries, all through one harness.
//!
//! Each cell is the median of several alternating rounds. Its ratio is the fastest peer's time over the library's, so
//! above 1 the library wins.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use xshell::cmd;

use crate::dist;
use crate::peers::{self, Launch};
use crate::project::Project;

const SIZES: [u64; 9] = [8, 64, 1 << 10, 4 << 10, 32 << 10, 256 << 10, 1 << 20, 4 << 20, 32 << 20];

#[derive(clap::Args)]
pub struct Options {
    /// The library to time. By default, the one that `dist` builds.
    library: Option<PathBuf>,
    #[arg(long, num_args = 1.., default_value = "all_reduce")]
    collectives: Vec<String>,
    /// In bytes.
    #[arg(long, num_args = 1.., default_values_t = SIZES)]
    sizes: Vec<u64>,
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u16).range(1..))]
    ranks: u16,
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// Loopback TCP instead of shared memory.
    #[arg(long)]
    tcp: bool,
    /// Buffers from each library's own allocator.
    #[arg(long)]
    memalloc: bool,
    /// Fail below this geometric mean of the ratios.
    #[arg(long, default_value_t = 0.0)]
    mean: f64,
    /// Fail where any ratio is below this.
    #[arg(long, default_value_t = 0.0)]
    worst: f64,
}

pub fn run(project: &Project, options: &Options) -> Result<()> {
    let library = match &options.library {
        Some(given) => given.canonicalize().with_context(|| format!("cannot find {}", given.display()))?,
        None => dist::build(project, false)?.join(dist::LIBRARY),
    };
    if options.memalloc {
        project.shell.set_var("COLLBENCH_MEMALLOC", "1");
    }
    let mut launches = peers::mpi_libraries(project, options.ranks.into(), options.tcp)?;
    launches.push(peers::nccl_library(project, &library, options.ranks.into(), options.tcp)?);

    let mut ratios = Vec::new();
    for collective in &options.collectives {
        let rows = measure(project, &launches, collective, options)?;
        let heads: String = launches.iter().map(|launch| format!("{:>12}", launch.name)).collect();
        println!("{:<20}{heads}{:>12}", format!("{collective}, us"), "ratio");
        for (size, times) in options.sizes.iter().zip(rows) {
            let ratio = ratio(&times);
            println!("{size:>20}{}{ratio:>12.2}", times.iter().map(|time| format!("{time:>12.2}")).collect::<String>());
            ratios.push((ratio, format!("{collective} {size} B")));
        }
    }
    let mean = geometric_mean(ratios.iter().map(|(ratio, _)| *ratio));
    let (worst, cell) = ratios.iter().min_by(|a, b| a.0.total_cmp(&b.0)).context("nothing was measured")?;
    println!("{mean:.2}x the fastest peer (geometric mean), worst {worst:.2}x at {cell}");
    ensure!(mean >= options.mean, "the geometric mean is below {}", options.mean);
    ensure!(*worst >= options.worst, "the worst ratio is below {}", options.worst);
    Ok(())
}

/// Median microseconds, by size and then by launch.
fn measure(project: &Project, launches: &[Launch], collective: &str, options: &Options) -> Result<Vec<Vec<f64>>> {
    let mut samples = vec![vec![Vec::new(); launches.len()]; options.sizes.len()];
    for _ in 0..options.rounds {
        for (column, launch) in launches.iter().enumerate() {
            for (row, time) in samples.iter_mut().zip(microseconds(project, launch, collective, &options.sizes)?) {
                row[column].push(time);
            }
        }
    }
    Ok(samples.into_iter().map(|row| row.into_iter().map(median).collect()).collect())
}

fn microseconds(project: &Project, launch: &Launch, collective: &str, sizes: &[u64]) -> Result<Vec<f64>> {
    let (command, arguments) = (&launch.command, sizes.iter().map(u64::to_string));
    let run = cmd!(project.shell, "timeout 300 {command...} {collective} {arguments...}");
    let output = run.envs(launch.environment.clone()).ignore_status().output()?;
    let time = |line: &str| line.strip_prefix(collective)?.split_whitespace().nth(1)?.parse().ok();
    let times: Vec<f64> = String::from_utf8_lossy(&output.stdout).lines().filter_map(time).collect();
    let (name, status, complaint) = (launch.name, output.status, String::from_utf8_lossy(&output.stderr));
    ensure!(status.success() && times.len() == sizes.len(), "{collective} over {name} failed ({status}): {complaint}");
    Ok(times)
}

/// The library's time comes last.
fn ratio(times: &[f64]) -> f64 {
    let (ours, theirs) = times.split_last().expect("the library is always timed");
    theirs.iter().copied().fold(f64::INFINITY, f64::min) / ours
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}

fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_against_the_fastest_peer() {
        assert_eq!(ratio(&[9.0, 6.0, 8.0, 2.0]), 3.0);
    }

    #[test]
    fn averages() {
        assert_eq!(median(vec![9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(vec![9.0, 1.0, 2.0, 4.0]), 3.0);
        assert!((geometric_mean([1.0, 4.0, 16.0].into_iter()) - 4.0).abs() < 1e-12);
    }
}
