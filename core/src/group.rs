use smallvec::SmallVec;

use crate::device::{Device, Executor, Row, Work};
use crate::{Call, Communicator, Result};

/// Groups of up to this many calls allocate nothing.
const USUAL_CALLS: usize = 16;
type Few<T> = SmallVec<[T; USUAL_CALLS]>;

pub struct Submission<'a, D: Device> {
    pub communicator: &'a Communicator<D>,
    pub call: &'a Call,
    pub stream: usize,
}

/// Submits calls together, so that one thread can drive several ranks, and the order among communicators does not
/// matter. If any call is invalid, none is made.
///
/// # Safety
/// As for [`Communicator::submit`], for each call.
pub unsafe fn submit_group<'a, D: Device>(submissions: impl IntoIterator<Item = Submission<'a, D>>) -> Result<()> {
    let mut sorted: Few<_> = submissions.into_iter().enumerate().collect();
    // One order for all threads and processes: neither the locks nor the launches can then wait in a circle.
    sorted.sort_unstable_by_key(|(position, submission)| (submission.communicator.key(), *position));

    let mut works: Few<Work> = Few::new();
    let mut locked = Few::new();
    for calls in sorted.chunk_by(|(_, a), (_, b)| std::ptr::eq(a.communicator, b.communicator)) {
        let communicator = calls[0].1.communicator;
        let mut state = communicator.state.lock();
        let first = works.len();
        for (_, submission) in calls {
            works.extend(communicator.work(&mut state, submission.call, submission.stream)?);
        }
        if works.len() > first {
            locked.push((state, first..works.len()));
        }
    }
    let mut rows: Few<_> = locked
        .iter_mut()
        .map(|(state, own)| Row { executor: &mut state.executor, works: &works[own.clone()] })
        .collect();
    // SAFETY: passed on from the caller.
    if rows.is_empty() { Ok(()) } else { unsafe { D::Executor::launch(&mut rows) } }
}
