//! `cargo xtask chaos`. `docs/recovery.md` says what it does and checks.
//!
//! The supervisor starts this program again for each rank. It gives orders on the worker's standard input, and hears
//! events on its standard output.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fastrand::Rng;
use itertools::Itertools;

mod calls;
mod faults;
mod holdings;
mod job;
mod layout;
mod machines;
mod messages;
mod phases;
mod worker;

use faults::Fault;
use job::Job;
use layout::Layout;
use machines::Machines;

/// Which part this process plays.
const ROLE: &str = "ANYCCL_CHAOS_ROLE";

/// Kills, stops, delays and partitions ranks that make random calls, and checks that the rest carry on.
#[derive(Parser)]
#[command(bin_name = "cargo xtask chaos")]
struct Options {
    /// Decides the jobs, the calls and the faults, though not how they interleave
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value_t = 1000)]
    faults: usize,
    /// After so many, the ranks' processes are audited, and a job of another layout starts
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    faults_per_job: u16,
    /// Start with this job, to repeat one that has failed
    #[arg(long, default_value_t = 0)]
    first_job: u64,
    /// How often two ranks create, use and destroy a communicator, shared among the layouts
    #[arg(long, default_value_t = 10_000)]
    cycles: usize,
    /// How long a rank may be silent
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u64).range(50..))]
    heartbeat_ms: u64,
    /// How many faults may cost a rank that they did not strike. A crowded machine causes that
    #[arg(long, default_value_t = 0)]
    needless_losses: usize,
    /// Print every order, event and warning
    #[arg(long)]
    verbose: bool,
}

fn main() -> Result<()> {
    match env::var(ROLE).as_deref() {
        Ok("worker") => worker::run(),
        Ok(_) => supervise(&Options::parse()),
        Err(_) => {
            Options::parse();
            let mut again = Command::new("unshare");
            again.args(["--map-root-user", "--net"]).arg(env::current_exe()?).args(env::args_os().skip(1));
            Err(again.env(ROLE, "supervisor").exec()).context("cannot run unshare")
        }
    }
}

fn supervise(options: &Options) -> Result<()> {
    // Whatever a worker leaves behind becomes a child of this process.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let machines = Machines::new()?;
    let start = |layout| Job::start(&machines, layout, Duration::from_millis(options.heartbeat_ms), options.verbose);
    strike(options, &start)?;

    let (started, pairs) = (Instant::now(), Layout::pairs());
    for (layout, share) in pairs.iter().filter(|_| options.cycles > 0) {
        let cycles = (options.cycles * share).div_ceil(pairs.iter().map(|(_, share)| share).sum());
        let gain = start(layout.clone())?.conduct(|job| job.cycle(cycles)).with_context(|| layout.to_string())?;
        println!("{cycles} cycles of {layout}: {gain} ({:.0?})", started.elapsed());
    }

    let children = fs::read_dir("/proc/self/task")?.map(|task| fs::read_to_string(task?.path().join("children")));
    let children: String = children.flatten().collect();
    ensure!(children.is_empty(), "processes are left: {children}");
    Ok(())
}

fn strike<'a>(options: &Options, start: &dyn Fn(Layout) -> Result<Job<'a>>) -> Result<()> {
    let (started, mut tally) = (Instant::now(), BTreeMap::<Fault, usize>::new());
    let (mut needless, mut batches) = (0, 0);
    let jobs = (0..options.faults).chunks(options.faults_per_job.into());
    for (number, faults) in (options.first_job..).zip(&jobs) {
        let mut rng = Rng::with_seed(options.seed << 32 ^ number);
        let layout = Layout::draw(number, &mut rng);
        let title = format!("job {number} of seed {} ({layout})", options.seed);
        let run = |job: &mut Job| {
            for _ in faults {
                let (fault, mut rng) = (Fault::draw(&job.layout, &mut rng), rng.fork());
                let failed_growths = job.fill_up()?;
                let lost = fault.strike(job, &mut rng).with_context(|| format!("after {fault:?}"))?;
                if failed_growths > 0 || !lost.is_empty() {
                    needless += 1;
                    println!("{failed_growths} growths have failed, and {fault:?} has cost the bystanders {lost:?}");
                    ensure!(needless <= options.needless_losses, "ranks were lost needlessly");
                }
                *tally.entry(fault).or_default() += 1;
            }
            batches += job.checked_batches;
            job.audit()
        };
        start(layout)?.conduct(run).with_context(|| title.clone())?;
        println!("{title} has passed ({:.0?})", started.elapsed());
    }
    println!("{} faults in {:.0?}: {tally:?}", options.faults, started.elapsed());
    println!("{batches} batches of calls were right, and {needless} faults cost ranks needlessly");
    Ok(())
}
