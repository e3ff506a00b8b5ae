//! A rank's own fold of two buffers, which gives an all-reduce a bias.

use crate::call::invalid;
use crate::communicator::State;
use crate::device::{Device, Executor, Row, Task};
use crate::profile::{Api, Stopwatch};
use crate::schedule::Binding;
use crate::{Call, Collective, Communicator, Result, algorithms};

impl<D: Device> Communicator<D> {
    /// Finds the mistakes in a call of [`accumulate`](Self::accumulate) without making it.
    pub fn validate_accumulation(&self, call: &Call) -> Result<()> {
        if call.shape.collective != Collective::AllReduce || call.factor.is_some() {
            return Err(invalid(format_args!("only an all-reduce without a factor can accumulate")));
        }
        self.validate(call)?;
        if call.input == call.output && call.shape.count > 0 {
            return Err(invalid(format_args!("a bias cannot be in the output buffer")));
        }
        Ok(())
    }

    /// Takes the call of an all-reduce, but folds this rank's input into its own output; an average adds. Nothing is
    /// exchanged, yet it has a place in the order of collectives, so all ranks call it.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit).
    pub unsafe fn accumulate(&self, call: &Call, stream: usize) -> Result<()> {
        let stopwatch = Stopwatch::start(&self.profiler.log);
        self.validate_accumulation(call)?;
        let State { executor, planner } = &mut *self.state.lock();
        let program = match planner.accumulation {
            Some(program) => program,
            None => *planner.accumulation.insert(executor.load(&algorithms::accumulation(), false)?),
        };
        let all_reduce = *planner.task(call, executor)?;
        let staged = Binding::of_whole(all_reduce.bytes, 1, all_reduce.replicas);
        let task = Task { program, staged, direct: None, ..all_reduce };
        let Some(work) = self.work(&task, call, stream)? else { return Ok(()) };
        // SAFETY: passed on from the caller.
        unsafe { D::Executor::launch(&mut [Row { executor, works: &[work] }]) }.map_err(|error| self.explain(error))?;
        stopwatch.inspect(|it| it.stop_as(Api::Accumulate.into(), task.bytes, 0));
        Ok(())
    }
}
