//! Lays out trials in each rank's memory, with guard bytes round every buffer, and compares what comes out.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyccl::raw::Call;
use anyhow::Result;
use itertools::Itertools;

use super::arena::Arena;
use super::crew::Crew;
use super::{Finding, Team};
use crate::reference::{Alignment, Trial, scramble};

const GUARD_BYTES: usize = 256;
const MOST_SHIFT: usize = 32;
/// Fills the guards, and outputs before their call.
const FILLER: u8 = 0xa5;

/// The memory of a crew's ranks.
pub struct Stage<'a> {
    team: &'a Team,
    seats: Vec<Seat>,
}

struct Seat {
    rank: usize,
    inputs: Arena,
    outputs: Arena,
}

/// Where a trial's buffers start in one rank's arenas. A call in place uses only the output.
#[derive(Clone, Copy)]
struct Place {
    input: usize,
    output: usize,
}

fn footprint(trial: &Trial) -> usize {
    (2 * GUARD_BYTES + MOST_SHIFT + trial.bytes()).next_multiple_of(GUARD_BYTES)
}

/// The seed has no part in this, so that a graph finds new data where the old was.
fn places(trials: &[Trial], rank: usize) -> impl Iterator<Item = (&Trial, Place)> {
    trials.iter().scan(0, move |start, trial| {
        let unit = match trial.alignment {
            Alignment::Full => MOST_SHIFT,
            Alignment::Element => trial.data_type.bytes(),
            Alignment::Byte => 1,
        };
        let shift = |side| scramble([*start, trial.count, rank, side].map(|n| n as u64)) as usize % MOST_SHIFT;
        let [input, output] = [0, 1].map(|side| *start + GUARD_BYTES + shift(side) / unit * unit);
        *start += footprint(trial);
        Some((trial, Place { input, output }))
    })
}

impl<'a> Stage<'a> {
    /// With room for any one of `sets`.
    pub fn new<'t>(crew: &Crew<'a>, sets: impl Iterator<Item = &'t [Trial]>) -> Result<Self> {
        let size = sets.map(|trials| trials.iter().map(footprint).sum()).max().unwrap_or(0);
        let mut seats = Vec::new();
        for communicator in &crew.communicators {
            let rank = communicator.rank();
            let arena = || Arena::new(communicator, size, crew.team.registers(rank));
            seats.push(Seat { rank, inputs: arena()?, outputs: arena()? });
        }
        Ok(Self { team: crew.team, seats })
    }

    /// For each trial, each rank's call.
    pub fn calls(&mut self, trials: &[Trial]) -> Vec<Vec<Call>> {
        let mut calls = vec![Vec::new(); trials.len()];
        for seat in &mut self.seats {
            for ((trial, place), calls) in places(trials, seat.rank).zip(&mut calls) {
                let output = seat.outputs.address() + place.output;
                let input = if trial.in_place { output } else { seat.inputs.address() + place.input };
                calls.push(Call { shape: trial.shape(), input, output });
            }
        }
        calls
    }

    pub fn load(&mut self, trials: &[Trial]) -> Result<()> {
        let guarded = |data: &[u8]| [&[FILLER; GUARD_BYTES], data, &[FILLER; GUARD_BYTES]].concat();
        for seat in &mut self.seats {
            for (trial, place) in places(trials, seat.rank) {
                let mut image = guarded(&trial.input(seat.rank, self.team.ranks));
                if !trial.in_place {
                    seat.inputs.write(place.input - GUARD_BYTES, &image)?;
                    image.fill(FILLER);
                }
                seat.outputs.write(place.output - GUARD_BYTES, &image)?;
            }
        }
        Ok(())
    }

    pub fn blank_findings(&self) -> Vec<Finding> {
        self.seats.iter().map(|seat| Finding { rank: seat.rank, ..Finding::default() }).collect()
    }

    /// Adds to each rank's finding.
    pub fn inspect(&self, trials: &[Trial], findings: &mut [Finding]) -> Result<()> {
        let Team { ranks, config, .. } = self.team;
        for (seat, finding) in self.seats.iter().zip_eq(findings) {
            for (trial, place) in places(trials, seat.rank) {
                let read = |arena: &Arena, at: usize| arena.read(at - GUARD_BYTES, trial.bytes() + 2 * GUARD_BYTES);
                let (output, expected) = (read(&seat.outputs, place.output)?, trial.output(*ranks, config.algorithm));
                compare(trial, "output", &output, expected.as_deref(), finding);
                if !trial.in_place {
                    let (input, expected) = (read(&seat.inputs, place.input)?, trial.input(seat.rank, *ranks));
                    compare(trial, "input", &input, Some(&expected), finding);
                }
            }
        }
        Ok(())
    }
}

/// `image` is a buffer between its guards.
fn compare(trial: &Trial, name: &str, image: &[u8], expected: Option<&[u8]>, finding: &mut Finding) {
    let (before, rest) = image.split_at(GUARD_BYTES);
    let (data, after) = rest.split_at(trial.bytes());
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
    match expected {
        Some(expected) if expected == data => {}
        Some(expected) => {
            let pairs = data.chunks(trial.data_type.bytes()).zip_eq(expected.chunks(trial.data_type.bytes()));
            let mut mistakes = pairs.enumerate().filter(|(_, (got, wanted))| got != wanted);
            let (index, (got, wanted)) = mistakes.next().expect("the buffers differ");
            let [got, wanted] = [got, wanted].map(|bytes| format!("{:02x}", bytes.iter().rev().format("")));
            let wrong = 1 + mistakes.count();
            note(wrong, format!("{wrong} wrong in the {name}; element {index} is 0x{got}, not 0x{wanted}"));
        }
        None => {
            let mut hasher = DefaultHasher::new();
            (finding.digest, data).hash(&mut hasher);
            finding.digest = hasher.finish();
        }
    }
}

#[cfg(test)]
mod tests {
    use anyccl::{DataType, Op};

    use super::*;
    use crate::reference::Collective;

    #[test]
    fn a_changed_byte_is_found_wherever_it_is() {
        let trial = Trial::new(Collective::AllReduce, 2, DataType::F16, Op::Sum);
        let after_changing = |at: usize, expected: Option<&[u8]>| {
            let (mut image, mut finding) = ([FILLER; 2 * GUARD_BYTES + 4], Finding::default());
            image[at] = 0;
            compare(&trial, "output", &image, expected, &mut finding);
            finding
        };
        let cases =
            [(0, "before the output"), (GUARD_BYTES + 2, "1 is 0xa500, not 0xa5a5"), (GUARD_BYTES + 4, "after")];
        for (at, words) in cases {
            let finding = after_changing(at, Some(&[FILLER; 4]));
            assert_eq!(finding.wrong, 1);
            assert!(finding.first_mistake.unwrap().contains(words), "{words}");
        }
        assert_ne!(after_changing(GUARD_BYTES, None).digest, after_changing(GUARD_BYTES + 1, None).digest);
    }
}
