//! Trials on one rank whose communicator the caller keeps, whatever becomes of them.

use std::cell::RefCell;

use anyccl::Communicator;
use anyhow::Result;

use super::crew::Crew;
use super::{Batch, Registered, Team, case};

/// Returns a digest for each batch, on which all ranks must agree. A failed call gives an [`anyccl::Error`], and a wrong
/// result any other. `team` says only which backends take part.
pub fn check_lone_rank(
    communicator: &mut Option<Communicator>,
    team: &Team,
    registered: Registered,
    batches: &[Batch],
) -> Result<Vec<u64>> {
    let ranks = communicator.as_ref().map_or(0, Communicator::ranks);
    let team = Team { ranks, registered, ..team.clone() };
    let (mut crew, digests) = (Crew::of(&team, communicator.take().into_iter().collect())?, RefCell::new(Vec::new()));
    let outcome = case::perform(&crew, batches, |findings| {
        case::judge(&findings).map(|()| digests.borrow_mut().extend(findings.iter().map(|finding| finding.digest)))
    });
    *communicator = crew.communicators.pop();
    outcome.map(|()| digests.into_inner())
}
