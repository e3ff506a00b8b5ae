//! Lays out trials in each rank's memory, with guard bytes round every buffer, and compares what comes out.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyccl::Device;
use anyccl::plans::PlanId;
use anyccl::raw::Call;
use anyhow::Result;
use itertools::Itertools;

use super::arena::Arena;
use super::calls::{Addresses, calls};
use super::crew::Crew;
use super::{Finding, Team};
use crate::reference::{Alignment, Collective, Extent, Trial, Viewpoint, scramble};

const GUARD_BYTES: usize = 256;
/// Random starts differ by less than this.
const SPREAD: usize = 32;
/// Fills the guards, and outputs before their call.
const FILLER: u8 = 0xa5;

/// The memory of a crew's ranks.
pub struct Stage<'a> {
    team: &'a Team,
    seats: Vec<Seat>,
    /// What the calls name.
    pub plan: Option<PlanId>,
}

struct Seat {
    rank: usize,
    viewpoint: Viewpoint,
    inputs: Arena,
    outputs: Arena,
}

/// Where a trial's buffers start in one rank's arenas. A call in place uses only the output.
#[derive(Clone, Copy)]
struct Place {
    input: usize,
    output: usize,
    /// Among the inputs.
    factor: usize,
    extent: Extent,
    end: usize,
}

/// The seed has no part in this, so that a graph finds new data where the old was.
fn places(trials: &[Trial], rank: usize, ranks: usize) -> impl Iterator<Item = (&Trial, Place)> {
    trials.iter().scan(0, move |start, trial| {
        let shift = |side| {
            let random = scramble([*start, trial.count, rank, side].map(|n| n as u64)) as usize % SPREAD;
            match trial.alignment {
                Alignment::Full => 0,
                Alignment::Offset(bytes) => bytes.into(),
                Alignment::Element => random - random % trial.data_type.bytes(),
                Alignment::Byte => random,
            }
        };
        let ([input, output], extent) =
            ([0, 1].map(|side| *start + GUARD_BYTES + shift(side)), trial.extent(rank, ranks));
        let factor = (input.max(output) + extent.larger() + GUARD_BYTES).next_multiple_of(size_of::<u64>());
        *start = (factor + size_of::<u64>()).next_multiple_of(GUARD_BYTES);
        Some((trial, Place { input, output, factor, extent, end: *start }))
    })
}

fn room_for<'t>(sets: impl Iterator<Item = &'t [Trial]>, rank: usize, ranks: usize) -> usize {
    sets.flat_map(|trials| places(trials, rank, ranks)).map(|(_, place)| place.end).max().unwrap_or(0)
}

impl Place {
    /// Of the buffer that holds the output.
    fn output_bytes(&self, trial: &Trial) -> usize {
        if trial.is_in_place() { self.extent.larger() } else { self.extent.output }
    }
}

