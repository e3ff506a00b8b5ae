use std::cell::Cell;
use std::num::NonZeroU64;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use anyccl_core::Call;
use anyccl_core::arena::{List, with_arena};

use crate::communicator::Rank;
use crate::{Communicator, Error, Operation, Result, raw};

type Operations<'a> = Vec<(&'a Communicator, Operation<'a>)>;

thread_local! {
    /// Empty, with the room of the thread's last group.
    static SPARE: Cell<Operations<'static>> = const { Cell::new(Vec::new()) };
}

/// Operations that start together. One thread can so drive several ranks, transfers do not wait for each
/// other, the order among communicators does not matter, and a GPU gets few launches.
/// Each communicator's collectives keep their order.
#[must_use]
#[derive(Debug)]
pub struct Group<'a>(Operations<'a>);

impl<'a> Group<'a> {
    #[inline]
    pub fn new() -> Self {
        Self(SPARE.try_with(Cell::take).unwrap_or_default())
    }

    #[inline]
    pub fn push(&mut self, communicator: &'a Communicator, operation: Operation<'a>) {
        self.0.push((communicator, operation));
    }

    /// Returns when all are done. If one is invalid, none is started.
    pub fn run(self) -> Result<()> {
        // SAFETY: the operations have borrowed the buffers until this returns.
        self.with_calls(None, |calls| unsafe { complete(calls) })
    }

    /// Gives `body` the calls, if they may be made in `queue` or at once.
    #[inline]
    pub(crate) fn with_calls(
        mut self,
        queue: Option<NonZeroU64>,
        body: impl FnOnce(&[(&'a Communicator, Call)]) -> Result<()>,
    ) -> Result<()> {
        let outcome = with_arena(|arena| {
            let mut calls = List::with_capacity_in(self.0.len(), arena);
            for (position, &(communicator, ref operation)) in self.0.iter().enumerate() {
                let request = &operation.0;
                request.lower(communicator, queue, |call| calls.push((communicator, call)))?;
                // Other buffers are kept apart by their borrows.
                let conflicts = |(_, it): &(_, Operation<'_>)| it.0.spoils(request) || request.spoils(&it.0);
                if queue.is_some() && request.uses_lent_buffers() && self.0[..position].iter().any(conflicts) {
                    let cause = "one operation of a group writes a buffer that another uses";
                    return Err(Error::InvalidUsage(cause.into()));
                }
            }
            body(&calls)
        });
        self.0.clear();
        // Collecting changes the lifetime, and keeps the room.
        let spare = self.0.into_iter().map(|_| unreachable!("it is empty")).collect();
        let _ = SPARE.try_with(|place| place.set(spare));
        outcome
    }
}

/// # Safety
/// The buffers must be valid, and otherwise untouched, until it returns.
unsafe fn complete(calls: &[(&Communicator, Call)]) -> Result<()> {
    let communicators = || calls.chunk_by(|(a, _), (b, _)| std::ptr::eq(*a, *b)).map(|calls| calls[0].0);
    fn stream_of(communicator: &Communicator) -> Option<Result<&anyccl_gpu::Stream>> {
        match &communicator.rank {
            Rank::Host(_) => None,
            Rank::Gpu(rank) => Some(rank.stream()),
        }
    }
    // Once it is made, asking for a rank's stream cannot fail.
    communicators().filter_map(stream_of).try_for_each(|stream| stream.map(drop))?;
    let submissions = calls.iter().map(|(communicator, call)| {
        let stream = stream_of(communicator).and_then(Result::ok).map_or(0, anyccl_gpu::Stream::handle);
        raw::Submission { communicator, call, stream }
    });
    // SAFETY: passed on from the caller, and all streams are waited for.
    let submitted = catch_unwind(AssertUnwindSafe(|| unsafe { raw::submit_group(submissions) }));
    if submitted.is_err() {
        communicators().for_each(Communicator::abort);
    }
    let mut finished = Ok(());
    for stream in communicators().filter_map(stream_of) {
        finished = finished.and(stream.and_then(anyccl_gpu::Stream::synchronize));
    }
    submitted.unwrap_or_else(|panic| resume_unwind(panic))?;
    finished?;
    communicators().try_for_each(Communicator::outcome)
}

impl Default for Group<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Extend<(&'a Communicator, Operation<'a>)> for Group<'a> {
    #[inline]
    fn extend<I: IntoIterator<Item = (&'a Communicator, Operation<'a>)>>(&mut self, operations: I) {
        self.0.extend(operations);
    }
}

impl<'a> FromIterator<(&'a Communicator, Operation<'a>)> for Group<'a> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = (&'a Communicator, Operation<'a>)>>(operations: I) -> Self {
        let mut group = Self::new();
        group.extend(operations);
        group
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Device, UniqueId};

    #[test]
    fn a_group_has_the_room_of_the_one_before() -> Result<()> {
        let rank = Communicator::new(Device::HOST, UniqueId::local()?, 0, 1)?;
        let group: Group<'_> = (0..100).map(|_| (&rank, Operation::barrier())).collect();
        let room = (group.0.as_ptr() as usize, group.0.capacity());
        group.run()?;
        let next = Group::new();
        assert_eq!((next.0.as_ptr() as usize, next.0.capacity()), room);
        Ok(())
    }
}
