use anyccl_core::Protocol;
use anyccl_core::algorithms::Scaling;
use anyccl_core::schedule::Plan;
use anyccl_plans::{Program, Proof, Variant, lower};

pub const STAGED: Variant =
    Variant { protocol: Protocol::Simple, scaling: Scaling::None, direct: false, most_lanes: 1 };

/// The error is as a user would see it.
pub fn check(text: impl AsRef<[u8]>) -> Result<(Program, Proof), String> {
    let program = Program::import(text.as_ref()).map_err(|error| error.to_string())?;
    program.check().map(|proof| (program, proof)).map_err(|flaw| flaw.to_string())
}

pub fn lowered((program, proof): &(Program, Proof), variant: Variant) -> Vec<Plan> {
    lower(program.purpose, proof, variant).unwrap_or_else(|flaw| panic!("{}, {variant:?}: {flaw}", program.name))
}

/// Lowering runs the verifier.
pub fn lower_in_every_way(plan: &(Program, Proof)) {
    let reduces = plan.0.purpose.collective().is_some_and(|it| it.reduces()) && plan.0.ranks.len() > 1;
    for &scaling in &[Scaling::None, Scaling::Result, Scaling::Inputs][..if reduces { 3 } else { 1 }] {
        lowered(plan, Variant { scaling, direct: true, most_lanes: 2, ..STAGED });
        lowered(plan, Variant { scaling, most_lanes: 16, ..STAGED });
        lowered(plan, Variant { scaling, protocol: Protocol::Ll, ..STAGED });
    }
}

#[track_caller]
pub fn refused(text: impl AsRef<[u8]>, words: &str) {
    let error = check(text).map(|(_, proof)| proof.notes).expect_err(words);
    assert!(error.contains(words), "`{error}` lacks `{words}`");
}