impl<'a> Stage<'a> {
    /// With room for any one of `sets`.
    pub fn new<'t>(crew: &'a Crew, sets: impl Iterator<Item = &'t [Trial]> + Clone) -> Result<Self> {
        let mut seats = Vec::new();
        for communicator in &crew.communicators {
            let rank = communicator.rank();
            let size = room_for(sets.clone(), rank, crew.team.ranks);
            let arena = || Arena::new(communicator, size, crew.team.registers(rank));
            seats.push(Seat { rank, viewpoint: Viewpoint::of(communicator), inputs: arena()?, outputs: arena()? });
        }
        Ok(Self { team: crew.team, seats, plan: None })
    }

    /// Likewise for one rank whose communicator is out of reach.
    pub fn for_rank<'t>(
        team: &'a Team,
        viewpoint: Viewpoint,
        device: Device,
        sets: impl Iterator<Item = &'t [Trial]>,
    ) -> Result<Self> {
        let (rank, size) = (viewpoint.rank, room_for(sets, viewpoint.rank, team.ranks));
        let seat = Seat { rank, viewpoint, inputs: Arena::plain(device, size)?, outputs: Arena::plain(device, size)? };
        Ok(Self { team, seats: vec![seat], plan: None })
    }

    /// For each trial, each rank's calls. Out of place, a buffer that has no elements is NULL.
    pub fn calls(&mut self, trials: &[Trial]) -> Vec<Vec<Vec<Call>>> {
        let (mut by_trial, ranks) = (vec![Vec::new(); trials.len()], self.team.ranks);
        for seat in &mut self.seats {
            let (inputs, outputs) = (seat.inputs.address(), seat.outputs.address());
            for ((trial, place), by_rank) in places(trials, seat.rank, ranks).zip(&mut by_trial) {
                let (extent, if_used) = (place.extent, |bytes, address| if bytes > 0 { address } else { 0 });
                let [input, output] = match trial.is_in_place() {
                    true => [extent.input_start, extent.output_start].map(|start| outputs + place.output + start),
                    false => {
                        [if_used(extent.input, inputs + place.input), if_used(extent.output, outputs + place.output)]
                    }
                };
                by_rank.push(calls(
                    trial,
                    seat.rank,
                    ranks,
                    Addresses { input, output, factor: inputs + place.factor },
                ));
            }
        }
        by_trial.iter_mut().flatten().flatten().for_each(|call| call.plan = self.plan);
        by_trial
    }

    pub fn load(&mut self, trials: &[Trial]) -> Result<()> {
        for seat in &mut self.seats {
            for (trial, place) in places(trials, seat.rank, self.team.ranks) {
                let input = trial.input(seat.rank, self.team.ranks);
                let mut image = vec![FILLER; place.output_bytes(trial) + 2 * GUARD_BYTES];
                if trial.is_in_place() {
                    image[GUARD_BYTES + place.extent.input_start..][..input.len()].copy_from_slice(&input);
                } else {
                    let guard = &[FILLER; GUARD_BYTES][..];
                    seat.inputs.write(place.input - GUARD_BYTES, &[guard, &input, guard].concat())?;
                }
                seat.outputs.write(place.output - GUARD_BYTES, &image)?;
                if let Some(factor) = trial.factor(seat.rank) {
                    // Not zeros, which would hide a load that is too wide.
                    let mut bytes = factor.to_le_bytes();
                    bytes[trial.data_type.bytes()..].fill(FILLER);
                    seat.inputs.write(place.factor, &bytes)?;
                }
            }
        }
        Ok(())
    }

    pub fn blank_findings(&self) -> Vec<Finding> {
        self.seats.iter().map(|seat| Finding { rank: seat.rank, ..Finding::default() }).collect()
    }

    /// Adds to each rank's finding.
    pub fn inspect(&self, trials: &[Trial], findings: &mut [Finding]) -> Result<()> {
        let ranks = self.team.ranks;
        for (seat, finding) in self.seats.iter().zip_eq(findings) {
            for (trial, place) in places(trials, seat.rank, ranks) {
                let read = |arena: &Arena, at: usize, bytes| arena.read(at - GUARD_BYTES, bytes + 2 * GUARD_BYTES);
                let (extent, image) = (place.extent, read(&seat.outputs, place.output, place.output_bytes(trial))?);
                let mut expected = trial.output_from(&seat.viewpoint).unwrap_or_else(|| {
                    let output = &image[GUARD_BYTES + extent.output_start..][..extent.output];
                    if trial.collective == Collective::AllReduce {
                        finding.digest = digest(finding.digest, output);
                    }
                    output.to_vec()
                });
                if !trial.is_in_place() {
                    let input = read(&seat.inputs, place.input, extent.input)?;
                    compare(trial, "input", &input, &trial.input(seat.rank, ranks), finding);
                } else if extent.input > extent.output {
                    let output = std::mem::replace(&mut expected, trial.input(seat.rank, ranks));
                    expected[extent.output_start..][..extent.output].copy_from_slice(&output);
                }
                compare(trial, "output", &image, &expected, finding);
            }
        }
        Ok(())
    }
}

fn digest(so_far: u64, data: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (so_far, data).hash(&mut hasher);
    hasher.finish()
}

/// `image` is a buffer between its guards.
fn compare(trial: &Trial, name: &str, image: &[u8], expected: &[u8], finding: &mut Finding) {
    let (before, rest) = image.split_at(GUARD_BYTES);
    let (data, after) = rest.split_at(expected.len());
    let mut note = |wrong: usize, mistake: String| {
        finding.wrong += wrong;
        finding.first_mistake.get_or_insert_with(|| format!("rank {}: {trial}: {mistake}", finding.rank));
    };
    for (side, guard) in [("before", before), ("after", after)] {
        let touched = guard.iter().filter(|&&byte| byte != FILLER).count();
        if touched > 0 {
            note(touched, format!("{touched} bytes {side} the {name} were overwritten"));
        }
    }
    if data != expected {
        let pairs = data.chunks(trial.data_type.bytes()).zip_eq(expected.chunks(trial.data_type.bytes()));
        let mut mistakes = pairs.enumerate().filter(|(_, (got, wanted))| got != wanted);
        let (index, (got, wanted)) = mistakes.next().expect("the buffers differ");
        let [got, wanted] = [got, wanted].map(|bytes| format!("{:02x}", bytes.iter().rev().format("")));
        let wrong = 1 + mistakes.count();
        note(wrong, format!("{wrong} wrong in the {name}; element {index} is 0x{got}, not 0x{wanted}"));
    }
}

#[cfg(test)]
mod tests {
    use anyccl::DataType;

    use super::*;

    #[test]
    fn a_changed_byte_is_found_wherever_it_is() {
        let trial = Trial::new(Collective::AllReduce, 2, DataType::F16);
        let cases =
            [(0, "before the output"), (GUARD_BYTES + 2, "1 is 0xa500, not 0xa5a5"), (GUARD_BYTES + 4, "after")];
        for (at, words) in cases {
            let (mut image, mut finding) = ([FILLER; 2 * GUARD_BYTES + 4], Finding::default());
            image[at] = 0;
            compare(&trial, "output", &image, &[FILLER; 4], &mut finding);
            assert_eq!(finding.wrong, 1);
            assert!(finding.first_mistake.unwrap().contains(words), "{words}");
        }
    }
}
