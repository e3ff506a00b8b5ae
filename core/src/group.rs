use crate::arena::{Bump, List, with_arena};
use crate::communicator::{State, unmatched_with_self};
use crate::device::{Device, Executor, Row};
use crate::profile::{Api, Stopwatch};
use crate::{Call, Collective, Communicator, Result};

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
    with_arena(|arena| {
        let submissions = submissions.into_iter();
        let mut sorted = List::with_capacity_in(submissions.size_hint().1.unwrap_or(0), arena);
        for (position, submission) in submissions.enumerate() {
            sorted.push((place(submission.call, position), submission));
        }
        // One order for all threads and processes: neither the locks nor the launches can then wait in a circle.
        sorted.sort_unstable_by(|(place, a), (other_place, b)| match std::ptr::eq(a.communicator, b.communicator) {
            true => place.cmp(other_place),
            false => a.communicator.key().cmp(&b.communicator.key()),
        });
        let stopwatch = sorted.first().and_then(|(_, first)| Stopwatch::start(&first.communicator.profiler.log));
        // SAFETY: passed on from the caller.
        unsafe { submit_sorted(&sorted, stopwatch, arena) }.map_err(|error| {
            stopwatch.inspect(|it| it.fail(Api::Group.into()));
            let mut communicators = sorted.iter().map(|(_, submission)| submission.communicator);
            let Some(stopped) = communicators.find(|communicator| communicator.has_stopped()) else { return error };
            stopped.explain(error)
        })
    })
}

/// Orders a communicator's calls by their [`Track`](crate::device::Track), and then as they were given.
#[inline(always)]
fn place(call: &Call, position: usize) -> u128 {
    let (kind, peer) = match call.shape.collective {
        Collective::Send => (1, call.shape.root),
        Collective::Recv => (2, call.shape.root),
        _ => (0, 0),
    };
    kind << 126 | (peer as u128) << 62 | position as u128
}

#[inline(always)]
unsafe fn submit_sorted<D: Device>(
    sorted: &[(u128, Submission<'_, D>)],
    stopwatch: Option<Stopwatch<'_>>,
    arena: &Bump,
) -> Result<()> {
    let (mut works, mut locked) = (List::with_capacity_in(sorted.len(), arena), List::with_capacity_in(1, arena));
    let (mut last_task, mut tasks, mut bytes) = (None, 0, 0usize);
    for submissions in sorted.chunk_by(|(_, a), (_, b)| std::ptr::eq(a.communicator, b.communicator)) {
        let communicator = submissions[0].1.communicator;
        let mut state = communicator.state.lock();
        let (State { executor, planner }, first) = (&mut *state, works.len());
        join_transfers_to_self(communicator, submissions.iter().map(|(_, submission)| submission), |call, stream| {
            // A copy, since the next call may take its place in the planner.
            let task = planner.task(call, executor)?;
            let task = &*arena.alloc_with(|| *task);
            (last_task, tasks, bytes) = (Some(task), tasks + 1, bytes.saturating_add(task.bytes));
            if let Some(work) = communicator.work(task, call, stream)? {
                works.push(work);
            }
            Ok(())
        })?;
        locked.push((state, first..works.len()));
    }

    let mut rows = List::with_capacity_in(locked.len(), arena);
    for (state, own) in locked.iter_mut().filter(|(_, own)| !own.is_empty()) {
        rows.push(Row { executor: &mut state.executor, works: &works[own.clone()] });
    }
    if !rows.is_empty() {
        // SAFETY: passed on from the caller.
        unsafe { D::Executor::launch(&mut rows) }?;
    }
    match (stopwatch, last_task) {
        (None, _) => (),
        (Some(stopwatch), Some(only)) if tasks == 1 => stopwatch.stop(only),
        (Some(stopwatch), _) => stopwatch.stop_as(Api::Group.into(), bytes, 0),
    }
    Ok(())
}

/// A rank's send to itself takes the output of its receive, and becomes a copy. The receive stays, empty, if its
/// stream is another, so that this stream too waits for the copy.
#[inline(always)]
fn join_transfers_to_self<'a, 'b: 'a, D: Device>(
    communicator: &Communicator<D>,
    submissions: impl Iterator<Item = &'a Submission<'b, D>> + Clone,
    mut emit: impl FnMut(&Call, usize) -> Result<()>,
) -> Result<()> {
    let is = |kind, call: &Call| call.shape.collective == kind && communicator.is_with_self(call);
    let bytes = |call: &Call| call.shape.count.checked_mul(call.shape.data_type.bytes());
    let mut receives = submissions.clone().filter(|submission| is(Collective::Recv, submission.call));
    for &Submission { call, stream, .. } in submissions.filter(|submission| !is(Collective::Recv, submission.call)) {
        if !is(Collective::Send, call) {
            emit(call, stream)?;
            continue;
        }
        let receive = receives.next().filter(|it| bytes(it.call) == bytes(call)).ok_or_else(unmatched_with_self)?;
        emit(&Call { output: receive.call.output, ..*call }, stream)?;
        if receive.stream != stream {
            emit(&Call { shape: crate::Shape { count: 0, ..call.shape }, ..*call }, receive.stream)?;
        }
    }
    receives.next().map_or(Ok(()), |_| Err(unmatched_with_self()))
}
