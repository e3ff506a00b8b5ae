//! The flags of a sweep, and the timings that they ask for.

use std::iter::successors;

use anyccl::{Algorithm, DataType};
use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct};

use super::{Elements, Ranks};
use crate::harness::{Team, Timing};
use crate::names::{at_least, size};
use crate::reference::{Alignment, Collective, Trial};

/// nccl-tests rounds a rank's block down to a multiple of this.
const BLOCK_MULTIPLE: usize = 16;
const USUAL_MAX_BYTES: usize = 32 << 20;
const USUAL_ITERATIONS: usize = 20;
const MOST_SIZES: usize = 100_000;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub ranks: Ranks,
    /// Print JSON in place of the table
    #[arg(long)]
    pub json: bool,

    /// The first size, in bytes or with K, M or G
    #[arg(short = 'b', long, default_value = "8", value_parser = size)]
    minbytes: usize,
    /// The largest size [default: 32M, or the first if that is more]
    #[arg(short = 'e', long, value_parser = size)]
    maxbytes: Option<usize>,
    /// Multiply the size by this from row to row
    #[arg(short = 'f', long, default_value = "2", value_parser = at_least(2))]
    stepfactor: usize,
    /// Add this to the size from row to row
    #[arg(short = 'i', long, value_parser = size, conflicts_with = "stepfactor")]
    stepbytes: Option<usize>,
    /// Timed calls [default: 20, and on the CPU more for small sizes]
    #[arg(short = 'n', long, value_parser = at_least(1))]
    iters: Option<usize>,
    /// Calls before the timed ones [default: a quarter as many]
    #[arg(short = 'w', long = "warmup_iters", alias = "warmup-iters", value_parser = at_least(0))]
    warmup_iters: Option<usize>,
    #[command(flatten)]
    elements: Elements,
    /// The root, or `all` for each in turn
    #[arg(short = 'r', long, default_value = "0", value_parser = root)]
    root: Root,
    /// Start every buffer this many bytes after a multiple of 256
    #[arg(long, default_value = "0", value_name = "BYTES")]
    misalign: u8,
    /// Calls whose results are checked
    #[arg(short = 'c', long, default_value = "1", value_parser = at_least(0))]
    check: usize,
    /// Capture the timed calls in a graph, and replay it this often
    #[arg(short = 'G', long, default_value = "0", value_parser = at_least(0))]
    cudagraph: usize,
}

#[derive(Clone, Copy)]
enum Root {
    One(usize),
    Each,
}

fn root(text: &str) -> Result<Root, &'static str> {
    if text == "all" { Ok(Root::Each) } else { text.parse().map(Root::One).or(Err("a root is a rank, or `all`")) }
}

impl Options {
    /// For each row of the table: out of place and then, if the collective can be, in place.
    pub fn timings(&self, collective: Collective, team: &Team) -> Result<Vec<Vec<Timing>>> {
        ensure!(self.cudagraph == 0 || !team.backends.has_cpu(), "--cudagraph needs a GPU backend");
        if let Some(algorithm) = self.ranks.algorithm {
            let known = Algorithm::of(collective.raw()).iter().format(", ");
            ensure!(collective.has(algorithm), "{collective} has no {algorithm}; its algorithms are {known}");
        }
        let (data_types, sizes) = match collective {
            Collective::Barrier => (&self.elements.data_types()[..1], vec![0]),
            _ => (self.elements.data_types(), self.sizes()?),
        };
        let operators = self.elements.operators(collective.reduces());
        let roots = match self.root {
            _ if !collective.has_root() => 0..=0,
            Root::One(root) => root..=root,
            Root::Each => 0..=team.ranks - 1,
        };
        ensure!(*roots.end() < team.ranks, "root {} is not among the {} ranks", roots.end(), team.ranks);

        let row = |(&data_type, &operator, root, bytes): (&DataType, _, _, usize)| {
            let mut trial = Trial::of_size(collective, bytes, data_type, team.ranks);
            if collective.blocks(team.ranks) > 1 {
                trial.count -= trial.count % (BLOCK_MULTIPLE / data_type.bytes());
            }
            let iterations = self.iters.unwrap_or_else(|| usual_iterations(team, bytes));
            let timing = |in_place| Timing {
                trial: Trial { operator, root, in_place, alignment: Alignment::Offset(self.misalign), ..trial },
                checks: self.check,
                warmups: self.warmup_iters.unwrap_or(iterations / 4),
                iterations,
                replays: self.cudagraph,
            };
            [false].into_iter().chain(collective.works_in_place().then_some(true)).map(timing).collect()
        };
        Ok(iproduct!(data_types, operators, roots, sizes).map(row).collect())
    }

    fn sizes(&self) -> Result<Vec<usize>> {
        let (first, last) = (self.minbytes, self.maxbytes.unwrap_or(self.minbytes.max(USUAL_MAX_BYTES)));
        ensure!(first <= last, "--minbytes ({first}) is more than --maxbytes ({last})");
        ensure!(self.stepbytes != Some(0), "--stepbytes must not be zero");
        let next = |&bytes: &usize| match self.stepbytes {
            Some(step) => bytes.checked_add(step),
            None => bytes.checked_mul(self.stepfactor).map(|bytes| bytes.max(1)),
        };
        let sizes = successors(Some(first), next).take_while(|&bytes| bytes <= last).take(MOST_SIZES + 1).collect_vec();
        ensure!(sizes.len() <= MOST_SIZES, "that is more than {MOST_SIZES} sizes; raise --stepbytes");
        Ok(sizes)
    }
}

/// Twenty small calls on a CPU are over before the ranks have fallen into step.
fn usual_iterations(team: &Team, bytes: usize) -> usize {
    match team.backends.has_gpu() {
        false => ((1 << 30) / bytes.max(16 << 10) / team.ranks.pow(2)).max(USUAL_ITERATIONS),
        true => USUAL_ITERATIONS,
    }
}
