//! A worker's side of `anyccl plan run`.

use std::path::Path;
use std::slice;

use anyccl::plans::dataflow::{Dataflow, Source};
use anyccl::raw::Call;
use anyccl::{DataType, Op, Plan};
use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::arena::Arena;
use super::crew::{Crew, submit};
use super::stage::Stage;
use super::{Finding, Timing, timing};
use crate::reference::scramble;

/// A chunk repeats after this many elements. It is a prime, which no tile is a multiple of.
const PERIOD: usize = 251;
const FILLER: u32 = 0xa5a5_a5a5;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Heat {
    pub timing: Timing,
    pub uses_plan: bool,
}

pub(super) fn perform(
    crew: &Crew,
    file: &Path,
    heats: &[Heat],
    report: impl Fn(Vec<Finding>) -> Result<()>,
) -> Result<()> {
    let plan = Plan::load(file)?;
    let mut stage = Stage::new(crew, heats.iter().map(|heat| slice::from_ref(&heat.timing.trial)))?;
    heats.iter().try_for_each(|Heat { timing, uses_plan }| {
        stage.plan = uses_plan.then(|| plan.id());
        let is_unknown = *uses_plan && plan.terms().collective.is_none();
        report(if is_unknown {
            measure_unknown(crew, &plan, timing)
        } else {
            timing::measure(crew, &mut stage, timing)
        }?)
    })
}

fn input(rank: usize, chunk: usize, index: usize) -> u32 {
    scramble([rank, chunk, index].map(|it| it as u64)) as u32
}

/// For each position in a chunk, what every value of the dataflow is there.
fn evaluate(flow: &Dataflow, index: usize) -> Vec<u32> {
    let mut values = Vec::with_capacity(flow.nodes.len());
    for node in &flow.nodes {
        values.push(match &node.source {
            Source::Input(chunk) => input(node.rank, *chunk, index),
            other => other.values().iter().fold(0, |sum: u32, &value| sum.wrapping_add(values[value])),
        });
    }
    values
}

/// One rank's input and output, and a chunk after each, before and after the call.
fn images(flow: &Dataflow, rank: usize, length: usize, in_place: bool) -> [Vec<u8>; 2] {
    let (inputs, outputs) = (flow.footprints[rank].input, &flow.outputs[rank]);
    let start = if in_place { 0 } else { inputs + 1 };
    let mut before = vec![FILLER; length * (inputs.max(start + outputs.len()) + 1)];
    for (at, element) in before[..inputs * length].iter_mut().enumerate() {
        *element = input(rank, at / length, at % length % PERIOD);
    }
    let mut after = before.clone();
    for index in 0..length.min(PERIOD) {
        let values = evaluate(flow, index);
        for (chunk, value) in outputs.iter().enumerate().filter_map(|(chunk, value)| Some((chunk, values[(*value)?]))) {
            after[(start + chunk) * length..][index..length].iter_mut().step_by(PERIOD).for_each(|it| *it = value);
        }
    }
    [before, after].map(|image| image.into_iter().flat_map(u32::to_le_bytes).collect())
}

/// A plan that is none of the library's collectives is held to its own dataflow.
fn measure_unknown(crew: &Crew, plan: &Plan, timing: &Timing) -> Result<Vec<Finding>> {
    let (flow, count) = (&plan.proof().dataflow, timing.trial.count);
    let (length, in_place) = (count / flow.chunks(), timing.trial.in_place && crew.team.ranks > 1);
    let (mut seats, mut calls) = (Vec::new(), Vec::new());
    for communicator in &crew.communicators {
        let rank = communicator.rank();
        let [before, after] = images(flow, rank, length, in_place);
        let mut arena = Arena::new(communicator, before.len(), crew.team.registers(rank))?;
        arena.write(0, &before)?;
        let start = if in_place { 0 } else { (flow.footprints[rank].input + 1) * length * size_of::<u32>() };
        let call =
            Call::new(plan.terms().shape(count, DataType::U32, Op::Sum), arena.address(), arena.address() + start);
        calls.push(vec![Call { plan: Some(plan.id()), ..call }]);
        seats.push((rank, arena, after));
    }
    let group = crew.submissions(&calls);
    // SAFETY: the arenas hold the buffers, and are left alone while `complete` runs this.
    let call = |times| unsafe { submit(&group, times) };
    crew.complete(|| call(1))?;
    let results: Vec<_> = seats.iter().map(|(_, arena, after)| arena.read(0, after.len())).try_collect()?;
    let seconds =
        timing::clock(crew, || call(timing.warmups), || call(timing.iterations))? / timing.iterations.max(1) as f64;
    let finding = |((rank, _, expected), found): (&(usize, Arena, Vec<u8>), Vec<u8>)| {
        let wrong =
            found.chunks(4).zip(expected.chunks(4)).positions(|(found, expected)| found != expected).collect_vec();
        let first_mistake = wrong
            .first()
            .map(|at| format!("rank {rank}: element {at} of its buffers differs from the plan's dataflow"));
        Finding { rank: *rank, wrong: wrong.len(), first_mistake, seconds, ..Finding::default() }
    };
    Ok(seats.iter().zip(results).map(finding).collect())
}
