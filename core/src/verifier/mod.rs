//! Proves plans right by running the schedules of all ranks on symbols.
//!
//! A lane blocks only on FIFOs that have one writer and one reader. So if one order of execution ends without a race,
//! all do, with the same results, and one is all that is run. It is judged by the executor that suits it least: for
//! deadlock, one that waits for all of a step's messages and room at once; for races, one that runs each fold as early
//! or as late as its own operands allow.
//!
//! Calls need not be run back to back. Each leaves the FIFOs empty, and touches a rank's buffers only after that rank
//! has begun and before it has ended, so any sequence of sound calls is sound.

mod flaw;
mod goal;
mod links;
mod memory;
mod order;
#[cfg(test)]
mod planted_faults;
mod program;
mod run;
mod values;

pub use flaw::{Blocked, Contents, Defect, Flaw, Need, Position, Scenario, Site};

pub use program::limits_shared_tiles;

use crate::algorithms::{Choice, Scaling};
use crate::schedule::{Lane, Plan, Schedule};
use crate::{Algorithm, Collective};
use goal::Goal;
use program::Program;
use values::Values;

/// What plans are said to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub collective: Collective,
    pub root: usize,
    pub scaling: Scaling,
    /// The staged schedule reduces each element in one fold, in rank order.
    pub staged_is_reproducible: bool,
    pub direct_is_reproducible: bool,
    /// All ranks get the same bits from an all-reduce. Only an imported plan may lack this.
    pub bits_agree: bool,
}

impl Claim {
    /// Without scaling, and in any order of reduction.
    pub const fn new(collective: Collective, root: usize) -> Self {
        Self {
            collective,
            root,
            scaling: Scaling::None,
            staged_is_reproducible: false,
            direct_is_reproducible: false,
            bits_agree: true,
        }
    }
}

impl From<Choice> for Claim {
    fn from(choice: Choice) -> Self {
        Self {
            scaling: choice.scaling,
            staged_is_reproducible: choice.staged.is_reproducible(),
            direct_is_reproducible: choice.direct != Some(Algorithm::Ring),
            ..Self::new(choice.collective, choice.root)
        }
    }
}

/// Checks the plans of all ranks, in rank order, for FIFOs that hold `room` messages. More room cannot bring a deadlock
/// but can bring a race, so check with that of each backend.
pub fn verify(claim: Claim, plans: &[Plan], room: usize) -> Result<(), Box<Flaw>> {
    if claim.collective.is_transfer() || claim.root >= plans.len() {
        let (collective, root, ranks) = (claim.collective, claim.root, plans.len());
        return Err(Site::of_rank(root).flaw(Defect::NoSuchCollective { collective, ranks }));
    }
    verify_goal(Goal { claim, ranks: plans.len(), receiver: None }, plans, room)
}

/// Checks a send and the receive that it matches, each with its rank. To the rank itself, only the send runs.
pub fn verify_transfer(send: (usize, &Plan), recv: (usize, &Plan), room: usize) -> Result<(), Box<Flaw>> {
    let ((sender, send), (receiver, recv)) = (send, recv);
    let idle = Schedule { lanes: vec![Lane::default(); send.staged.lanes.len()], ..send.staged };
    let mut plans = vec![Plan { staged: idle, direct: None }; sender.max(receiver) + 1];
    plans[receiver] = recv.clone();
    plans[sender] = send.clone();
    let claim = Claim::new(Collective::Send, sender);
    verify_goal(Goal { claim, ranks: plans.len(), receiver: Some(receiver) }, &plans, room)
}

fn verify_goal(goal: Goal, plans: &[Plan], room: usize) -> Result<(), Box<Flaw>> {
    for program in Program::all_of(goal, plans)? {
        let mut values = Values::new(&program);
        for tiles in tile_counts(program.longest_lag, room) {
            for in_place in [false, true] {
                if in_place && !goal.runs_in_place(program.is_direct) {
                    continue;
                }
                let scenario = Scenario { in_place, tiles, room };
                run::run(&program, scenario, &mut values).map_err(|flaw| Flaw {
                    is_direct: program.is_direct,
                    scenario: Some(scenario),
                    ..*flaw
                })?;
            }
        }
    }
    Ok(())
}

/// Without lag, if both one tile and two leave the FIFOs empty, a turn takes just the messages that it sends, and every
/// further turn repeats it. With lag, the last count lets a tile go out and back with the FIFOs full behind it.
fn tile_counts(longest_lag: usize, room: usize) -> impl Iterator<Item = usize> {
    [1, 2].into_iter().chain((longest_lag > 0).then(|| 2 * (longest_lag + room) + 1))
}
