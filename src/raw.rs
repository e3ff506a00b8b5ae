//! Calls on addresses and on the driver's own streams, for programs that manage their memory themselves.

pub use anyccl_core::{Call, Collective, Footprint, Registration, Scalar, Shape};
pub use anyccl_gpu::Graph;

use crate::communicator::{Rank, with_core};
use crate::stream::Kind;
use crate::{Communicator, Device, Error, Result, Stream};

impl Communicator {
    /// On a GPU, returns when the call is in `stream`, a `cudaStream_t` or `hipStream_t`; it may be capturing. On the
    /// CPU, ignores `stream` and returns when the call is done.
    ///
    /// # Safety
    /// The buffers must stay valid, and otherwise untouched, until the call is done. `stream` must be live.
    #[inline]
    pub unsafe fn submit(&self, call: &Call, stream: usize) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match &self.rank {
                Rank::Host(rank) => rank.run(call),
                Rank::Gpu(rank) => rank.core.submit(call, stream),
            }
        }
    }

    /// Finds the mistakes in a call without making it.
    pub fn validate(&self, call: &Call) -> Result<()> {
        with_core!(self, core => core.validate(call))
    }

    /// Takes the call of an all-reduce, but folds this rank's input into its own output; an average adds. After an
    /// all-reduce it so applies a bias. Nothing is exchanged, yet all ranks call it.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit).
    #[doc(hidden)]
    pub unsafe fn accumulate(&self, call: &Call, stream: usize) -> Result<()> {
        if let Rank::Host(rank) = &self.rank {
            rank.await_streams();
        }
        // SAFETY: passed on from the caller.
        with_core!(self, core => unsafe { core.accumulate(call, stream) })
    }

    #[doc(hidden)]
    pub fn validate_accumulation(&self, call: &Call) -> Result<()> {
        with_core!(self, core => core.validate_accumulation(call))
    }

    /// Equal for ranks that reach each other's memory.
    #[doc(hidden)]
    pub fn island_of(&self, rank: usize) -> usize {
        with_core!(self, core => core.islands().of(rank))
    }

    /// As [`register`](Self::register), for any memory. What the peers cannot map is copied as before.
    ///
    /// # Safety
    /// The memory must outlive the registration, which must not be dropped while a call uses the memory.
    pub unsafe fn register_raw(&self, address: usize, bytes: usize) -> Result<Registration> {
        // SAFETY: passed on from the caller.
        with_core!(self, core => unsafe { core.register(address, bytes) })
    }
}

/// An address, and a number of elements there.
pub type Block = (usize, usize);

/// The calls that make up an all-gather, reduce-scatter or all-to-all with uneven blocks, to be submitted as a group.
/// `blocks` has, for each peer, what goes to it and what comes from it.
pub fn uneven_calls(
    shape: Shape,
    factor: Option<Scalar>,
    blocks: impl Iterator<Item = (Block, Block)>,
) -> impl Iterator<Item = Call> {
    let with_peer = move |(peer, ((input, sent), (output, received)))| {
        let part = |collective, count| Shape { collective, count, root: peer, ..shape };
        if shape.collective == Collective::ReduceScatter {
            return [Some(Call { shape: part(Collective::Reduce, sent), input, output, factor, plan: None }), None];
        }
        let send = Call { shape: part(Collective::Send, sent), input, output: 0, factor, plan: None };
        [Some(send), Some(Call::new(part(Collective::Recv, received), 0, output))]
    };
    blocks.enumerate().flat_map(with_peer).flatten()
}

#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub communicator: &'a Communicator,
    pub call: &'a Call,
    pub stream: usize,
}

/// [`Communicator::submit`] for the calls of a [`Group`](crate::Group).
///
/// # Safety
/// As for `submit`, for each call.
pub unsafe fn submit_group<'a>(submissions: impl Iterator<Item = Submission<'a>> + Clone) -> Result<()> {
    let on_cpu = submissions.clone().filter_map(|submission| match &submission.communicator.rank {
        Rank::Host(rank) => Some((&**rank, submission.call)),
        Rank::Gpu(_) => None,
    });
    let on_gpus = submissions.filter_map(|Submission { communicator, call, stream }| match &communicator.rank {
        Rank::Gpu(rank) => Some(anyccl_core::Submission { communicator: &rank.core, call, stream }),
        Rank::Host(_) => None,
    });
    // The GPUs go first because the CPU's calls block.
    if on_gpus.clone().next().is_some() {
        on_cpu.clone().try_for_each(|(rank, call)| rank.core.validate(call))?;
        // SAFETY: passed on from the caller.
        unsafe { anyccl_core::submit_group(on_gpus) }?;
    }
    // SAFETY: likewise.
    unsafe { anyccl_host::run_group(on_cpu) }
}

impl Stream {
    /// Wraps a `cudaStream_t` or `hipStream_t`, and does not destroy it.
    ///
    /// # Safety
    /// It must be a stream of `device` that outlives the result.
    pub unsafe fn from_handle(device: Device, handle: usize) -> Result<Self> {
        let gpu = device.gpu.ok_or_else(|| Error::InvalidArgument("the CPU has no stream handles".into()))?;
        // SAFETY: passed on from the caller.
        Ok(Self { kind: Kind::Gpu(unsafe { anyccl_gpu::Stream::borrowed(gpu, handle) }), device })
    }

    /// The `cudaStream_t` or `hipStream_t`; zero on the CPU.
    pub fn handle(&self) -> usize {
        self.on_gpu().map_or(0, anyccl_gpu::Stream::handle)
    }

    /// Records what `body` puts into this GPU stream, and runs none of it.
    ///
    /// # Safety
    /// No [`scope`](Self::scope) of this stream may be open.
    pub unsafe fn capture(&self, body: impl FnOnce() -> Result<()>) -> Result<Graph> {
        self.on_gpu()?.capture(body)
    }

    /// # Safety
    /// The graph's communicators and buffers must be valid, and not otherwise in use, until the stream has run it.
    pub unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.on_gpu()?.replay(graph) }
    }

    /// Puts a copy into this GPU stream.
    ///
    /// # Safety
    /// Both ranges must be valid, and not otherwise in use, until the stream has made the copy.
    pub unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.on_gpu()?.copy(to as u64, from as u64, bytes) }
    }

    /// Puts a kernel that does nothing into this GPU stream: the least that a call can cost.
    #[doc(hidden)]
    pub fn launch_empty(&self) -> Result<()> {
        self.on_gpu()?.launch_empty()
    }

    fn on_gpu(&self) -> Result<&anyccl_gpu::Stream> {
        match &self.kind {
            Kind::Gpu(stream) => Ok(stream),
            Kind::Host(_) => Err(Error::InvalidUsage("this needs a GPU stream".into())),
        }
    }
}
