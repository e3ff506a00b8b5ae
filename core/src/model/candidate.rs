//! An algorithm's profiles, which are made when a size first needs them.

use std::cell::OnceCell;

use super::{Profile, Sample, System};
use crate::algorithms::{self, Choice, Scaling};
use crate::{Algorithm, Collective, Protocol};

pub(super) struct Candidate {
    choice: Choice,
    floor: OnceCell<f64>,
    protocols: Vec<Protocol>,
    profiles: OnceCell<Vec<Profile>>,
}

fn plain(collective: Collective, staged: Algorithm) -> Choice {
    Choice { collective, root: 0, staged, protocol: Protocol::Simple, direct: None, scaling: Scaling::None }
}

/// Both ends must choose alike, so one pair stands for all within islands, and one for all between them.
fn sample_of_transfer(system: &System, is_far: bool) -> Sample {
    let islands = system.islands.all();
    let largest = islands.iter().max_by_key(|island| island.len()).expect("there is an island");
    let [from, to] = if is_far { [0, islands[islands.len() - 1][0]] } else { [largest[0], largest[largest.len() - 1]] };
    Sample::of_only([from, to], &|rank| {
        let (collective, root) = if rank == from { (Collective::Send, to) } else { (Collective::Recv, from) };
        algorithms::plan(Choice { root, ..plain(collective, Algorithm::OneShot) }, rank, &system.islands).staged
    })
}

impl Candidate {
    /// A transfer within an island goes by `Send`, and one between islands by `Recv`.
    pub fn staged(collective: Collective, algorithm: Algorithm, protocols: &[Protocol]) -> Self {
        let (floor, profiles) = Default::default();
        Self { choice: plain(collective, algorithm), floor, protocols: protocols.into(), profiles }
    }

    /// The algorithm's schedule in the peers' buffers.
    pub fn direct(collective: Collective, algorithm: Algorithm) -> Self {
        let choice = Choice { direct: Some(algorithm), ..plain(collective, algorithm) };
        Self { choice, ..Self::staged(collective, algorithm, &[Protocol::Simple]) }
    }

    /// Schedules from elsewhere, under an algorithm's name.
    pub fn foreign(
        system: &System,
        collective: Collective,
        name: Algorithm,
        protocols: &[Protocol],
        sample: &Sample,
    ) -> Self {
        let profiles = Vec::from_iter(protocols.iter().map(|&protocol| Profile::new(system, sample, protocol))).into();
        Self { floor: 0.0.into(), profiles, ..Self::staged(collective, name, protocols) }
    }

    pub fn algorithm(&self) -> Algorithm {
        self.choice.staged
    }

    /// No call is faster, as one rank's schedule shows.
    pub fn floor(&self, system: &System) -> f64 {
        if Sample::has_all(system) || self.choice.collective.is_transfer() {
            return 0.0;
        }
        *self.floor.get_or_init(|| {
            let build = |rank| algorithms::plan(self.choice, rank, &system.islands).staged;
            let last = Sample::of_only([system.ranks() - 1], &build);
            let latency = |&protocol| Profile::new(system, &last, protocol).price(0.0, 1, None).in_burst;
            self.protocols.iter().map(latency).fold(f64::INFINITY, f64::min)
        })
    }

    /// One for each protocol.
    pub fn profiles(&self, system: &System) -> &[Profile] {
        self.profiles.get_or_init(|| {
            let (choice, islands) = (self.choice, &system.islands);
            let variant = |variant| match choice.collective.is_transfer() {
                true => sample_of_transfer(system, choice.collective == Collective::Recv),
                false => Sample::of(system, &|rank| {
                    let plan = algorithms::variant(choice, variant, rank, islands);
                    plan.direct.unwrap_or(plan.staged)
                }),
            };
            let first = variant(0);
            let mut profiles = Vec::from_iter(self.protocols.iter().map(|&it| Profile::new(system, &first, it)));
            for sample in (1..algorithms::variant_count(choice, islands)).map(variant) {
                profiles.iter_mut().for_each(|profile| profile.add_variant(system, &sample));
            }
            profiles
        })
    }
}
