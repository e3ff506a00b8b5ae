//! `anyccl explain`

use std::io::Write;
use std::path::PathBuf;

use anyccl::model::{Model, Quote};
use anyccl::raw::{Collective, Shape};
use anyccl::{Config, Plan};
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
    /// Price this MSCCL or MSCCL++ plan too. May be repeated
    #[arg(long, value_name = "FILE")]
    plan: Vec<PathBuf>,
    /// How many ranks there are [default: those of a plan, or a machine of each kind]
    #[arg(long, value_parser = rank_count())]
    ranks: Option<usize>,
    #[command(flatten)]
    machines: Machines,
}

fn row(out: &mut impl Write, mark: char, cells: [&str; 9]) -> Result<()> {
    let [algorithm, protocol, lanes, tile, pipes, time, burst, limit, direct] = cells;
    let line = format!(
        "{mark} {algorithm:<22} {protocol:<9}{lanes:>5}{tile:>9}{pipes:>7} {time:>11} {burst:>11}  {limit:<8}{direct:>10}"
    );
    Ok(writeln!(out, "{}", line.trim_end())?)
}

fn built_in(quotes: Vec<Quote>) -> Vec<(String, Quote)> {
    quotes.into_iter().map(|quote| (quote.pick.algorithm.to_string(), quote)).collect()
}

fn rows(out: &mut impl Write, quotes: Vec<(String, Quote)>, winner: Option<&Quote>) -> Result<()> {
    let microseconds = |nanoseconds: f64| format!("{:.2}", nanoseconds / 1000.0);
    for (name, quote) in quotes.into_iter().sorted_by(|(_, a), (_, b)| a.staged.in_burst.total_cmp(&b.staged.in_burst))
    {
        let cells = [
            name,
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
    let plans: Vec<_> = options.plan.iter().map(Plan::load).try_collect()?;
    let ranks = options.ranks.or(plans.first().map(|plan| plan.terms().ranks())).unwrap_or(fleet.usual_ranks());
    let mut model = Model::new(fleet.cluster(ranks).system(&config)?.0, config);
    let shape = shape(collective, options.size, ranks);
    let (winner, islands) = (model.quote(&shape, 0), model.system().islands.all().len());
    let price = |plan: &Plan| {
        let terms = plan.terms();
        let shape = Shape { root: terms.root, count: shape.count.next_multiple_of(terms.divisor), ..shape };
        model.quote_plan(&*plan.recipe(), &shape, false).map(|(quote, _)| (terms.name.trim_matches('`').into(), quote))
    };
    let plans: Vec<_> = plans.iter().map(price).try_collect()?;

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
    rows(out, built_in(model.candidates(heading, shape.count)), Some(&winner))?;
    let passed_over = model.passed_over(heading, shape.count);
    if !passed_over.is_empty() {
        writeln!(out, "\nNot chosen unless NCCL_ALGO asks, since they do not sum in rank order:")?;
        rows(out, built_in(passed_over), None)?;
    }
    if !plans.is_empty() {
        writeln!(out, "\nPlans, which run where they are named or ANYCCL_PLANS has them:")?;
        rows(out, plans, None)?;
    }
    let Quote { pick, lanes, .. } = winner;
    let offer = if pick.zero_copy { ", and zero copy where all buffers can be reached" } else { "" };
    let lanes = if lanes == 1 { "1 lane".into() } else { format!("{lanes} lanes") };
    Ok(writeln!(out, "\nThe winner is {} with {} on {lanes}{offer}.", pick.algorithm, pick.protocol)?)
}
