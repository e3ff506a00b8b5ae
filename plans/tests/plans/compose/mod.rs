//! Collectives written in Rust: their mistakes, their compiler, and their export.

mod export;
#[allow(dead_code)]
#[path = "../../../examples/hierarchical_all_reduce.rs"]
mod hierarchical;
mod histories;
mod mistakes;
mod passes;
mod random;
#[allow(dead_code)]
#[path = "../../../examples/two_step_all_to_all.rs"]
mod two_step;

use std::collections::BTreeSet;

use anyccl_plans::compose::{Collective, Composer, Protocol};
use anyccl_plans::program::{Action, Rank};
use anyccl_plans::{Note, Plan, Program};

fn ring(ranks: usize, chunks: usize) -> Composer {
    let ring = Composer::new("ring", Collective::AllReduce, ranks, ranks * chunks).in_place();
    for first in 0..ranks {
        let hop = |step: usize| ring.input((first + step) % ranks, first * chunks..(first + 1) * chunks);
        let sum = (1..ranks).fold(hop(0), |sum, step| sum.reduce_into(hop(step)));
        (ranks..2 * ranks - 1).fold(sum, |sum, step| sum.copy_to(hop(step)));
    }
    ring
}

/// Holds it to all that any compiled plan promises, and returns it as it imports back.
#[track_caller]
fn round_trip(plan: &Plan) -> Plan {
    let xml = plan.to_xml(Protocol::Simple).unwrap();
    let back = Plan::from_bytes(&xml).unwrap_or_else(|error| panic!("{error}\n{xml}"));
    let mut program = back.program().clone();
    program.ranks.iter_mut().flat_map(|rank| &mut rank.blocks).flatten().for_each(|step| step.origin.line = 0);
    let Program { root, scratch_follows_output, ref bytes, .. } = *plan.program();
    assert_eq!(Program { root, scratch_follows_output, bytes: bytes.clone(), ..program }, *plan.program());
    assert_eq!(back.proof().dataflow, plan.proof().dataflow);
    assert_eq!(back.proof().root, plan.proof().root);
    for note in &back.proof().notes {
        assert!(matches!(note, Note::NeedsRoom(..=2) | Note::BitsDiffer | Note::HasNoPurpose), "{note}\n{xml}");
    }
    has_no_implied_dependency(back.program());
    back
}

#[track_caller]
fn has_no_implied_dependency(program: &Program) {
    /// The steps that a step comes directly after.
    fn before(rank: &Rank, (block, step): (usize, usize)) -> Vec<(usize, usize)> {
        let awaited = rank.blocks[block].iter().filter(|it| it.origin.step == step).filter_map(|it| match it.action {
            Action::Await { block, step } => Some((block, step)),
            _ => None,
        });
        step.checked_sub(1).map(|step| (block, step)).into_iter().chain(awaited).collect()
    }
    for step in program.steps() {
        let (origin, Action::Await { block, step }) = (step.origin, &step.action) else { continue };
        let rank = &program.ranks[origin.rank];
        // The dependencies of one step are on it and on the `nop` steps before it.
        let real = rank.blocks[origin.block].iter().find(|it| it.origin.step >= origin.step && it.origin.name != "nop");
        let (mut stack, mut seen) = (vec![(origin.block, real.unwrap().origin.step)], BTreeSet::new());
        while let Some(at) = stack.pop() {
            let others = before(rank, at).into_iter().filter(|it| at != (origin.block, origin.step) || it.0 == at.0);
            stack.extend(others.filter(|&it| seen.insert(it)));
        }
        assert!(!seen.contains(&(*block, *step)), "{origin} need not wait");
    }
}
