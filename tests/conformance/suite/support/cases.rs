//! Teams and trials, and running them in worker processes.

use anyccl::{Algorithm, Backend, Config, DataType, Protocol};
use anyccl_cli::harness::{Batch, Case, Launcher, Team};
use anyccl_cli::reference::{Collective, Trial, Values};
use anyhow::{Context, Result, ensure};
use itertools::iproduct;

use super::launcher;

/// Leaves out the trials of collectives that lack the algorithm that the team forces.
pub fn passes(team: Team, batches: &[Batch]) -> Result<()> {
    let (collectives, mut batches) = (team.collectives(), batches.to_vec());
    batches.iter_mut().for_each(|batch| batch.trials.retain(|trial| collectives.contains(&trial.collective)));
    batches.retain(|batch| !batch.trials.is_empty());
    if batches.is_empty() { Ok(()) } else { passes_with(&launcher(), Case { team, batches }) }
}

/// Fails on a warning too, which would mean that the intended path was not taken.
pub fn passes_with(launcher: &Launcher, case: Case) -> Result<()> {
    let log = case.run(launcher).with_context(|| case.team.to_string())?;
    ensure!(log.is_empty(), "{}: {log:?}", case.team);
    Ok(())
}

/// Every algorithm with every protocol, with and without zero copy.
pub fn with_every_schedule(team: &Team) -> impl Iterator<Item = Team> {
    Algorithm::ALL.iter().flat_map(|&algorithm| team.forced_to(algorithm))
}

/// Fewer than that: each algorithm and form has one protocol, and `turn` decides which.
pub fn with_every_algorithm(team: &Team, turn: usize) -> impl Iterator<Item = Team> + use<> {
    let teams: Vec<_> = with_every_schedule(team).collect();
    let forms = teams.chunks(Protocol::ALL.len()).zip(turn..);
    forms.map(|(by_protocol, turn)| by_protocol[turn % by_protocol.len()].clone()).collect::<Vec<_>>().into_iter()
}

/// The library's own algorithms, over each kind of link.
pub fn with_every_protocol(team: &Team) -> impl Iterator<Item = Team> {
    let staged = Protocol::ALL.iter().map(|&protocol| team.with(protocol, false));
    staged.chain([team.with(Protocol::Simple, true)])
}

/// For tests that make their own all-reduces: all its algorithms, and all protocols.
pub fn all_reduce_configs() -> impl Iterator<Item = Config> {
    let teams = with_every_algorithm(&Team::threads(Backend::Host, 1), 0);
    teams.filter(|team| team.collectives().contains(&Collective::AllReduce)).map(|team| team.config)
}

/// Every collective at each count. The root changes from count to count, and every other one is in place.
pub fn of_counts(data_type: DataType, counts: &[usize]) -> impl Iterator<Item = Trial> + Clone {
    iproduct!(counts.iter().enumerate(), Collective::ALL.iter().enumerate()).map(
        move |((row, &count), (column, &collective))| Trial {
            root: row + column,
            in_place: (row + column) % 2 == 1,
            ..Trial::new(collective, count, data_type)
        },
    )
}

pub fn in_place_and_not(trial: Trial) -> impl Iterator<Item = Trial> + Clone {
    let forms = [false].into_iter().chain(trial.collective.works_in_place().then_some(true));
    forms.map(move |in_place| Trial { in_place, ..trial })
}

/// All-reduce at each count, in place and not.
pub fn sums(data_type: DataType, counts: &[usize]) -> impl Iterator<Item = Trial> {
    counts.iter().flat_map(move |&count| in_place_and_not(Trial::new(Collective::AllReduce, count, data_type)))
}

pub fn reducing() -> impl Iterator<Item = Collective> + Clone {
    Collective::ALL.iter().copied().filter(|collective| collective.reduces())
}

pub fn passes_with_every_algorithm(team: &Team, batches: &[Batch]) -> Result<()> {
    Algorithm::ALL.iter().try_for_each(|&algorithm| {
        let mut team = team.clone();
        team.config.algorithms = algorithm.into();
        passes(team, batches)
    })
}

pub fn any_values(trial: Trial) -> Trial {
    Trial { values: Values::Any, ..trial }
}
