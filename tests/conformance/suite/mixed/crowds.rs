//! A few GPU ranks among more CPU ranks than a kernel's tables hold.

use anyccl::{Algorithm, Backend, DataType};
use anyccl_cli::harness::{Launch, Team};
use anyccl_cli::reference::{Collective, Operator, Trial};
use anyhow::Result;
use itertools::Itertools;

use super::team;
use crate::platform::Platform;
use crate::support::*;

run_on!([gpu]:
    more_ranks_than_an_island_holds,
    programs_longer_than_a_block_holds,
    steps_wider_than_a_block_holds,
);

/// All ranks but those named are CPUs.
fn crowd(platform: Platform, ranks: usize, gpus: &[usize]) -> Team {
    let backend = |rank| if gpus.contains(&rank) { platform.backend } else { Backend::Host };
    team(&(0..ranks).map(backend).collect_vec(), &[], 10)
}

fn more_ranks_than_an_island_holds(platform: Platform) -> Result<()> {
    let is_even = |it: &Trial| !matches!(it.collective, Collective::AllGatherV | Collective::ReduceScatterV);
    let trials = of_counts(DataType::I32, &[3, 301]).filter(is_even).map(|trial| Trial { root: 66, ..trial });
    let mean = Trial { operator: Operator::Avg, ..Trial::new(Collective::AllReduce, 9001, DataType::I8) };
    passes(crowd(platform, 70, &[1, 64, 66, 67, 68, 69]), &[Launch::Eager.of(trials.chain([mean]))])
}

/// Its messages have more parts than a step has operands too, and it takes two tiles.
fn programs_longer_than_a_block_holds(platform: Platform) -> Result<()> {
    let mut team = crowd(platform, 260, &[2, 130, 259]);
    team.config.algorithms = Algorithm::Bruck.into();
    passes(team, &[Launch::Graph.of([Trial::new(Collective::AllToAll, 101, DataType::F16)])])
}

/// The root folds all ranks' inputs in order, and rounds once.
fn steps_wider_than_a_block_holds(platform: Platform) -> Result<()> {
    let mut team = crowd(platform, 260, &[256, 257]);
    (team.config.algorithms, team.config.reproducible) = (Algorithm::OneShot.into(), true);
    let rooted = of_counts(DataType::Bf16, &[301]).filter(|trial| trial.collective.has_root());
    passes(team, &[Launch::Eager.of(rooted.map(|trial| any_values(Trial { root: 257, ..trial })))])
}
