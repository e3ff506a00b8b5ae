//! The calls for which a plan is run. Most plans behave alike at every size, and need one.

use num_integer::Integer;

use super::layout::Layout;
use super::{Defect, Flaw};
use crate::limits;
use crate::program::{Action, Buffer, Program};

#[derive(Clone, Copy)]
pub struct Scenario {
    pub in_place: bool,
    pub chunk_bytes: u64,
    /// How far apart the chunks of a fixed scratch are, if that is less than their length.
    pub slot_bytes: Option<u64>,
    /// Zero runs the blocks in the order of the file, and any other seeds a random one.
    pub order: u64,
}

impl Scenario {
    /// In the first, every block group divides its range evenly.
    pub fn all(program: &Program, layout: &Layout) -> Result<Vec<Self>, Box<Flaw>> {
        let mut slices = 1;
        for (origin, fold) in program.folds() {
            slices = fold.slice.map_or(slices, |(_, count)| count.lcm(&slices));
            if slices > limits::GROUP_SLICES {
                return Err(Defect::TooLarge("its block groups have too many sizes".into()).at(origin));
            }
        }
        let (alignment, chunks) = (program.alignment, layout.chunks() as u64);
        let even = alignment * slices as u64;
        let units = program.steps().filter_map(|step| match step.action {
            Action::Repeat { unit, .. } => Some(unit),
            _ => None,
        });
        let unit = units.max();
        let slot = program.fixed_scratch.and_then(|bytes| {
            let is_streamed = |fold: &crate::program::Fold| fold.operands().any(|it| it.buffer == Buffer::Scratch);
            program.folds().find(|(_, fold)| fold.unit.is_some() && is_streamed(fold))?;
            let chunks = program.ranks.iter().map(|rank| rank.scratch_chunks).max()?;
            Some((bytes / chunks as u64).max(1).next_multiple_of(alignment))
        });

        let (least, most) = (program.bytes.start() / chunks, program.bytes.end() / chunks / alignment * alignment);
        let least = if unit.is_some() { least.min(1 << 40) } else { 0 };
        let mut sizes = vec![least.max(1).next_multiple_of(even)];
        let more = [
            (slices > 1).then(|| 7 * sizes[0] + alignment),
            unit.map(|unit| 5 * unit / 2),
            slot.zip(unit).map(|(slot, unit)| 2 * slot + unit),
        ];
        for size in more.into_iter().flatten().map(|size| size.next_multiple_of(alignment).min(most)) {
            sizes.extend((size > sizes[0] && !sizes.contains(&size)).then_some(size));
        }
        if sizes.iter().any(|&size| size > super::memory::MOST_CHUNK_BYTES) {
            return Err(Defect::TooLarge("its block groups need too long a chunk".into()).at(None));
        }

        let styles = [(program.out_of_place, false), (program.in_place, true)];
        let styles = styles.into_iter().filter_map(|(is_allowed, in_place)| is_allowed.then_some(in_place));
        let at_size = |(in_place, chunk_bytes)| Self {
            in_place,
            chunk_bytes,
            slot_bytes: slot.filter(|&slot| slot < chunk_bytes),
            order: 0,
        };
        Ok(styles.flat_map(|in_place| sizes.iter().map(move |&size| (in_place, size))).map(at_size).collect())
    }

    /// What sets it apart from the `first`.
    pub fn describe(&self, first: &Self) -> Vec<String> {
        let traits = [
            (self.in_place != first.in_place).then(|| "in place".into()),
            (self.chunk_bytes != first.chunk_bytes).then(|| format!("with chunks of {} bytes", self.chunk_bytes)),
            self.slot_bytes.map(|slot| format!("when scratch wraps round after {slot} bytes")),
            (self.order != 0).then(|| "in some orders of the blocks".into()),
        ];
        traits.into_iter().flatten().collect()
    }
}
