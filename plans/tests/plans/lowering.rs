//! What the schedules look like. That they are right is the verifier's business, which every lowering calls.

use anyccl_core::algorithms::{self, Choice, Scaling};
use anyccl_core::schedule::{Operand, Schedule};
use anyccl_core::verifier::{Claim, Defect, verify};
use anyccl_core::{Algorithm, Collective, Islands, Protocol};
use anyccl_plans::Variant;

use crate::samples::{self, plain_v2};
use crate::support::*;

/// Without the order of two sources, which does not matter.
fn outline(schedule: &Schedule) -> Vec<String> {
    let sorted = |operands: &[Operand]| std::collections::BTreeSet::from_iter(operands.iter().map(Operand::to_string));
    let folds = schedule.lanes.iter().flat_map(|lane| &lane.tiled).map(|step| step.folds());
    folds
        .map(|folds| {
            folds.iter().map(|it| format!("{:?} {:?}", sorted(&it.sources), sorted(&it.destinations))).collect()
        })
        .collect()
}

#[test]
fn an_imported_ring_has_the_steps_of_the_built_in_one() {
    for ranks in [2, 3, 8] {
        let (collective, staged, protocol) = (Collective::AllReduce, Algorithm::Ring, Protocol::Simple);
        let choice = Choice { collective, root: 0, staged, protocol, direct: None, scaling: Scaling::None };
        for (rank, plan) in lowered(&check(samples::rings(ranks, &[1])).unwrap(), STAGED).iter().enumerate() {
            let built_in = algorithms::plan(choice, rank, &Islands::new(vec![0; ranks])).staged;
            assert_eq!(outline(&plan.staged), outline(&built_in));
            assert_eq!((plan.staged.chunks, plan.staged.parts, plan.staged.scratch), (ranks, 1, 0));
        }
    }
}

#[test]
fn channels_that_share_nothing_become_lanes() {
    let lanes = |strides, most_lanes| {
        lowered(&check(samples::rings(5, strides)).unwrap(), Variant { most_lanes, ..STAGED })[0].staged.lanes.len()
    };
    assert_eq!([1, 2, 3, 16].map(|most| lanes(&[1, 2, 3, 4], most)), [1, 2, 2, 4]);
    assert_eq!(lanes(&[1, 1], 16), 1);
}

#[test]
fn chunks_are_as_long_as_the_routes_allow() {
    let sizes = |text| check(text).map(|(_, proof)| (proof.dataflow.chunks(), proof.divisor)).unwrap();
    assert_eq!(sizes(samples::one_shot(3, 6)), (1, 6));
    assert_eq!(sizes(plain_v2("allreduce", "rres o0 @o0 < i0 @i0 2x R/3 | rre o0 < i0 @i0 2x 2/3")), (3, 6));
}

#[test]
fn one_sided_steps_reach_into_registered_buffers() {
    let plan = check(plain_v2("allreduce", "rres oR @oR < iR @iR")).unwrap();
    let direct = lowered(&plan, Variant { direct: true, ..STAGED }).remove(0).direct.unwrap();
    let step = r#"{"input chunk 0", "input chunk 0 of rank 1"} {"output chunk 0", "output chunk 0 of rank 1"}"#;
    assert_eq!(outline(&direct), [step]);
}

/// Each chunk goes its own random way, through relays, so messages have many parts and arrive long before their use.
#[test]
fn random_routes_are_lowered_soundly() {
    for seed in 0..150 {
        lower_in_every_way(&check(samples::random(seed)).unwrap_or_else(|error| panic!("seed {seed}: {error}")));
    }
}

#[test]
fn direct_schedules_have_one_length_of_tile_and_close_with_all_ranks() {
    let mut plans = lowered(&check(samples::relay()).unwrap(), Variant { direct: true, ..STAGED });
    for direct in plans.iter_mut().map(|plan| plan.direct.as_mut().unwrap()) {
        assert_eq!(direct.tile_bytes(1 << 16, 1 << 17), Some(1 << 16));
        assert_eq!((direct.lanes[0].closing[0].signals().len(), direct.lanes[0].closing[1].waits().len()), (2, 2));
        direct.scratch = 0;
    }
    let flaw = verify(Claim::new(Collective::AllReduce, 0), &plans, 2).unwrap_err();
    assert_eq!(flaw.defect, Defect::RanksDiffer("length of tile"));
}
