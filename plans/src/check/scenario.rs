//! The calls for which a plan is run. Most plans behave alike at every size, and need one.

use num_integer::Integer;

use super::layout::Layout;
use super::memory::MOST_CHUNK_BYTES;
use super::{Defect, Flaw};
use crate::limits;
use crate::program::{Action, Buffer, Fold, Origin, Program};

/// How many more units than its semaphores allow a pipeline is given to run ahead before scratch wraps round.
const SPARE_UNITS: u64 = 64;

#[derive(Clone, Copy)]
pub struct Scenario {
    pub in_place: bool,
    pub chunk_bytes: u64,
    /// Where chunks are longer than the room that each has in a fixed scratch.
    pub slot: Option<Slot>,
    /// Zero runs the blocks in the order of the file, and any other seeds a random one.
    pub order: u64,
}

#[derive(Clone, Copy)]
pub struct Slot {
    real_bytes: u64,
    /// Fewer, where further units could show nothing new.
    pub bytes: u64,
}

/// Each with its unit and its chunks.
fn pipelines(program: &Program) -> impl Iterator<Item = (Origin, u64, usize)> {
    program.steps().filter_map(|step| match step.action {
        Action::Repeat { unit, chunks, .. } => Some((step.origin, unit, chunks)),
        _ => None,
    })
}

/// The least chunk that every block group divides evenly.
fn even_bytes(program: &Program) -> Result<u64, Box<Flaw>> {
    let mut slices = 1;
    for (origin, fold) in program.folds() {
        slices = fold.slice.map_or(slices, |(_, count)| count.lcm(&slices));
        if slices > limits::GROUP_SLICES || slices as u64 * program.alignment > MOST_CHUNK_BYTES / 8 {
            return Err(Defect::TooLarge("its block groups have too many sizes".into()).at(origin));
        }
    }
    Ok(program.alignment * slices as u64)
}

impl Slot {
    /// `None` unless a pipeline streams through a fixed scratch.
    fn of(program: &Program, unit: u64) -> Option<Self> {
        let streams = |fold: &Fold| fold.unit.is_some() && fold.operands().any(|it| it.buffer == Buffer::Scratch);
        let bytes = program.fixed_scratch.filter(|_| program.folds().any(|(_, fold)| streams(fold)))?;
        let chunks = program.ranks.iter().map(|rank| rank.scratch_chunks).fold(1, usize::max);
        let real_bytes = (bytes / chunks as u64).next_multiple_of(program.alignment);
        let lead = program.ranks.iter().map(|rank| rank.semaphores.iter().map(|&it| it as u64).sum::<u64>()).max()?;
        let units = (real_bytes / unit).min(lead + SPARE_UNITS);
        Some(Self { real_bytes, bytes: units * unit + real_bytes % unit })
    }
}

impl Scenario {
    /// In the first, every block group divides its range evenly.
    pub fn all(program: &Program, layout: &Layout) -> Result<Vec<Self>, Box<Flaw>> {
        let (alignment, even) = (program.alignment, even_bytes(program)?);
        let most = program.bytes.end() / layout.chunks() as u64 / alignment * alignment;
        let unit = pipelines(program).map(|(_, unit, _)| unit).max();
        let slot = unit.and_then(|unit| Slot::of(program, unit)).filter(|slot| slot.real_bytes < most);

        let mut sizes = vec![even];
        let more = [
            (even > alignment).then_some(7 * even + alignment),
            unit.map(|unit| 5 * unit / 2),
            slot.zip(unit).map(|(slot, unit)| 2 * slot.bytes + unit),
        ];
        for size in more.into_iter().flatten().map(|size| size.next_multiple_of(alignment).min(most)) {
            sizes.extend((size > even && !sizes.contains(&size)).then_some(size));
        }
        let (longest, mut iterations) = (sizes.iter().copied().fold(0, u64::max), 0);
        for (origin, unit, chunks) in pipelines(program) {
            iterations += longest * chunks as u64 / unit;
            if iterations > limits::ITERATIONS as u64 {
                let cause =
                    format!("its pipelines take more than the limit of {} iterations to check", limits::ITERATIONS);
                return Err(Defect::TooLarge(cause).at(origin));
            }
        }

        let styles = [(program.out_of_place, false), (program.in_place, true)];
        let styles = styles.into_iter().filter_map(|(is_allowed, in_place)| is_allowed.then_some(in_place));
        let at_size = |(in_place, chunk_bytes)| Self {
            in_place,
            chunk_bytes,
            slot: slot.filter(|it| it.bytes < chunk_bytes),
            order: 0,
        };
        Ok(styles.flat_map(|in_place| sizes.iter().map(move |&size| (in_place, size))).map(at_size).collect())
    }

    /// What sets it apart from the `first`.
    pub fn describe(&self, first: &Self) -> Vec<String> {
        let size = match self.slot {
            Some(slot) => Some(format!("when chunks pass {} bytes, and scratch wraps round", slot.real_bytes)),
            None => {
                (self.chunk_bytes != first.chunk_bytes).then(|| format!("with chunks of {} bytes", self.chunk_bytes))
            }
        };
        let style = (self.in_place != first.in_place).then(|| "in place".into());
        [style, size, (self.order != 0).then(|| "in some orders of the blocks".into())].into_iter().flatten().collect()
    }
}
