use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::communicator::Rank;
use crate::{Communicator, Device, Error, Group, Lent, Operation, Result, ViewMut, raw};

pub(crate) enum Kind {
    Host(anyccl_host::Stream),
    Gpu(anyccl_gpu::Stream),
}

/// Runs operations in order while the thread does something else. On the CPU it is a thread of its own.
pub struct Stream {
    pub(crate) kind: Kind,
    pub(crate) device: Device,
}

impl Stream {
    pub fn new(device: Device) -> Result<Self> {
        let kind = match device.gpu {
            Some(gpu) => Kind::Gpu(anyccl_gpu::Stream::new(gpu)?),
            None => Kind::Host(anyccl_host::Stream::new()?),
        };
        Ok(Self { kind, device })
    }

    pub fn device(&self) -> Device {
        self.device
    }

    /// Gives `body` a queue whose operations do not block, and waits for them before it returns. That is what makes
    /// it safe for them to borrow buffers. If `body` panics, their communicators are aborted.
    ///
    /// ```
    /// # use anyccl::*;
    /// # let communicator = Communicator::new(Device::HOST, UniqueId::new()?, 0, 1)?;
    /// let mut gradients = vec![1.0f32; 1024];
    /// Stream::new(Device::HOST)?.scope(|queue| {
    ///     queue.push(&communicator, Operation::all_reduce_in_place(&mut gradients, Op::Sum))?;
    ///     // Other work goes here.
    ///     Ok(())
    /// })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scope<'a, R>(&'a self, body: impl FnOnce(&mut Queue<'a>) -> Result<R>) -> Result<R> {
        static QUEUES: AtomicU64 = AtomicU64::new(0);

        if let Kind::Gpu(stream) = &self.kind
            && stream.is_capturing()?
        {
            return Err(Error::InvalidUsage("a graph outlives a scope; capture calls with `submit`".into()));
        }
        let id = NonZeroU64::MIN.saturating_add(QUEUES.fetch_add(1, Relaxed));
        let mut queue =
            Queue { stream: self, id, communicators: Vec::new(), failure: Default::default(), buffers: PhantomData };
        let outcome = catch_unwind(AssertUnwindSafe(|| body(&mut queue)));
        if outcome.is_err() {
            queue.communicators.iter().for_each(|communicator| communicator.abort());
        }
        // Not `self`: nested scopes may have swapped their queues.
        let finished = queue
            .stream
            .synchronize()
            .and(queue.failure.take())
            .and_then(|()| queue.communicators.iter().try_for_each(|used| used.outcome()));
        let value = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        finished.map(|()| value)
    }

    /// Waits for all that is in the stream.
    pub fn synchronize(&self) -> Result<()> {
        match &self.kind {
            Kind::Host(stream) => {
                stream.synchronize();
                Ok(())
            }
            Kind::Gpu(stream) => stream.synchronize(),
        }
    }

    pub fn is_idle(&self) -> Result<bool> {
        match &self.kind {
            Kind::Host(stream) => Ok(stream.is_idle()),
            Kind::Gpu(stream) => stream.is_idle(),
        }
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stream({:#x} on {})", self.handle(), self.device)
    }
}

/// The way into a [`Stream`], within [`Stream::scope`].
pub struct Queue<'a> {
    stream: &'a Stream,
    id: NonZeroU64,
    communicators: Vec<&'a Communicator>,
    failure: anyccl_host::Failure,
    /// Invariant, so that no borrow can end before the scope does.
    buffers: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a> Queue<'a> {
    pub fn push(&mut self, communicator: &'a Communicator, operation: Operation<'a>) -> Result<()> {
        self.push_group(Group::from_iter([(communicator, operation)]))
    }

    /// All the group's ranks must be on the stream's device.
    pub fn push_group(&mut self, group: Group<'a>) -> Result<()> {
        group.with_calls(Some(self.id), |calls| self.push_calls(calls))
    }

    fn push_calls(&mut self, calls: &[(&'a Communicator, raw::Call)]) -> Result<()> {
        let device = self.stream.device;
        for &(communicator, _) in calls {
            if communicator.device() != device {
                let cause = format!("a rank on {} was given a stream of {device}", communicator.device());
                return Err(Error::InvalidArgument(cause));
            }
            if !self.communicators.iter().any(|&known| std::ptr::eq(known, communicator)) {
                self.communicators.push(communicator);
            }
        }
        match &self.stream.kind {
            Kind::Host(stream) => {
                let calls = calls.iter().filter_map(|(communicator, call)| match &communicator.rank {
                    Rank::Host(rank) => Some((rank, call)),
                    Rank::Gpu(_) => None,
                });
                // SAFETY: the buffers are borrowed until the scope has waited for the stream.
                unsafe { stream.enqueue(calls, &self.failure) }
            }
            Kind::Gpu(stream) => {
                let stream = stream.handle();
                // SAFETY: likewise.
                unsafe {
                    raw::submit_group(calls.iter().map(|(communicator, call)| raw::Submission {
                        communicator,
                        call,
                        stream,
                    }))
                }
            }
        }
    }

    /// Hands an array to this queue, so that one operation can use what another has written.
    pub fn lend<T>(&self, buffer: impl Into<ViewMut<'a, T>>) -> Lent<'a, T> {
        buffer.into().lend(self.id)
    }
}
