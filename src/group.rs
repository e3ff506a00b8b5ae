use std::num::NonZeroU64;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use anyccl_core::Call;
use smallvec::SmallVec;

use crate::communicator::Rank;
use crate::{Communicator, Error, Operation, Result, raw};

pub(crate) type Calls<'a> = SmallVec<[(&'a Communicator, Call); 8]>;

/// Operations that start together. One thread can so drive several ranks, transfers do not wait for each
/// other, the order among communicators does not matter, and a GPU gets few launches.
/// Each communicator's collectives keep their order.
#[must_use]
#[derive(Debug, Default)]
pub struct Group<'a>(SmallVec<[(&'a Communicator, Operation<'a>); 4]>);

impl<'a> Group<'a> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn push(&mut self, communicator: &'a Communicator, operation: Operation<'a>) {
        self.0.push((communicator, operation));
    }

    /// Returns when all are done. If one is invalid, none is started.
    pub fn run(self) -> Result<()> {
        let calls = self.into_calls(None)?;
        let mut streams = SmallVec::<[_; 8]>::new();
        for (communicator, _) in &calls {
            streams.push(match &communicator.rank {
                Rank::Host(_) => None,
                Rank::Gpu(rank) => Some(rank.stream()?),
            });
        }
        let submissions = calls.iter().zip(&streams).map(|((communicator, call), stream)| raw::Submission {
            communicator,
            call,
            stream: stream.map_or(0, |stream| stream.handle()),
        });
        // SAFETY: the operations have borrowed the buffers until this returns, and all streams are waited for.
        let submitted = catch_unwind(AssertUnwindSafe(|| unsafe { raw::submit_group(submissions) }));
        if submitted.is_err() {
            calls.iter().for_each(|(communicator, _)| communicator.abort());
        }
        let mut finished = Ok(());
        for stream in streams.iter().flatten() {
            finished = finished.and(stream.synchronize());
        }
        let outcome = submitted.unwrap_or_else(|panic| resume_unwind(panic)).and(finished);
        outcome.and_then(|()| calls.iter().try_for_each(|(communicator, _)| communicator.outcome()))
    }

    pub(crate) fn into_calls(self, queue: Option<NonZeroU64>) -> Result<Calls<'a>> {
        let mut calls = Calls::new();
        for (position, &(communicator, ref operation)) in self.0.iter().enumerate() {
            let request = &operation.0;
            request.lower(communicator, queue, |call| calls.push((communicator, call)))?;
            // Other buffers are kept apart by their borrows.
            let conflicts = |(_, earlier): &(_, Operation<'_>)| earlier.0.spoils(request) || request.spoils(&earlier.0);
            if request.uses_lent_buffers() && self.0[..position].iter().any(conflicts) {
                return Err(Error::InvalidUsage("one operation of a group writes a buffer that another uses".into()));
            }
        }
        Ok(calls)
    }
}

impl<'a> FromIterator<(&'a Communicator, Operation<'a>)> for Group<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a Communicator, Operation<'a>)>>(operations: I) -> Self {
        Self(operations.into_iter().collect())
    }
}
