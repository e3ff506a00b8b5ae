//! Collectives and transfers.

use std::ffi::c_int;
use std::sync::Arc;

use anyccl::raw::{self, Block, Call, Collective, Shape};

use crate::caller::Caller;
use crate::comm::Live;
use crate::handles::Handle;
use crate::outcome::{Code, Result, invalid};
use crate::values::{array, natural};
use crate::versioned::Head;
use crate::{config, group, operations};

/// A call as C spells it.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub collective: Collective,
    pub input: usize,
    pub output: usize,
    pub count: usize,
    pub data_type: c_int,
    pub op: c_int,
    pub root: c_int,
    pub comm: Handle,
    pub stream: usize,
}

/// One side of an uneven collective.
#[derive(Clone, Copy)]
pub enum Blocks {
    /// The same elements for every peer, as many as the other side has for this rank.
    Own,
    /// Counts and displacements, in elements, by peer.
    Listed(*const usize, *const usize),
}

impl Arguments {
    #[inline(always)]
    pub const fn new(collective: Collective, data_type: c_int, comm: Handle, stream: usize) -> Self {
        Self { collective, input: 0, output: 0, count: 0, data_type, op: 0, root: 0, comm, stream }
    }

    #[inline(always)]
    pub fn call(&self, live: &Live) -> Result<Call> {
        let (data_type, root) = (live.types.get(self.data_type)?, natural(self.root, "the root or peer")?);
        let (op, factor) = operations::look_up(self.op, data_type, self.comm)?;
        let shape = Shape { collective: self.collective, count: self.count, data_type, op, root };
        Ok(Call { shape, input: self.input, output: self.output, factor, plan: None })
    }

    #[inline(always)]
    pub unsafe fn submit(self) -> Result<Code> {
        let caller = Caller::current();
        let at_once = |live: &Arc<Live>| {
            // SAFETY: the caller's buffers and stream.
            (!live.runs_in_background).then(|| Ok(unsafe { live.communicator.submit(&self.call(live)?, self.stream) }?))
        };
        match (caller.depth.get() == 0).then(|| caller.visit(self.comm, at_once)) {
            Some(Some(Some(outcome))) => outcome.map(|()| Code::Success),
            // SAFETY: likewise.
            _ => unsafe { self.defer() },
        }
    }

    #[inline(never)]
    unsafe fn defer(self) -> Result<Code> {
        group::defer(|group| {
            let party = group.party(self.comm)?;
            // SAFETY: the caller's buffers and stream.
            unsafe { group.add_call(party, self.call(group.live(party))?, self.stream) }
        })
    }

    /// With an `ncclCollConfig_t`.
    pub unsafe fn submit_configured(self, config: *mut Head) -> Result<Code> {
        // SAFETY: the caller's pointer, buffers and stream.
        unsafe { config::check_call(config).map_or_else(group::refuse, |()| self.submit()) }
    }

    /// An all-reduce, whose result is then folded with this rank's bias.
    pub unsafe fn submit_with_bias(self, bias: usize) -> Result<Code> {
        group::defer(|group| {
            let party = group.party(self.comm)?;
            let call = self.call(group.live(party))?;
            // SAFETY: the caller's buffers and stream.
            unsafe {
                group.add_call(party, call, self.stream)?;
                let noted = group.add_bias(party, Call::new(call.shape, bias, call.output), self.stream);
                noted.map_err(|failure| failure.causing("with the bias as input"))
            }
        })
    }

    pub unsafe fn submit_uneven(self, inputs: Blocks, outputs: Blocks) -> Result<Code> {
        group::defer(|group| {
            let party = group.party(self.comm)?;
            let live = group.live(party);
            let (Call { shape, factor, .. }, communicator) = (self.call(live)?, &live.communicator);
            let (rank, ranks, size) = (communicator.rank(), communicator.ranks(), shape.data_type.bytes());
            // SAFETY: the caller's arrays.
            let (inputs, outputs) =
                unsafe { (inputs.list(self.input, size, ranks)?, outputs.list(self.output, size, ranks)?) };
            let own = inputs.or(outputs).map_or(0, |list| list.counts[rank]);
            let block = |list: Option<List<'_>>, buffer, peer| list.map_or((buffer, own), |list| list.block(peer));
            let blocks = (0..ranks).map(|peer| (block(inputs, self.input, peer), block(outputs, self.output, peer)));
            // SAFETY: the caller's buffers and stream.
            raw::uneven_calls(shape, factor, blocks)
                .try_for_each(|call| unsafe { group.add_call(party, call, self.stream) })
        })
    }
}

#[derive(Clone, Copy)]
struct List<'a> {
    buffer: usize,
    element_bytes: usize,
    counts: &'a [usize],
    displacements: &'a [usize],
}

impl Blocks {
    unsafe fn list<'a>(self, buffer: usize, element_bytes: usize, ranks: usize) -> Result<Option<List<'a>>> {
        let Self::Listed(counts, displacements) = self else { return Ok(None) };
        // SAFETY: both have an entry for each rank.
        let (counts, displacements) = unsafe {
            (array(counts, ranks, "an array of counts")?, array(displacements, ranks, "an array of displacements")?)
        };
        let overflows = |&(&count, &displacement): &(&usize, &usize)| {
            count > 0 && displacement.checked_mul(element_bytes).and_then(|bytes| buffer.checked_add(bytes)).is_none()
        };
        match counts.iter().zip(displacements).find(overflows) {
            Some((_, displacement)) => Err(invalid(format_args!("displacement {displacement} overflows"))),
            None => Ok(Some(List { buffer, element_bytes, counts, displacements })),
        }
    }
}

impl List<'_> {
    /// NULL stays NULL, so that it is refused.
    fn block(&self, peer: usize) -> Block {
        let is_nowhere = self.buffer == 0 || self.counts[peer] == 0;
        (if is_nowhere { 0 } else { self.buffer + self.displacements[peer] * self.element_bytes }, self.counts[peer])
    }
}
