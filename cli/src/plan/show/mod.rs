//! `anyccl plan show`

mod matrix;
mod rounds;
mod traffic;

use std::io::Write;
use std::path::PathBuf;

use anyccl::Plan;
use anyhow::Result;
use itertools::Itertools;

use super::check;
use crate::names::counted;
use crate::svg;
use traffic::{Traffic, ranges};

/// Beyond these, the rounds are left out.
const MOST_RANKS: usize = 16;
const MOST_TRANSFERS: usize = 1024;

const MARGIN: f64 = 24.0;
/// Below the heading.
const TOP: f64 = 92.0;
const STYLE: &str = ".rank{stroke:#ccc}.band{fill:#f4f4f4}.wire{stroke:#333;stroke-width:1.3}circle{fill:#333}\
    .copy{fill:#dce8f7;stroke:#3b6ea8}.sum{fill:#fdebd0;stroke:#b9770e}.chunks{fill:#111}.load{fill:#7fa8d9}\
    .frame{fill:none;stroke:#888}";

#[derive(clap::Args)]
pub struct Options {
    /// MSCCL XML or MSCCL++ JSON
    file: PathBuf,
    /// Print a drawing in SVG
    #[arg(long)]
    svg: bool,
}

/// All of a drawing but its heading.
struct Figure {
    shapes: Vec<String>,
    key: String,
    right: f64,
    bottom: f64,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let plan = Plan::load(&options.file)?;
    let traffic = Traffic::of(&plan.proof().dataflow);
    let name = Some(&plan.program().name).filter(|name| !name.is_empty()).unwrap_or(&plan.terms().name);
    let title = format!("{}: {}", svg::fitted(name, 80), check::purpose(&plan));
    let totals = format!(
        "{} of {} in {}; a chunk is 1/{} of the larger buffer",
        counted(traffic.transfers.len(), "transfer"),
        counted(traffic.links.values().sum(), "chunk"),
        counted(traffic.rounds().count(), "round"),
        plan.terms().chunks
    );
    let has_rounds = traffic.ranks <= MOST_RANKS && traffic.transfers.len() <= MOST_TRANSFERS;
    if !options.svg {
        writeln!(out, "{title}\n{totals}")?;
        print_ranks(&traffic, out)?;
        return if has_rounds { print_rounds(&traffic, out) } else { Ok(()) };
    }
    let Figure { mut shapes, key, right, bottom } =
        if has_rounds { rounds::draw(&traffic) } else { matrix::draw(&traffic) };
    let mut width = right;
    for (line, (class, text, letter)) in
        [("title", title, 9.0), ("", totals, 6.4), ("", key, 6.4)].into_iter().enumerate()
    {
        shapes.push(svg::text(class, (MARGIN, MARGIN + 8.0 + 18.0 * line as f64), &text));
        width = width.max(MARGIN + letter * text.chars().count() as f64);
    }
    Ok(svg::write(out, (width + MARGIN, bottom + MARGIN), STYLE, &shapes)?)
}

fn print_ranks(traffic: &Traffic, out: &mut impl Write) -> Result<()> {
    let received = traffic.links.iter().map(|(&(_, to), &chunks)| (to, chunks)).into_grouping_map().sum();
    writeln!(out, "\nrank  receives     sends")?;
    for rank in 0..traffic.ranks {
        let links = || traffic.links.range((rank, 0)..(rank + 1, 0)).map(|(&(_, to), &chunks)| (chunks, to));
        let by_load = links().into_group_map().into_iter().sorted().rev();
        let peers = by_load.map(|(chunks, peers)| match peers[..] {
            [peer] => format!("  {chunks} to {peer}"),
            _ => format!("  {chunks} to each of {}", ranges(peers)),
        });
        let (received, sent) = (received.get(&rank).unwrap_or(&0), links().map(|(chunks, _)| chunks).sum::<usize>());
        writeln!(out, "{rank:>4}  {received:>8}  {sent:>8}{}", peers.format(";"))?;
    }
    Ok(())
}

fn print_rounds(traffic: &Traffic, out: &mut impl Write) -> Result<()> {
    if !traffic.transfers.is_empty() {
        writeln!(out, "\n{}", traffic.key())?;
    }
    for round in traffic.rounds() {
        writeln!(out, "round {}", round[0].round)?;
        for transfers in round.chunk_by(|one, other| one.from == other.from) {
            let words = transfers.iter().map(|it| format!("{} [{}]", it.to, it.label));
            writeln!(out, "{:>4} → {}", transfers[0].from, words.format(", "))?;
        }
    }
    Ok(())
}
