//! `anyccl tune`

use std::io::{self, Write};
use std::iter::successors;
use std::path::{Path, PathBuf};

use anyccl::DataType;
use anyccl::launcher::Launched;
use anyccl::model::table::Table;
use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::{Itertools, iproduct};

use crate::bench::{Ranks, run_job};
use crate::harness::{Finding, Job, Launcher, Member, Task, Team, Terms};
use crate::names::{at_least, one_of, size};
use crate::reference::Collective::{self, *};
use crate::reference::Trial;
use outcome::Outcome;

mod outcome;

/// Those that have more than one algorithm.
const TUNED: &[Collective] = &[AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast, Reduce];

const REPORTED_RANKS: [usize; 4] = [2, 3, 4, 8];

#[derive(clap::Args)]
pub struct Options {
    /// The collectives to measure [default: all]
    #[arg(value_parser = one_of(TUNED))]
    collectives: Vec<Collective>,
    /// The table to write. What it says of other systems and collectives is kept
    #[arg(short, long, default_value = "anyccl-tuning.json", value_name = "FILE")]
    output: PathBuf,
    /// Write no table, but judge the default choice: on 2, 3, 4 and 8 ranks or --ranks, over shared memory and TCP
    #[arg(long, conflicts_with = "output")]
    report: bool,
    /// Print every measurement as JSON
    #[arg(long)]
    json: bool,
    /// The first size, in bytes or with K, M or G
    #[arg(short = 'b', long, default_value = "40", value_parser = size)]
    minbytes: usize,
    /// The largest size [default: 64M, or 4M for a report]
    #[arg(short = 'e', long, value_parser = size)]
    maxbytes: Option<usize>,
    /// Multiply the size by this from row to row [default: 3, or 5 for a report]
    #[arg(short = 'f', long, value_parser = at_least(2))]
    stepfactor: Option<usize>,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    ranks: Ranks,
}

impl Options {
    fn trials(&self, ranks: usize) -> Result<Vec<Trial>> {
        let (first, factor) = (self.minbytes.max(1), self.stepfactor.unwrap_or(if self.report { 5 } else { 3 }));
        let last = self.maxbytes.unwrap_or(first.max(if self.report { 4 << 20 } else { 64 << 20 }));
        let sizes = successors(Some(first), |bytes| bytes.checked_mul(factor)).take_while(|&bytes| bytes <= last);
        let collectives = if self.collectives.is_empty() { TUNED } else { &self.collectives };
        let trials = iproduct!(collectives.iter().unique_by(|&&it| it as u8), sizes)
            .map(|(&collective, bytes)| Trial::of_size(collective, bytes, DataType::F32, ranks));
        let trials = trials.filter(|it| it.count > 0).unique_by(|it| (it.collective as u8, it.count)).collect_vec();
        ensure!(!trials.is_empty(), "no size from {first} to {last} bytes has an element for each rank");
        Ok(trials)
    }

    /// The teams that this command starts itself.
    fn teams(&self, team: Team) -> Vec<Team> {
        if !self.report {
            return vec![team];
        }
        let counts = if self.ranks.has_count() { vec![team.ranks] } else { REPORTED_RANKS.into() };
        let variant = |(over_tcp, ranks)| {
            let ranks_per_process = if team.ranks_per_process > 1 { ranks } else { 1 };
            let mut team = Team { ranks, ranks_per_process, ..team.clone() };
            team.config.network.shm_disabled |= over_tcp;
            team
        };
        iproduct!([false, true], counts)
            .map(variant)
            .unique_by(|it| (it.ranks, it.config.network.shm_disabled))
            .collect()
    }
}

fn progress(trials: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}")?;
    Ok(ProgressBar::new(trials as u64).with_style(style))
}

fn measure(
    team: &Team,
    trials: &[Trial],
    bar: &ProgressBar,
    run: impl FnOnce(&mut dyn FnMut(Vec<Finding>) -> Result<()>) -> Result<()>,
) -> Result<Outcome> {
    let (mut outcome, mut trials) = (Outcome::new(team), trials.iter());
    run(&mut |findings| {
        let trial = trials.next().context("the ranks have measured too much")?;
        bar.set_message(format!("{} on {}", trial.collective, outcome.setup));
        bar.inc(1);
        outcome.add(trial, findings)
    })?;
    Ok(outcome)
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let mut team = options.ranks.team()?;
    if !options.report {
        // A table that is being replaced has no say.
        team.config.tuning_file = None;
    }
    let launched = if options.ranks.leaves_them_to_a_launcher() { Launched::find(&team.config)? } else { None };
    let speaks = launched.as_ref().is_none_or(|launched| launched.rank == 0);
    // Before the measuring, so that none is lost to a bad file.
    let table = (speaks && !options.report).then(|| Table::read(&options.output)).transpose();

    let mut outcomes = Vec::new();
    if let Some(launched) = launched {
        let member = Member::join(team, &launched)?;
        let (team, trials) = (member.team.clone(), options.trials(launched.ranks)?);
        // Only now, so that the other ranks hear that this one has left.
        table.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
        let bar = if speaks { progress(trials.len())? } else { ProgressBar::hidden() };
        outcomes.push(measure(&team, &trials, &bar, |hear| member.race(&trials, options.terms, hear))?);
        bar.finish_and_clear();
    } else {
        table.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
        let with_trials = |team: Team| options.trials(team.ranks).map(|trials| (team, trials));
        let jobs: Vec<_> = options.teams(team).into_iter().map(with_trials).try_collect()?;
        let (bar, launcher) = (progress(jobs.iter().map(|(_, it)| it.len()).sum())?, Launcher::of_this_program(None)?);
        for (team, trials) in jobs {
            let job = Job { team, task: Task::Race { trials: trials.clone(), terms: options.terms } };
            outcomes.push(measure(&job.team, &trials, &bar, |hear| run_job(&launcher, &job, hear))?);
        }
        bar.finish_and_clear();
    }

    let mut out: &mut dyn Write = if speaks { out } else { &mut io::sink() };
    if let Some(table) = table? {
        save(table.unwrap_or_default(), &outcomes[0], &options.output)?;
        eprintln!("Wrote {0}. To use it, set ANYCCL_TUNING_FILE={0} on every rank.", options.output.display());
    }
    match options.json {
        true => Ok(writeln!(out, "{}", serde_json::to_string(&outcomes)?)?),
        false => outcome::print(&outcomes, options.report, &mut out),
    }
}

/// In one step, since a job that is starting may read it.
fn save(mut table: Table, outcome: &Outcome, path: &Path) -> Result<()> {
    table.merge(outcome.entry()?);
    let draft = path.with_added_extension(format!("{}.tmp", std::process::id()));
    let written = std::fs::write(&draft, table.to_text()).and_then(|()| std::fs::rename(&draft, path));
    written
        .inspect_err(|_| drop(std::fs::remove_file(&draft)))
        .with_context(|| format!("cannot write {}", path.display()))
}
