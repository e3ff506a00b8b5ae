//! Trials on a rank whose communicator belongs to another library, such as one with NCCL's C API.

use anyccl::Device;
use anyccl::raw::Call;
use anyhow::Result;

use super::case::{judge, perform_batch};
use super::crew::Crew;
use super::stage::Stage;
use super::{Batch, Team};
use crate::reference::Viewpoint;

/// One rank of a team of several islands. `submit` makes a group of calls in a stream, and uses their buffers no longer
/// than the stream does. Returns a digest for each batch, on which all ranks must agree.
pub fn check_foreign_rank(
    team: &Team,
    rank: usize,
    device: Device,
    batches: &[Batch],
    submit: impl Fn(&[Call], usize) -> anyccl::Result<()>,
) -> Result<Vec<u64>> {
    let viewpoint = Viewpoint { rank, ranks: team.ranks, config: team.config.clone(), sums_in_rank_order: false };
    let mut stage = Stage::for_rank(team, viewpoint, device, batches.iter().map(|batch| &*batch.trials))?;
    let (crew, stream) = Crew::without_communicators(team, device)?;
    let check = |batch| {
        let findings = perform_batch(&crew, &mut stage, batch, |group| submit(&group.concat().concat(), stream))?;
        judge(&findings).map(|()| findings[0].digest)
    };
    batches.iter().map(check).collect()
}
