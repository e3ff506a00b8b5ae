//! From a call to the executor's work.

use super::State;
use crate::device::{Device, Executor, Located, Row, Task, Work};
use crate::profile::Stopwatch;
use crate::{Call, Collective, Communicator, Error, Footprint, Result, Scalar, planner};

impl<D: Device> Communicator<D> {
    /// Finds the mistakes in a call without making it.
    pub fn validate(&self, call: &Call) -> Result<()> {
        // The other half of a transfer to oneself comes later.
        let footprint = planner::footprint(call, self.rank, self.ranks)?;
        let footprint =
            if call.shape.collective == Collective::Send { Footprint { output: 0, ..footprint } } else { footprint };
        footprint.admit(call)?;
        self.status()?;
        self.locate(call, &footprint)?;
        call.factor.map(|factor| self.locate_factor(factor, call)).transpose().map(drop)
    }

    /// On a CPU, returns when the call is done. On a GPU, when it is in `stream`.
    ///
    /// # Safety
    /// The buffers must stay valid, and otherwise untouched, until the call is done. `stream` must be live.
    #[inline(always)]
    pub unsafe fn submit(&self, call: &Call, stream: usize) -> Result<()> {
        let stopwatch = Stopwatch::start(&self.profiler.log);
        // SAFETY: passed on from the caller.
        unsafe { self.plan_and_launch(call, stream, stopwatch) }.map_err(|error| {
            stopwatch.inspect(|it| it.fail(call.shape.collective as u8));
            self.explain(error)
        })
    }

    #[inline(always)]
    unsafe fn plan_and_launch(&self, call: &Call, stream: usize, stopwatch: Option<Stopwatch<'_>>) -> Result<()> {
        if self.is_with_self(call) {
            return Err(unmatched_with_self());
        }
        let State { executor, planner } = &mut *self.state.lock();
        let task = planner.task(call, executor)?;
        if let Some(work) = self.work(task, call, stream)? {
            // SAFETY: passed on from the caller.
            unsafe { D::Executor::launch(&mut [Row { executor, works: &[work] }]) }?;
        }
        stopwatch.inspect(|it| it.stop(task));
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn is_with_self(&self, call: &Call) -> bool {
        call.shape.collective.is_transfer() && call.shape.root == self.rank
    }

    /// `None` if there is nothing to do.
    #[inline(always)]
    pub(crate) fn work<'a>(&self, task: &'a Task, call: &Call, stream: usize) -> Result<Option<Work<'a>>> {
        let (footprint, collective) = (&task.footprint, call.shape.collective);
        footprint.admit(call)?;
        self.status()?;
        let [input, output] = self.locate(call, footprint)?;
        let is_in_place = call.input == call.output;
        // Among several ranks an empty call is made like any other, so that it shows if theirs is not empty.
        if self.ranks == 1 && !collective.is_transfer() && (task.bytes == 0 || is_in_place && call.factor.is_none()) {
            return Ok(None);
        }
        let scalar = match call.factor {
            Some(factor) => self.locate_factor(factor, call)?,
            None => Scalar::Bits(task.mean_scalar),
        };
        // In place, a direct all-to-all would overwrite what its peers are reading.
        let offers = task.direct.is_some() && !(is_in_place && collective == Collective::AllToAll);
        let translations = if offers { self.translations(input, output, footprint) } else { None };
        Ok(Some(Work { task, input: input.address, output: output.address, scalar, translations, stream }))
    }

    #[inline(always)]
    fn locate(&self, call: &Call, footprint: &Footprint) -> Result<[Located; 2]> {
        let (input, output) = ((call.input, footprint.input), (call.output, footprint.output));
        let locate = |(address, bytes)| self.device.locate(address, bytes);
        Ok(match (footprint.input, footprint.output) {
            (0, 0) => [Located { address: 0, shared_in_process: false }; 2],
            (0, _) => [locate(output)?; 2],
            (_, 0) => [locate(input)?; 2],
            _ if input == output => [locate(input)?; 2],
            _ => [locate(input)?, locate(output)?],
        })
    }

    #[inline(never)]
    fn locate_factor(&self, factor: Scalar, call: &Call) -> Result<Scalar> {
        match factor {
            Scalar::At(0) => Err(Error::InvalidArgument("the address of the factor is NULL".into())),
            Scalar::At(address) => Ok(Scalar::At(self.device.locate(address, call.shape.data_type.bytes())?.address)),
            Scalar::Bits(_) => Ok(factor),
        }
    }

    #[inline(never)]
    fn translations(&self, input: Located, output: Located, footprint: &Footprint) -> Option<[u16; 2]> {
        // A buffer that is not used has the other's address.
        let bytes = |own, other| if own == 0 { other } else { own };
        let input = self.registry.translation(input, bytes(footprint.input, footprint.output))?;
        Some([input, self.registry.translation(output, bytes(footprint.output, footprint.input))?])
    }
}

#[cold]
pub(crate) fn unmatched_with_self() -> Error {
    Error::InvalidUsage("a rank's send to itself and its receive, of the same size, must be in one group".into())
}
