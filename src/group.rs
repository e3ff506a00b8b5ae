use std::num::NonZeroU64;

use anyccl_core::Call;
use smallvec::SmallVec;

use crate::communicator::Rank;
use crate::{Communicator, Error, Operation, Result, raw};

pub(crate) type Calls<'a> = SmallVec<[(&'a Communicator, Call); 8]>;

/// Operations that start together. One thread can so drive several ranks, the order among communicators does not
/// matter, and a GPU gets few launches. Each communicator's operations keep their order.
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
        let mut outcome = unsafe { raw::submit_group(submissions) };
        for stream in streams.iter().flatten() {
            outcome = outcome.and(stream.synchronize());
        }
        outcome.and_then(|()| calls.iter().try_for_each(|(communicator, _)| communicator.status()))
    }

    pub(crate) fn into_calls(self, queue: Option<NonZeroU64>) -> Result<Calls<'a>> {
        let may_alias = self.0.iter().any(|(_, operation)| operation.uses_lent_buffers());
        let call = |(communicator, operation): (_, Operation<'_>)| {
            Ok((communicator, operation.into_call(communicator, queue)?))
        };
        let calls = self.0.into_iter().map(call).collect::<Result<Calls<'a>>>()?;
        if may_alias && has_conflict(&calls) {
            return Err(Error::InvalidUsage("one operation of a group writes a buffer that another uses".into()));
        }
        Ok(calls)
    }
}

fn has_conflict(calls: &Calls<'_>) -> bool {
    let ranges =
        |call: &Call| [call.input, call.output].map(|at| at..at + call.shape.count * call.shape.data_type.bytes());
    let spoils = |writer: &Call, user: &Call| {
        let [_, written] = ranges(writer);
        ranges(user).iter().any(|used| used.start.max(written.start) < used.end.min(written.end))
    };
    calls.iter().enumerate().any(|(at, (_, a))| calls[..at].iter().any(|(_, b)| spoils(a, b) || spoils(b, a)))
}

impl<'a> FromIterator<(&'a Communicator, Operation<'a>)> for Group<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a Communicator, Operation<'a>)>>(operations: I) -> Self {
        Self(operations.into_iter().collect())
    }
}
