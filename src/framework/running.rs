//! The ways to make prepared calls.

use super::patience::rest;
use super::prepared::Gathered;
use super::{Patience, Prepared, invalid};
use crate::communicator::Rank;
use crate::raw::{self, Call, Scalar, Submission};
use crate::{Buffer, Communicator, Device, Result, Stream};

impl Prepared {
    /// Returns when this rank's part is done. A GPU rank copies arrays of the host to its device and back.
    ///
    /// # Safety
    /// The arrays must be valid, and otherwise untouched, until it returns.
    #[inline]
    pub unsafe fn run(&mut self, communicator: &Communicator, patience: &Patience<'_>) -> Result<()> {
        // SAFETY: passed on from the caller. What stands in for the arrays belongs to `self`.
        unsafe {
            self.packed.iter_mut().filter(|it| !it.is_output).for_each(|it| it.array.read(&mut it.dense));
            if self.is_on_gpu || communicator.device() == Device::HOST {
                complete(communicator, &self.calls, patience)?;
            } else {
                self.run_on_copies(communicator, patience)?;
            }
            for Gathered { fold, blocks, output } in &self.gathered {
                fold.combine(blocks, std::slice::from_raw_parts_mut(*output as *mut u8, blocks.len() / self.ranks));
            }
            self.packed.iter().filter(|it| it.is_output).for_each(|it| it.array.write(&it.dense));
        }
        Ok(())
    }

    /// Returns when the calls are in `stream`, which may be capturing.
    ///
    /// # Safety
    /// As for [`Communicator::submit`].
    pub unsafe fn launch(&self, communicator: &Communicator, stream: usize) -> Result<()> {
        self.check_stream(communicator)?;
        // SAFETY: passed on from the caller.
        unsafe { submit(communicator, &self.calls, stream) }
    }

    /// Puts the calls into `stream`, and waits for it.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    pub unsafe fn run_in(&self, communicator: &Communicator, stream: &Stream, patience: &Patience<'_>) -> Result<()> {
        self.check_stream(communicator)?;
        // SAFETY: passed on from the caller.
        unsafe { complete_in(communicator, &self.calls, stream, patience) }
    }

    fn check_stream(&self, communicator: &Communicator) -> Result<()> {
        let is_fit = self.is_on_gpu && communicator.device() != Device::HOST;
        is_fit.then_some(()).ok_or_else(|| invalid("a stream is for arrays on the rank's GPU"))
    }

    #[cold]
    unsafe fn run_on_copies(&self, communicator: &Communicator, patience: &Patience<'_>) -> Result<()> {
        let (device, mut copies, mut calls) = (communicator.device(), Vec::new(), Vec::new());
        // SAFETY: the caller has promised the calls' buffers, and nothing is asked of those that they do not use.
        let bytes_at = |address: usize, bytes| unsafe {
            if bytes == 0 { &[][..] } else { std::slice::from_raw_parts(address as *const u8, bytes) }
        };
        for call in &self.calls {
            let footprint = call.shape.footprint(self.rank, self.ranks)?;
            if (footprint.input > 0 && call.input == 0) || (footprint.output > 0 && call.output == 0) {
                return Err(invalid("an array has no memory"));
            }
            let input = Buffer::from_slice(device, bytes_at(call.input, footprint.input))?;
            let output = Buffer::<u8>::zeroed(device, footprint.output)?;
            let factor = call.factor.map(|factor| match factor {
                Scalar::At(address) => {
                    let bytes = bytes_at(address, call.shape.data_type.bytes());
                    Scalar::Bits(bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
                }
                bits => bits,
            });
            calls.push(Call { factor, ..Call::new(call.shape, input.address(), output.address()) });
            copies.push((input, output));
        }
        // SAFETY: the copies outlive it.
        unsafe { complete(communicator, &calls, patience) }?;
        for (call, (_, output)) in self.calls.iter().zip(&copies).filter(|(_, (_, output))| !output.is_empty()) {
            // SAFETY: it is the call's output, of that length.
            output.read(0, unsafe { std::slice::from_raw_parts_mut(call.output as *mut u8, output.len()) })?;
        }
        Ok(())
    }
}

#[inline]
unsafe fn submit(communicator: &Communicator, calls: &[Call], stream: usize) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe {
        match calls {
            [call] => communicator.submit(call, stream),
            _ => raw::submit_group(calls.iter().map(|call| Submission { communicator, call, stream })),
        }
    }
}

#[inline]
unsafe fn complete(communicator: &Communicator, calls: &[Call], patience: &Patience<'_>) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe {
        match &communicator.rank {
            Rank::Host(_) => {
                let attendant = || attend(communicator, patience);
                patience.explain(anyccl_host::attended(&attendant, || submit(communicator, calls, 0)))
            }
            Rank::Gpu(rank) => {
                let stream = Stream::from_handle(communicator.device(), rank.stream()?.handle())?;
                complete_in(communicator, calls, &stream, patience)
            }
        }
    }
}

unsafe fn complete_in(
    communicator: &Communicator,
    calls: &[Call],
    stream: &Stream,
    patience: &Patience<'_>,
) -> Result<()> {
    // SAFETY: passed on from the caller, and the stream is waited for whatever happens.
    let submitted = unsafe { submit(communicator, calls, stream.handle()) };
    while matches!(stream.is_idle(), Ok(false)) {
        attend(communicator, patience);
        rest(patience.nap());
    }
    patience.explain(submitted.and(stream.synchronize()).and_then(|()| communicator.status()))
}

fn attend(communicator: &Communicator, patience: &Patience<'_>) {
    if patience.is_spent() {
        communicator.abort();
    }
}
