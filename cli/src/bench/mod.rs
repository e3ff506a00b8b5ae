//! `anyccl bench`

use std::io::Write;

use anyhow::{Result, bail};

use crate::harness::{Event, Job, Launcher, Task};
use crate::reference::Collective;

mod ceilings;
mod options;
mod report;

use options::Options;
use report::Report;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Time and check all-reduce, with the flags and the table of nccl-tests
    #[command(name = "all_reduce", alias = "all-reduce")]
    AllReduce(Options),
    /// Measure the latency and the copy rate that no collective can beat
    Ceilings(ceilings::Options),
}

pub fn run(command: &Command, out: &mut impl Write) -> Result<()> {
    match command {
        Command::AllReduce(options) => sweep(Collective::AllReduce, options, out),
        Command::Ceilings(options) => ceilings::run(options, out),
    }
}

fn sweep(collective: Collective, options: &Options, out: &mut impl Write) -> Result<()> {
    let (team, timings) = (options.team(), options.timings(collective)?);
    let mut report = Report::new(collective, &team)?;
    if !options.json {
        report.write_head(out)?;
    }
    let job = Job { team, task: Task::Time(timings.clone()) };
    let (mut rows, mut out_of_place, mut first_mistake) = (timings.iter().step_by(2), None, None);
    Launcher::of_this_program(None)?.run(&job, |event| {
        let findings = match event {
            Event::Findings(findings) => findings,
            Event::Log(line) => return Ok(writeln!(std::io::stderr(), "{line}")?),
        };
        first_mistake = first_mistake.take().or_else(|| findings.iter().find_map(|found| found.first_mistake.clone()));
        match out_of_place.take() {
            None => out_of_place = Some(findings),
            Some(out_of_place) => {
                let row = report.add(rows.next().expect("a row has two timings"), &out_of_place, &findings);
                if !options.json {
                    writeln!(out, "{row}")?;
                }
            }
        }
        Ok(())
    })?;
    if options.json {
        writeln!(out, "{}", serde_json::to_string(&report)?)?;
    } else {
        report.write_foot(out)?;
    }
    first_mistake.map_or(Ok(()), |mistake| bail!("some results are wrong: {mistake}"))
}
