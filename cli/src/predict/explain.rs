//! `anyccl explain`

use std::io::Write;

use anyccl::Config;
use anyccl::model::{Model, Quote};
use anyccl::raw::Collective;
use anyhow::Result;
use itertools::Itertools;

use super::machines::{Machines, rank_count};
use super::{NOTICE, PRICED, blocks, shape};
use crate::names::{in_units, one_of, size};

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = one_of(PRICED))]
    collective: Collective,
    /// Of the largest buffer, in bytes or with K, M or G
    #[arg(value_parser = size, default_value = "0")]
    size: usize,
    /// How many ranks there are [default: a machine of each kind]
    #[arg(long, value_parser = rank_count())]
    ranks: Option<usize>,
    #[command(flatten)]
    machines: Machines,
}

fn row(out: &mut impl Write, mark: char, cells: [&str; 9]) -> Result<()> {
    let [algorithm, protocol, lanes, tile, pipes, time, burst, limit, direct] = cells;
    let line = format!(
        "{mark} {algorithm:<23}{protocol:<9}{lanes:>5}{tile:>9}{pipes:>7}{time:>12}{burst:>12}  {limit:<8}{direct:>10}"
    );
    Ok(writeln!(out, "{}", line.trim_end())?)
}

fn rows(out: &mut impl Write, quotes: Vec<Quote>, winner: Option<&Quote>) -> Result<()> {
    let microseconds = |nanoseconds: f64| format!("{:.2}", nanoseconds / 1000.0);
    for quote in quotes.iter().sorted_by(|a, b| a.staged.in_burst.total_cmp(&b.staged.in_burst)) {
        let cells = [
            quote.pick.algorithm.to_string(),
            quote.pick.protocol.to_string(),
            quote.lanes.to_string(),
            quote.tile_bytes.map_or("-".into(), in_units),
            quote.pipes.to_string(),
            microseconds(quote.staged.nanoseconds),
            microseconds(quote.staged.in_burst),
            quote.staged.limit.to_string(),
            quote.direct.map_or("-".into(), |price| microseconds(price.nanoseconds)),
        ];
        let mark = if winner.is_some_and(|it| it.pick == quote.pick) { '*' } else { ' ' };
        row(out, mark, cells.each_ref().map(String::as_str))?;
    }
    Ok(())
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let (fleet, config, collective) = (options.machines.fleet()?, Config::from_env()?, options.collective);
    let ranks = options.ranks.unwrap_or(fleet.usual_ranks());
    let mut model = Model::new(fleet.cluster(ranks).system(&config)?.0, config);
    let shape = shape(collective, options.size, ranks);
    let (winner, islands) = (model.quote(&shape, 0), model.system().islands.all().len());

    let priced = Model::priced_bytes(shape.count) * blocks(collective, ranks);
    let rounding = if priced == options.size { String::new() } else { format!(", priced as {}", in_units(priced)) };
    writeln!(
        out,
        "{collective} of {}{rounding}; ranks: {ranks}, islands: {islands}, on {}",
        in_units(options.size),
        fleet.name()
    )?;
    writeln!(out, "{NOTICE} Times are in microseconds.\n")?;
    row(out, ' ', ["algorithm", "protocol", "lanes", "tile", "pipes", "alone", "in a burst", "limit", "zero copy"])?;
    let heading = if collective.is_transfer() && islands > 1 { Collective::Recv } else { collective };
    rows(out, model.candidates(heading, shape.count), Some(&winner))?;
    let passed_over = model.passed_over(heading, shape.count);
    if !passed_over.is_empty() {
        writeln!(out, "\nNot chosen unless NCCL_ALGO asks, since they do not sum in rank order:")?;
        rows(out, passed_over, None)?;
    }
    let Quote { pick, lanes, .. } = winner;
    let offer = if pick.zero_copy { ", and zero copy where all buffers can be reached" } else { "" };
    let lanes = if lanes == 1 { "1 lane".into() } else { format!("{lanes} lanes") };
    Ok(writeln!(out, "\nThe winner is {} with {} on {lanes}{offer}.", pick.algorithm, pick.protocol)?)
}
