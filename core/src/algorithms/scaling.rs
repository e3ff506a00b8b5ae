//! Makes an average or a pre-multiplied sum of any schedule that sums.

use crate::primitives::{fold, together};
use crate::schedule::Operand::{Local, Scratch};
use crate::schedule::{Buffer, Chunk, Operand, Schedule, Step};

/// Which values pass through a step that [scales](Step::scales), once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scaling {
    None,
    /// Each input by itself, on the rank that owns it.
    Inputs,
    /// The sources of the fold that completes each result.
    Result,
}

impl Scaling {
    /// The ranks' schedules keep equal scratch if no step has more inputs than a message has parts.
    pub fn apply(self, mut schedule: Schedule) -> Schedule {
        for lane in &mut schedule.lanes {
            match self {
                Self::None => {}
                Self::Result => lane.tiled.iter_mut().for_each(|step| step.scales = step.completes),
                Self::Inputs => {
                    lane.tiled = lane.tiled.drain(..).flat_map(|step| scale_inputs(step, schedule.scratch)).collect();
                }
            }
        }
        if self == Self::Inputs {
            let scaling = schedule.lanes.iter().flat_map(|lane| &lane.tiled).filter(|step| step.scales);
            let set_aside = scaling.flat_map(|step| &step.folds).filter_map(|fold| match fold.destinations[0] {
                Scratch(index) => Some(index + 1),
                _ => None,
            });
            schedule.scratch = set_aside.fold(schedule.scratch + schedule.parts, usize::max);
        }
        schedule
    }
}

fn is_input(operand: &Operand) -> bool {
    matches!(operand, Local(Chunk { buffer: Buffer::Input, .. }))
}

/// A step that only moves inputs scales them on the way. Any other takes them from scratch, from `spare` on.
fn scale_inputs(mut step: Step, spare: usize) -> Vec<Step> {
    let mut sources = step.folds.iter().flat_map(|fold| &fold.sources);
    if !sources.clone().any(is_input) {
        return vec![step];
    }
    if step.folds[0].sources.len() == 1 && sources.all(is_input) {
        return vec![Step { scales: true, ..step }];
    }
    let inputs = step.folds.iter_mut().flat_map(|fold| &mut fold.sources).filter(|source| is_input(source));
    let set_aside = |(source, at)| fold([std::mem::replace(source, Scratch(at))], [Scratch(at)]);
    let scale = together(inputs.zip(spare..).map(set_aside));
    vec![Step { scales: true, lag: step.lag, ..scale }, step]
}
