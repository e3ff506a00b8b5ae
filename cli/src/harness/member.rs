//! A rank that another program has started. Findings travel through its own communicator.

use anyccl::launcher::Launched;
use anyccl::{Backend, Buffer, Communicator, Operation};
use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::crew::Crew;
use super::{Backends, Finding, Team, Terms, Timing, race, timing};
use crate::cpus;
use crate::info::device_label;
use crate::reference::Trial;

pub struct Member {
    /// With the ranks and backends that have joined.
    pub team: Team,
    /// By rank.
    pub devices: Vec<String>,
    communicator: Communicator,
}

impl Member {
    pub fn join(team: Team, launched: &Launched) -> Result<Self> {
        let device = launched.device(team.backends.of(launched.rank))?;
        if team.bound && device.backend() == Backend::Host {
            cpus::bind(launched.local_rank, launched.ranks)?;
        }
        let communicator = launched.join(device, &team.config_of(launched.rank))?;
        // Each machine may have been given a backend of its own.
        let all = gather(&communicator, &(device.backend().to_string(), device_label(device)))?;
        let (mut backends, devices): (Vec<_>, _) = all.into_iter().unzip();
        if backends.iter().all_equal() {
            backends.truncate(1);
        }
        let backends: Backends = backends.join(",").parse()?;
        Ok(Self { team: Team { backends, ranks: launched.ranks, ..team }, devices, communicator })
    }

    /// Every rank gets all ranks' findings on each timing.
    pub fn time(self, timings: &[Timing], mut on_findings: impl FnMut(Vec<Finding>) -> Result<()>) -> Result<()> {
        let crew = Crew::of(&self.team, vec![self.communicator])?;
        timing::perform(&crew, timings, |own| on_findings(gather(&crew.communicators[0], &own)?.concat()))
    }

    /// Likewise on each trial.
    pub fn race(
        self,
        trials: &[Trial],
        terms: Terms,
        mut on_findings: impl FnMut(Vec<Finding>) -> Result<()>,
    ) -> Result<()> {
        let crew = Crew::of(&self.team, vec![self.communicator])?;
        race::perform(&crew, trials, terms, |own| on_findings(gather(&crew.communicators[0], &own)?.concat()))
    }
}

/// Every rank's value, in rank order.
fn gather<T: Serialize + DeserializeOwned>(communicator: &Communicator, own: &T) -> Result<Vec<T>> {
    let (device, mut text) = (communicator.device(), serde_json::to_vec(own)?);
    let mut longest = Buffer::from_slice(device, &[text.len() as u64])?;
    communicator.run(Operation::all_reduce_in_place(&mut longest, anyccl::Op::Max))?;
    text.resize(longest.to_vec()?[0] as usize, b' ');
    let mut all = Buffer::zeroed(device, text.len() * communicator.ranks())?;
    communicator.run(Operation::all_gather(&Buffer::from_slice(device, &text)?, &mut all))?;
    Ok(all.to_vec()?.chunks(text.len()).map(serde_json::from_slice).try_collect()?)
}
