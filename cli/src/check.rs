//! `anyccl check`

use std::io::Write;
use std::time::{Duration, Instant};

use anyccl::{Algorithm, Backend, DataType, Op, Protocol};
use anyhow::{Result, ensure};
use itertools::iproduct;

use crate::harness::{Batch, Case, Launch, Launcher, Registered, Team};
use crate::names::{at_least, one_of, rank_count, size};
use crate::reference::{Alignment, Collective, Trial, Values};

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

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let mut cases = Vec::new();
    for &backend in options.backend.as_ref().map_or(Backend::ALL, std::slice::from_ref) {
        match backend.devices() {
            Ok(devices) => {
                let teams = teams(backend, options.ranks.unwrap_or(devices.len().clamp(3, 8)));
                cases.extend(teams.into_iter().map(|team| Case { team, batches: batches(backend, options.maxbytes) }));
            }
            Err(error) if options.backend.is_none() => writeln!(out, "skipped: {error}")?,
            Err(error) => return Err(error.into()),
        }
    }

    let launcher = Launcher::of_this_program(Some(Duration::from_secs(options.time_limit as u64)))?;
    let mut failed = 0;
    for case in &cases {
        let start = Instant::now();
        let (verdict, details) = match case.run(&launcher) {
            Ok(log) => ("ok", log.join("\n")),
            Err(error) => {
                failed += 1;
                ("FAILED", format!("{error:#}"))
            }
        };
        writeln!(out, "{verdict:<6} {:>5.1} s  {}", start.elapsed().as_secs_f64(), case.team)?;
        details.lines().try_for_each(|line| writeln!(out, "    {line}"))?;
    }
    writeln!(out, "{} passed, {failed} failed", cases.len() - failed)?;
    ensure!(failed == 0, "{failed} of {} cases failed", cases.len());
    Ok(())
}

/// The library's own choices come first, since they matter most.
fn teams(backend: Backend, ranks: usize) -> Vec<Team> {
    let mut teams = vec![Team::threads(backend, ranks), Team::processes(backend, ranks)];
    let settings = iproduct!(teams.clone(), Algorithm::ALL, Protocol::ALL, [false, true]);
    teams.extend(settings.map(|(mut team, &algorithm, &protocol, zero_copy)| {
        team.config.algorithm = Some(algorithm);
        team.config.protocol = Some(protocol);
        team.config.zero_copy = Some(zero_copy);
        team.registered = if zero_copy { Registered::All } else { Registered::None };
        team
    }));
    teams
}

fn batches(backend: Backend, most_bytes: usize) -> Vec<Batch> {
    let arithmetic = iproduct!(Collective::ALL, DataType::ALL, Op::ALL).enumerate();
    let arithmetic = arithmetic.map(|(position, (&collective, &data_type, &op))| Trial {
        values: if position % 3 == 0 { Values::Exact } else { Values::Any },
        ..Trial::new(collective, 1031, data_type, op)
    });
    let of_size = |bytes: usize| {
        let forms = [(DataType::F32, Alignment::Full, false), (DataType::Bf16, Alignment::Element, true)];
        iproduct!(Collective::ALL, forms).map(move |(&collective, (data_type, alignment, in_place))| Trial {
            alignment,
            in_place,
            ..Trial::new(collective, bytes.min(most_bytes) / data_type.bytes(), data_type, Op::Sum)
        })
    };
    let mixed = || [4, 4100, 300_004].into_iter().flat_map(of_size);
    let mut batches =
        vec![Launch::Eager.of(arithmetic), Launch::Group.of(mixed()), Launch::Eager.of(of_size(most_bytes))];
    if backend != Backend::Host {
        batches.push(Launch::Graph.of(mixed()));
    }
    batches
}
