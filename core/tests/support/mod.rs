//! Builds the plans of all ranks, and verifies them.

use anyccl_core::algorithms::{Choice, Scaling, plan};
use anyccl_core::schedule::Plan;
use anyccl_core::verifier::verify;
use anyccl_core::{Algorithm, Collective, Islands, Protocol};

/// The messages that a FIFO holds on GPUs or between islands, and on CPUs.
pub const ROOMS: [usize; 2] = [2, 4];

pub fn is_hierarchical(algorithm: &Algorithm) -> bool {
    matches!(algorithm, Algorithm::Hierarchical | Algorithm::HierarchicalDoubling | Algorithm::HierarchicalTree)
}

pub fn plain(collective: Collective, root: usize, staged: Algorithm) -> Choice {
    Choice { collective, root, staged, protocol: Protocol::Simple, direct: None, scaling: Scaling::None }
}

pub fn scalings(collective: Collective) -> &'static [Scaling] {
    if collective.reduces() { &[Scaling::None, Scaling::Inputs, Scaling::Result] } else { &[Scaling::None] }
}

pub fn plans(choice: Choice, islands: &Islands) -> Vec<Plan> {
    (0..islands.ranks()).map(|rank| plan(choice, rank, islands)).collect()
}

pub fn sizes(islands: &Islands) -> Vec<usize> {
    islands.all().iter().map(Vec::len).collect()
}

pub fn flaw(choice: Choice, islands: &Islands) -> Option<String> {
    let plans = plans(choice, islands);
    let flaw = ROOMS.into_iter().try_for_each(|room| verify(choice.into(), &plans, room)).err()?;
    Some(format!("{choice:?} on islands of {:?}: {flaw}", sizes(islands)))
}
