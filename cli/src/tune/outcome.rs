//! What the races of one team have shown, as a tuning table's entry and as text.

use std::collections::BTreeSet;
use std::io::Write;

use anyccl::model::Pick;
use anyccl::model::table::{Entry, Rule};
use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Serialize;

use crate::harness::{Finding, Race, Team};
use crate::names::{by_name, in_units};
use crate::reference::{Collective, Trial};

#[derive(Serialize)]
pub struct Outcome {
    pub setup: String,
    hardware: BTreeSet<String>,
    cells: Vec<Cell>,
}

#[derive(Serialize)]
struct Cell {
    #[serde(with = "by_name")]
    collective: Collective,
    #[serde(flatten)]
    race: Race,
}

impl Outcome {
    pub fn new(team: &Team) -> Self {
        let setup = format!("{team}{}", if team.config.network.shm_disabled { ", without shared memory" } else { "" });
        Self { setup, hardware: BTreeSet::new(), cells: Vec::new() }
    }

    pub fn add(&mut self, trial: &Trial, findings: Vec<Finding>) -> Result<()> {
        let mut races = findings.into_iter().filter_map(|finding| finding.race).collect_vec();
        self.hardware.extend(races.iter().map(|race| race.hardware.clone()));
        self.cells.push(Cell { collective: trial.collective, race: *races.pop().context("no rank has raced")? });
        Ok(())
    }

    /// Each size's winner holds halfway to the next size, on a logarithmic scale, and a little beyond the ends.
    pub fn entry(&self) -> Result<Entry> {
        let mut rules = Vec::<Rule>::new();
        for cells in self.cells.chunk_by(|one, other| one.collective == other.collective) {
            let mut from = cells[0].race.block_bytes / 2;
            for (at, Cell { collective, race }) in cells.iter().enumerate() {
                let next = cells.get(at + 1).map_or(4 * race.block_bytes, |next| next.race.block_bytes);
                let to = (race.block_bytes as u128 * next as u128).isqrt() as usize;
                let Pick { algorithm, protocol, replicas, tile_bytes: tile, zero_copy } = race.best;
                let (collective, zero_copy) = (collective.raw(), race.has_tried_zero_copy.then_some(zero_copy));
                let rule = Rule { collective, from, to, algorithm, protocol, replicas, tile, zero_copy };
                match rules.last_mut() {
                    Some(last) if (Rule { from, to, ..*last }) == rule => last.to = to,
                    _ => rules.push(rule),
                }
                from = to + 1;
            }
        }
        let layout = self.cells.first().context("nothing was measured")?.race.layout.clone();
        Ok(Entry { hardware: self.hardware.iter().cloned().collect(), layout, rules })
    }
}

fn words(pick: &Pick) -> String {
    let extras = [
        (pick.replicas > 1).then(|| format!("{} replicas", pick.replicas)),
        pick.tile_bytes.map(|bytes| format!("{} tiles", in_units(bytes))),
        pick.zero_copy.then(|| "zero copy".into()),
    ];
    [format!("{} {}", pick.algorithm, pick.protocol)].into_iter().chain(extras.into_iter().flatten()).join(", ")
}

fn share<'a>(cells: impl Iterator<Item = &'a Cell>) -> String {
    let ratios = cells.map(|cell| cell.race.ratio).collect_vec();
    let (close, all) = (ratios.iter().filter(|&&ratio| ratio <= Race::CLOSE).count(), ratios.len());
    let percent = 100.0 * close as f64 / all as f64;
    format!("the default is within 10% of the best in {close} of {all} cells ({percent:.1}%)")
}

pub fn print(outcomes: &[Outcome], only_misses: bool, out: &mut impl Write) -> Result<()> {
    for Outcome { setup, cells, .. } in outcomes {
        writeln!(out, "{setup}: {}", share(cells.iter()))?;
        let shown = cells.iter().filter(|cell| !only_misses || cell.race.ratio > Race::CLOSE).collect_vec();
        if !shown.is_empty() {
            writeln!(out, "  {:<15}{:>10}  {:<44}{:<44}default/best", "collective", "block", "default", "best")?;
        }
        for Cell { collective, race: Race { block_bytes, default, best, ratio, .. } } in shown {
            let (collective, default, best) = (collective.to_string(), words(default), words(best));
            writeln!(out, "  {collective:<15}{block_bytes:>10}  {default:<44}{best:<44}{ratio:>12.2}")?;
        }
    }
    if outcomes.len() > 1 {
        writeln!(out, "In all, {}", share(outcomes.iter().flat_map(|outcome| &outcome.cells)))?;
    }
    Ok(())
}
