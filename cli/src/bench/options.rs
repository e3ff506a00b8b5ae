//! The flags of a sweep, and the timings that they ask for.

use std::iter::successors;

use anyccl::{Algorithm, Backend, DataType, Op, Protocol};
use anyhow::{Result, ensure};
use clap::builder::PossibleValue;
use itertools::{Itertools, iproduct};

use crate::harness::{Registered, Team, Timing};
use crate::names::{Selection, at_least, nccl_name, one_of, one_or_all, rank_count, size};
use crate::reference::{Collective, Trial};

const USUAL_MAX_BYTES: usize = 32 << 20;
const USUAL_ITERATIONS: usize = 20;
const MOST_SIZES: usize = 100_000;

#[derive(clap::Args)]
pub struct Options {
    /// Where the ranks compute. Rank r uses GPU r modulo the number of GPUs
    #[arg(long, default_value = "host", value_parser = one_of(Backend::ALL))]
    backend: Backend,
    /// How many ranks take part
    #[arg(long, default_value = "2", value_parser = rank_count())]
    ranks: usize,
    /// Put all ranks in one process: a thread each on the CPU, one thread for all on GPUs
    #[arg(long)]
    threads: bool,
    /// Do not give each CPU rank a CPU of its own
    #[arg(long)]
    unbound: bool,
    /// Use registered buffers from the library's allocator
    #[arg(long)]
    memalloc: bool,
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
    /// The type of the elements; f32, bf16, i64 and the like work too
    #[arg(short = 'd', long, default_value = "float")]
    #[arg(value_parser = one_or_all(DataType::ALL, |it| PossibleValue::new(nccl_name(it)).alias(it.to_string())))]
    datatype: Selection<DataType>,
    /// The reduction
    #[arg(short = 'o', long, default_value = "sum")]
    #[arg(value_parser = one_or_all(Op::ALL, |op| PossibleValue::new(op.to_string())))]
    op: Selection<Op>,
    /// Calls whose results are checked
    #[arg(short = 'c', long, default_value = "1", value_parser = at_least(0))]
    check: usize,
    /// Capture the timed calls in a graph, and replay it this often
    #[arg(short = 'G', long, default_value = "0", value_parser = at_least(0))]
    cudagraph: usize,

    /// Use this algorithm at every size
    #[arg(long, value_parser = one_of(Algorithm::ALL))]
    algorithm: Option<Algorithm>,
    /// Use this protocol at every size
    #[arg(long, value_parser = one_of(Protocol::ALL))]
    protocol: Option<Protocol>,
    /// Whether ranks work in each other's buffers wherever they can reach them
    #[arg(long)]
    zero_copy: Option<bool>,
}

impl Options {
    pub fn team(&self) -> Team {
        let mut team = if self.threads { Team::threads } else { Team::processes }(self.backend, self.ranks);
        team.registered = if self.memalloc { Registered::All } else { Registered::None };
        team.bound = !self.unbound;
        team.config.algorithm = self.algorithm;
        team.config.protocol = self.protocol;
        team.config.zero_copy = self.zero_copy;
        team
    }

    /// Two for each row of the table: out of place, then in place.
    pub fn timings(&self, collective: Collective) -> Result<Vec<Timing>> {
        ensure!(self.cudagraph == 0 || self.backend != Backend::Host, "--cudagraph needs a GPU backend");
        let timing = |(&data_type, &op, bytes, in_place): (&DataType, _, usize, _)| {
            let iterations = self.iters.unwrap_or_else(|| self.usual_iterations(bytes));
            Timing {
                trial: Trial { in_place, ..Trial::new(collective, bytes / data_type.bytes(), data_type, op) },
                checks: self.check,
                warmups: self.warmup_iters.unwrap_or(iterations / 4),
                iterations,
                replays: self.cudagraph,
            }
        };
        Ok(iproduct!(&self.datatype.0, &self.op.0, self.sizes()?, [false, true]).map(timing).collect())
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

    /// Twenty small calls on a CPU are over before the ranks have fallen into step.
    fn usual_iterations(&self, bytes: usize) -> usize {
        match self.backend {
            Backend::Host => ((1 << 30) / bytes.max(16 << 10) / self.ranks.pow(2)).max(USUAL_ITERATIONS),
            Backend::Cuda | Backend::Hip => USUAL_ITERATIONS,
        }
    }
}
