//! `anyccl check`

use std::io::Write;
use std::time::{Duration, Instant};

use anyccl::{Algorithm, Backend, Config, DataType, Protocol};
use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct};

use crate::harness::{Case, Launch, Launcher, Team};
use crate::names::{at_least, one_of, rank_count, size};
use crate::reference::{Alignment, Collective, Operator, Trial, Values};

/// Keeps the many cases that force a choice quick.
const MOST_FORCED_BYTES: usize = 3 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// Test only this backend [default: all that are available]
    #[arg(long, value_parser = one_of(Backend::ALL))]
    backend: Option<Backend>,
    /// How many ranks take part [default: one for each GPU, at least 3 and at most 8]
    #[arg(long, value_parser = rank_count())]
    ranks: Option<usize>,
    /// The size of the largest calls
    #[arg(short = 'e', long, default_value = "16M", value_parser = size)]
    maxbytes: usize,
    /// The seconds that one case may take
    #[arg(long, default_value = "30", value_parser = at_least(1))]
    time_limit: usize,
}

/// Cases that share a line of the report.
struct Line {
    title: String,
    cases: Vec<Case>,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let (config, mut sections) = (Config::from_env()?, Vec::new());
    for &backend in options.backend.as_ref().map_or(Backend::ALL, std::slice::from_ref) {
        match backend.devices() {
            Ok(devices) => {
                let ranks = options.ranks.unwrap_or(devices.len().clamp(3, 8));
                let [threads, processes] = [Team::threads, Team::processes]
                    .map(|team| Team { config: config.clone(), ..team(backend, ranks) });
                sections.push((threads.to_string(), in_one_process(&threads, options.maxbytes)));
                sections.push((processes.to_string(), across_processes(&processes, options.maxbytes)));
            }
            Err(error) if options.backend.is_none() => writeln!(out, "skipped: {error}")?,
            Err(error) => return Err(error.into()),
        }
    }

    let launcher = Launcher::of_this_program(Some(Duration::from_secs(options.time_limit as u64)))?;
    let (mut total, mut failed) = (0, 0);
    for (heading, lines) in &sections {
        writeln!(out, "{heading}")?;
        for line in lines {
            (total, failed) = (total + line.cases.len(), failed + line.run(&launcher, out)?);
        }
    }
    writeln!(out, "{} passed, {failed} failed", total - failed)?;
    ensure!(failed == 0, "{failed} of {total} cases failed");
    Ok(())
}

impl Line {
    /// Returns how many cases failed.
    fn run(&self, launcher: &Launcher, out: &mut impl Write) -> Result<usize> {
        let (start, mut failed, mut details) = (Instant::now(), 0, Vec::new());
        for case in &self.cases {
            details.extend(case.run(launcher).unwrap_or_else(|error| {
                failed += 1;
                vec![format!("{}: {error:#}", case.team)]
            }));
        }
        let verdict = if failed == 0 { "ok" } else { "FAILED" };
        writeln!(out, "{verdict:<6} {:>5.1} s  {}", start.elapsed().as_secs_f64(), self.title)?;
        details.iter().unique().flat_map(|text| text.lines()).try_for_each(|line| writeln!(out, "    {line}"))?;
        Ok(failed)
    }
}

/// The library's own choices come first, since they matter most.
fn in_one_process(team: &Team, most_bytes: usize) -> Vec<Line> {
    let arithmetic = iproduct!(DataType::ALL, Operator::ALL).map(|(&data_type, &operator)| Trial {
        operator,
        values: Values::Any,
        ..Trial::new(Collective::AllReduce, 1031.min(most_bytes / data_type.bytes()), data_type)
    });
    let arithmetic = Case { team: team.clone(), batches: vec![Launch::Eager.of(arithmetic)] };
    let forced = Algorithm::ALL.iter().map(|&algorithm| {
        let cases = team.forced_to(algorithm).map(|team| case(team, most_bytes.min(MOST_FORCED_BYTES))).collect_vec();
        let title = format!("{algorithm}, every protocol: {}", cases[0].team.collectives().iter().format(" "));
        Line { title, cases }
    });
    let usual = [
        Line { title: "every collective".into(), cases: vec![case(team.clone(), most_bytes)] },
        Line { title: "every type and operation".into(), cases: vec![arithmetic] },
    ];
    usual.into_iter().chain(forced).collect()
}

/// Only the links differ from those within a process, and processes that share a GPU are slow.
fn across_processes(team: &Team, most_bytes: usize) -> Vec<Line> {
    let line = |title: &str, teams: Vec<Team>| Line {
        title: title.into(),
        cases: teams.into_iter().map(|team| case(team, most_bytes.min(MOST_FORCED_BYTES))).collect(),
    };
    vec![
        Line { title: "every collective".into(), cases: vec![case(team.clone(), most_bytes)] },
        line("every protocol", Protocol::ALL.iter().map(|&protocol| team.with(protocol, false)).collect()),
        line("zero copy", vec![team.with(Protocol::Simple, true)]),
    ]
}

fn case(team: Team, most_bytes: usize) -> Case {
    let (collectives, ranks) = (team.collectives(), team.ranks);
    let of_sizes = |sizes: &[usize]| {
        let trials = iproduct!(sizes.iter().enumerate(), collectives.iter().enumerate());
        let trials = trials.map(|((row, &bytes), (column, &collective))| {
            let forms = [(DataType::F32, Alignment::Full, false), (DataType::Bf16, Alignment::Element, true)];
            let (data_type, alignment, in_place) = forms[(row + column) % 2];
            let operator = [Operator::Sum, Operator::Avg, Operator::DeviceMulSum][row % 3];
            let trial = Trial::of_size(collective, bytes.min(most_bytes), data_type, ranks);
            Trial { operator, root: row + column, alignment, in_place, ..trial }
        });
        trials.collect_vec()
    };
    let mixed = of_sizes(&[4 * ranks, 4100, 300_004]);
    let mut batches = vec![Launch::Group.of(mixed.clone())];
    // One at a time, so that they share their memory.
    batches.extend(of_sizes(&[most_bytes]).into_iter().map(|trial| Launch::Eager.of([trial])));
    if team.backends.has_gpu() {
        batches.push(Launch::Graph.of(mixed));
    }
    Case { team, batches }
}
