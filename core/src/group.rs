use smallvec::SmallVec;

use crate::communicator::{State, unmatched_with_self};
use crate::device::{Device, Executor, Row};
use crate::profile::{Api, Stopwatch};
use crate::{Call, Collective, Communicator, Result};

/// Groups of up to this many calls allocate nothing.
const USUAL_CALLS: usize = 16;
type Few<T> = SmallVec<[T; USUAL_CALLS]>;

pub struct Submission<'a, D: Device> {
    pub communicator: &'a Communicator<D>,
    pub call: &'a Call,
    pub stream: usize,
}

/// Submits calls together, so that one thread can drive several ranks, transfers do not wait for each other, and the
/// order among communicators does not matter. If any call is invalid, none is made.
///
/// # Safety
/// As for [`Communicator::submit`], for each call.
pub unsafe fn submit_group<'a, D: Device>(submissions: impl IntoIterator<Item = Submission<'a, D>>) -> Result<()> {
    // Filled in place, since moving a `Few` copies all its room.
    let mut sorted = Few::new();
    sorted.extend(submissions.into_iter().enumerate());
    // One order for all threads and processes: neither the locks nor the launches can then wait in a circle.
    sorted.sort_unstable_by_key(|(position, submission)| (submission.communicator.key(), *position));
    let stopwatch = sorted.first().and_then(|(_, first)| Stopwatch::start(&first.communicator.profiler.log));
    // SAFETY: passed on from the caller.
    unsafe { submit_sorted(&sorted, stopwatch) }.map_err(|error| {
        stopwatch.inspect(|it| it.fail(Api::Group.into()));
        let mut communicators = sorted.iter().map(|(_, submission)| submission.communicator);
        let Some(stopped) = communicators.find(|communicator| communicator.has_stopped()) else { return error };
        stopped.explain(error)
    })
}

#[inline(always)]
unsafe fn submit_sorted<D: Device>(
    sorted: &[(usize, Submission<'_, D>)],
    stopwatch: Option<Stopwatch<'_>>,
) -> Result<()> {
    let mut planned = Few::new();
    let mut locked = Few::new();
    for submissions in sorted.chunk_by(|(_, a), (_, b)| std::ptr::eq(a.communicator, b.communicator)) {
        let communicator = submissions[0].1.communicator;
        let mut state = communicator.state.lock();
        let (State { executor, planner }, first) = (&mut *state, planned.len());
        join_transfers_to_self(communicator, submissions.iter().map(|(_, submission)| submission), |call, stream| {
            planned.push((*planner.task(&call, executor)?, planned.len(), call, stream));
            Ok(())
        })?;
        planned[first..].sort_unstable_by_key(|(task, position, ..)| (task.track, *position));
        locked.push((communicator, state, first..planned.len()));
    }

    let mut works = Few::new();
    for (communicator, _, own) in &mut locked {
        let first = works.len();
        for (task, _, call, stream) in &planned[own.clone()] {
            works.extend(communicator.work(task, call, *stream)?);
        }
        *own = first..works.len();
    }
    let busy = locked.iter_mut().filter(|(.., own)| !own.is_empty());
    let mut rows = Few::new();
    rows.extend(busy.map(|(_, state, own)| Row { executor: &mut state.executor, works: &works[own.clone()] }));
    if !rows.is_empty() {
        // SAFETY: passed on from the caller.
        unsafe { D::Executor::launch(&mut rows) }?;
    }
    if let Some(stopwatch) = stopwatch {
        match &planned[..] {
            [(only, ..)] => stopwatch.stop(only),
            all => stopwatch.stop_as(Api::Group.into(), all.iter().map(|(task, ..)| task.bytes).sum(), 0),
        }
    }
    Ok(())
}

/// A rank's send to itself takes the output of its receive, and becomes a copy. The receive stays, empty, if its
/// stream is another, so that this stream too waits for the copy.
fn join_transfers_to_self<'a, 'b: 'a, D: Device>(
    communicator: &Communicator<D>,
    submissions: impl Iterator<Item = &'a Submission<'b, D>> + Clone,
    mut emit: impl FnMut(Call, usize) -> Result<()>,
) -> Result<()> {
    let is = |kind, call: &Call| call.shape.collective == kind && communicator.is_with_self(call);
    let bytes = |call: &Call| call.shape.count.checked_mul(call.shape.data_type.bytes());
    let mut receives = submissions.clone().filter(|submission| is(Collective::Recv, submission.call));
    for &Submission { call, stream, .. } in submissions.filter(|submission| !is(Collective::Recv, submission.call)) {
        if !is(Collective::Send, call) {
            emit(*call, stream)?;
            continue;
        }
        let receive = receives.next().filter(|it| bytes(it.call) == bytes(call)).ok_or_else(unmatched_with_self)?;
        emit(Call { output: receive.call.output, ..*call }, stream)?;
        if receive.stream != stream {
            emit(Call { shape: crate::Shape { count: 0, ..call.shape }, ..*call }, receive.stream)?;
        }
    }
    receives.next().map_or(Ok(()), |_| Err(unmatched_with_self()))
}
