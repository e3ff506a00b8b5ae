//! From a dataflow to the schedules of all ranks: the same transfers, routes and order of summation.

mod lanes;
mod rounds;
mod steps;
mod storage;
mod uses;

use std::collections::BTreeSet;

use anyccl_core::algorithms::Scaling;
use anyccl_core::algorithms::imported::Variant;
use anyccl_core::schedule::{Lane, Plan, Schedule};
use anyccl_core::verifier::{self, Claim, Flaw};
use anyccl_core::{Collective, Protocol};

use crate::check::{Note, Proof};
use crate::program::Purpose;
use rounds::Rounds;
use uses::{Reach, Uses};

/// The messages that a FIFO holds on the backend with the least room, and on that with the most.
const ROOMS: [usize; 2] = [2, 8];

/// The plans are in rank order. Those of a known collective have passed the verifier.
pub fn lower(purpose: Purpose, proof: &Proof, variant: Variant) -> Result<Vec<Plan>, Box<Flaw>> {
    let collective = purpose.collective();
    let claim = collective.map(|collective| Claim {
        scaling: variant.scaling,
        bits_agree: !proof.notes.contains(&Note::BitsDiffer),
        ..Claim::new(collective, proof.root)
    });
    let verify = |plans: Vec<Plan>, rooms: &[usize]| {
        let verify = |&room| claim.map_or(Ok(()), |claim| verifier::verify(claim, &plans, room));
        rooms.iter().try_for_each(verify).map(|()| plans)
    };
    let reduces = collective.is_some_and(Collective::reduces);
    let lower = |reach, variant| schedules(&Uses::new(&proof.dataflow, reduces, reach), variant);

    // Only its owner knows what to multiply an input by.
    if variant.direct && claim.is_some() && variant.scaling != Scaling::Inputs {
        let staged = lower(Reach::Fifos, variant);
        // In place, a rank may overwrite what a peer has yet to read. The verifier tells.
        for reach in [Reach::ReadsAndWrites, Reach::Writes] {
            let direct = lower(reach, Variant { protocol: Protocol::Simple, ..variant });
            // Without closing steps, no rank has visited another.
            if direct.iter().all(|schedule| schedule.lanes[0].closing.is_empty()) {
                break;
            }
            let plans =
                staged.iter().zip(direct).map(|(staged, direct)| Plan { staged: staged.clone(), direct: Some(direct) });
            match verify(plans.collect(), &ROOMS) {
                Ok(plans) => return Ok(plans),
                Err(flaw) => log::trace!("a direct form of a plan is unsound: {flaw}"),
            }
        }
    }
    // Without peers in each other's buffers, more room changes nothing.
    verify(lower(Reach::Fifos, variant).into_iter().map(|staged| Plan { staged, direct: None }).collect(), &ROOMS[..1])
}

fn schedules(uses: &Uses<'_>, variant: Variant) -> Vec<Schedule> {
    let mut lanes = vec![Vec::new(); uses.ranks()];
    let (mut parts, mut scratch) = (1, 0);
    for values in lanes::divide(uses.flow, variant.most_lanes) {
        let mut own = vec![Vec::new(); uses.ranks()];
        values.iter().for_each(|&value| own[uses.rank(value)].push(value));
        for (rank, drafts) in Rounds::run(uses, &values).iter().enumerate() {
            let stored = storage::assign(uses, rank, &own[rank], drafts);
            (parts, scratch) = (parts.max(stored.parts), scratch.max(stored.scratch));
            lanes[rank].push(Lane { tiled: stored.steps, closing: uses.closing(rank) });
        }
    }
    let (chunks, protocol) = (uses.flow.chunks(), variant.protocol);
    let schedule = |lanes| variant.scaling.apply(Schedule { chunks, parts, scratch, far_peers: 0, protocol, lanes });
    let mut schedules: Vec<_> = lanes.into_iter().map(schedule).collect();
    // Signals go once a tile, so a rank that has no FIFO to fit must limit its tiles as the others do.
    let limits = BTreeSet::from_iter(schedules.iter().filter_map(verifier::limits_shared_tiles));
    let scratch = schedules.iter().map(|schedule| schedule.scratch).fold(usize::from(limits.len() > 1), usize::max);
    schedules.iter_mut().for_each(|schedule| schedule.scratch = scratch);
    schedules
}
