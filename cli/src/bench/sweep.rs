//! `anyccl bench all_reduce` and its like: a subcommand for each collective.

use std::io::{self, Write};

use anyccl::launcher::Launched;
use anyhow::Result;
use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};

use super::options::Options;
use super::report::Report;
use crate::harness::{Finding, Job, Launcher, Member, Task, Team, Timing};
use crate::info::device_label;
use crate::reference::Collective;

pub struct Sweep {
    collective: Collective,
    options: Options,
}

impl Sweep {
    pub fn run(&self, out: &mut impl Write) -> Result<()> {
        let (ranks, team) = (&self.options.ranks, self.options.ranks.team()?);
        let launched = if ranks.leaves_them_to_a_launcher() { Launched::find(&team.config)? } else { None };
        let Some(launched) = launched else {
            let devices = (0..team.ranks).map(|rank| team.device(rank).map(device_label)).collect::<Result<_>>()?;
            return self.tabulate(&team, devices, out, |timings, on_findings| {
                let job = Job { team: team.clone(), task: Task::Time(timings) };
                super::run_job(&Launcher::of_this_program(None)?, &job, on_findings)
            });
        };
        let member = Member::join(team, &launched)?;
        let (team, devices) = (member.team.clone(), member.devices.clone());
        let mut out: &mut dyn Write = if launched.rank == 0 { out } else { &mut io::sink() };
        self.tabulate(&team, devices, &mut out, |timings, on_findings| member.time(&timings, on_findings))
    }

    /// `measure` hands over all ranks' findings on each timing in turn.
    fn tabulate(
        &self,
        team: &Team,
        devices: Vec<String>,
        out: &mut impl Write,
        measure: impl FnOnce(Vec<Timing>, &mut dyn FnMut(Vec<Finding>) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let Self { collective, options } = self;
        let (timings, mut report) = (options.timings(*collective, team)?, Report::new(*collective, team, devices));
        if !options.json {
            report.write_head(out)?;
        }
        let on_row = |timings: &[Timing], halves: &[Vec<Finding>]| {
            let row = report.add(&timings[0], halves);
            if options.json { Ok(()) } else { Ok(writeln!(out, "{row}")?) }
        };
        let verdict = super::by_row(&timings, |on_findings| measure(timings.concat(), on_findings), on_row)?;
        if options.json {
            writeln!(out, "{}", serde_json::to_string(&report)?)?;
        } else {
            report.write_foot(out)?;
        }
        verdict.into_result()
    }
}

fn named(name: &str) -> Option<Collective> {
    Collective::ALL.iter().copied().find(|collective| collective.to_string() == name)
}

fn subcommand(collective: Collective) -> Command {
    let name = collective.to_string();
    let about = match collective {
        Collective::Barrier => "Time a barrier".into(),
        Collective::SendRecv => "Time and check a send to the next rank with a receive from the one before".into(),
        _ if name.ends_with("_v") => format!("Time and check {name}, with blocks as 1 : 2 : ... : ranks"),
        _ => format!("Time and check {name}, with the flags and the table of nccl-tests"),
    };
    let dashed = name.contains('_').then(|| name.replace('_', "-"));
    let as_in_nccl_tests = (collective == Collective::AllToAll).then(|| "alltoall".into());
    Options::augment_args(Command::new(name)).about(about).aliases(dashed.into_iter().chain(as_in_nccl_tests))
}

impl Subcommand for Sweep {
    fn augment_subcommands(command: Command) -> Command {
        command.subcommands(Collective::ALL.iter().copied().map(subcommand))
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        named(name).is_some()
    }
}

impl FromArgMatches for Sweep {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let chosen = matches.subcommand().and_then(|(name, flags)| Some((named(name)?, flags)));
        let (collective, flags) = chosen.ok_or_else(|| clap::Error::new(ErrorKind::MissingSubcommand))?;
        Ok(Self { collective, options: Options::from_arg_matches(flags)? })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|sweep| *self = sweep)
    }
}
