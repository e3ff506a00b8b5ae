//! `anyccl simulate`

use std::io::Write;
use std::iter::successors;
use std::path::PathBuf;

use anyccl::Config;
use anyccl::model::{Model, Quote};
use anyccl::raw::Collective;
use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::costs::Costs;
use super::machines::{Machines, rank_count};
use super::{NOTICE, PRICED, blocks, plot, shape};
use crate::names::{at_least, in_units, one_of, size};

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = one_of(PRICED), default_value = "all_reduce")]
    collective: Collective,
    /// One or more numbers of ranks: 8,512,16384 [default: a machine of each kind]
    #[arg(long, value_parser = rank_count(), value_delimiter = ',')]
    ranks: Vec<usize>,
    /// The first size, in bytes or with K, M or G
    #[arg(short = 'b', long, default_value = "1K", value_parser = size)]
    minbytes: usize,
    /// The largest size [default: 1G, or the first if that is more]
    #[arg(short = 'e', long, value_parser = size)]
    maxbytes: Option<usize>,
    /// Multiply the size by this from row to row
    #[arg(short = 'f', long, default_value = "4", value_parser = at_least(2))]
    stepfactor: usize,
    /// Also draw the times and bus bandwidths
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Also measure what one rank spends on choosing and building its schedules, and count its connections and memory
    #[arg(long)]
    costs: bool,
    #[command(flatten)]
    machines: Machines,
}

pub struct Point {
    pub bytes: usize,
    pub microseconds: f64,
    /// In GB/s, as nccl-tests counts it.
    pub bus_bandwidth: f64,
}

pub struct Curve {
    pub ranks: usize,
    pub points: Vec<Point>,
}

fn bus_factor(collective: Collective, ranks: usize) -> f64 {
    let others = (ranks - 1) as f64 / ranks as f64;
    match collective {
        Collective::AllReduce => 2.0 * others,
        _ if collective.has_block_per_rank() => others,
        _ => 1.0,
    }
}

impl Options {
    fn sizes(&self) -> Result<Vec<usize>> {
        let (first, last) = (self.minbytes.max(1), self.maxbytes.unwrap_or(self.minbytes.max(1 << 30)));
        ensure!(first <= last, "--minbytes ({first}) is more than --maxbytes ({last})");
        let sizes = successors(Some(first), |bytes| bytes.checked_mul(self.stepfactor)).take_while(|&it| it <= last);
        Ok(if self.collective == Collective::Barrier { vec![0] } else { sizes.collect() })
    }
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let (fleet, config, collective) = (options.machines.fleet()?, Config::from_env()?, options.collective);
    let (sizes, title) = (options.sizes()?, format!("{collective} on {}", fleet.name()));
    let counts = if options.ranks.is_empty() { vec![fleet.usual_ranks()] } else { options.ranks.clone() };
    writeln!(out, "{title}\n{NOTICE}\n")?;
    writeln!(out, " ranks      size  algorithm              protocol lanes      time, us  busbw, GB/s  limit")?;
    let (mut curves, mut costs) = (Vec::new(), Vec::new());
    for ranks in counts.into_iter().unique() {
        let (system, inbox_bytes) = fleet.cluster(ranks).system(&config)?;
        let mut model = Model::new(system, config.clone());
        let shapes = sizes.iter().map(|&bytes| shape(collective, bytes, ranks)).dedup();
        let quotes = shapes.map(|shape| (shape, model.quote(&shape, 0))).collect_vec();

        let mut points = Vec::new();
        for &(shape, Quote { pick, lanes, staged, .. }) in &quotes {
            let (bytes, microseconds) = (shape.count * blocks(collective, ranks), staged.nanoseconds / 1000.0);
            let bus_bandwidth = bytes as f64 / staged.nanoseconds * bus_factor(collective, ranks);
            let [size, algorithm, protocol] = [in_units(bytes), pick.algorithm.to_string(), pick.protocol.to_string()];
            write!(out, "{ranks:>6}{size:>10}  {algorithm:<23}{protocol:<9}{lanes:>5}")?;
            writeln!(out, "{microseconds:>14.1}{bus_bandwidth:>13.2}  {}", staged.limit)?;
            points.push(Point { bytes, microseconds, bus_bandwidth });
        }
        curves.push(Curve { ranks, points });
        costs.extend(options.costs.then(|| Costs::measure(&mut model, &quotes, inbox_bytes)));
    }
    costs.iter().try_for_each(|costs| costs.print(out))?;
    if let Some(path) = &options.svg {
        std::fs::write(path, plot::svg(&title, &curves)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
