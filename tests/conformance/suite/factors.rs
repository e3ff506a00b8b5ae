//! When a pre-multiplied sum reads a factor that is in memory.

use anyccl::{DataType, Op, Operation, Stream};
use anyccl_cli::harness::{Launch, Team};
use anyccl_cli::reference::{Operator, Trial, Values};
use anyhow::Result;
use itertools::iproduct;

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]: it_is_read_when_the_call_runs);
run_on!([gpus]: it_is_read_at_every_replay);

fn it_is_read_when_the_call_runs(platform: Platform) -> Result<()> {
    let [early, late] = pair(platform, &loopback())?;
    let (mut factor, mut data, mut other) = (filled(&early, 1, 1)?, filled(&early, 10, 500)?, filled(&late, 1, 500)?);
    let mut addend = filled(&late, 4, 1)?;
    Stream::new(early.device())?.scope(|queue| {
        let factor = queue.lend(&mut factor);
        queue.push(&early, Operation::all_reduce_in_place(factor, Op::Sum))?;
        queue.push(&early, sum(&mut data).scaled_by_element(factor))?;
        // Only now can the factor become 5.
        late.run(sum(&mut addend))?;
        late.run(sum(&mut other).scaled_by(3))
    })?;
    assert_all(&data, 53);
    assert_all(&other, 53);
    Ok(())
}

/// Each round of a graph has new factors in memory.
fn it_is_read_at_every_replay(platform: Platform) -> Result<()> {
    let trials = iproduct!(reducing(), [Operator::MulSum, Operator::DeviceMulSum]).map(|(collective, operator)| {
        Trial { operator, values: Values::Any, ..Trial::new(collective, 301, DataType::F16) }
    });
    passes(Team::threads(platform.backend, 3), &[Launch::Graph.of(trials)])
}
