//! From an operation on borrowed arrays to calls on addresses, which stay within those arrays.

use std::num::NonZeroU64;
use std::ops::Range;

use anyccl_core::{Call, Collective, Scalar, Shape};

use crate::view::Home;
use crate::{Backend, Communicator, DataType, Error, Plan, Result, raw};

/// A view without its type.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub address: usize,
    pub len: usize,
    pub home: Home,
}

impl Span {
    pub const EMPTY: Self = Self { address: 0, len: 0, home: Home::HOST };
}

#[derive(Clone, Copy, Debug)]
pub enum Factor {
    Bits(u64),
    In(Span),
}

/// By rank. A buffer that is a single block uses only its rank's entry.
#[derive(Clone, Copy, Debug)]
pub struct Uneven<'a> {
    pub input_counts: &'a [usize],
    pub output_counts: &'a [usize],
}

#[derive(Debug)]
pub struct Request<'a> {
    /// Without its count, which depends on the number of ranks.
    pub shape: Shape,
    /// `None` in place.
    pub input: Option<Span>,
    pub output: Span,
    pub factor: Option<(DataType, Factor)>,
    pub uneven: Option<Uneven<'a>>,
    pub plan: Option<&'a Plan>,
}

#[cold]
fn invalid(cause: std::fmt::Arguments<'_>) -> Error {
    Error::InvalidArgument(cause.to_string())
}

impl Request<'_> {
    /// The output first.
    #[inline]
    fn spans(&self) -> impl Iterator<Item = Span> {
        let factor = if let Some((_, Factor::In(span))) = self.factor { Some(span) } else { None };
        [Some(self.output), self.input, factor].into_iter().flatten()
    }

    fn bytes(&self, span: Span) -> Range<usize> {
        span.address..span.address + span.len * self.shape.data_type.bytes()
    }

    pub fn uses_lent_buffers(&self) -> bool {
        self.spans().any(|span| span.home.queue.is_some())
    }

    /// Whether this writes what `other` uses.
    pub fn spoils(&self, other: &Self) -> bool {
        other.spans().any(|span| overlap(self.bytes(self.output), other.bytes(span)))
    }

    /// Gives `emit` the calls, if this rank may make them, in `queue` or at once.
    #[inline(always)]
    pub fn lower(&self, communicator: &Communicator, queue: Option<NonZeroU64>, emit: impl FnMut(Call)) -> Result<()> {
        match self.uneven {
            None => self.even(communicator, queue).map(emit),
            Some(uneven) => self.uneven(uneven, communicator, self.admit(communicator, queue)?, emit),
        }
    }

    /// Returns the factor.
    #[inline(always)]
    fn admit(&self, communicator: &Communicator, queue: Option<NonZeroU64>) -> Result<Option<Scalar>> {
        let device = communicator.device();
        for Span { home, .. } in self.spans() {
            if home.backend != Backend::Host && home.backend != device.backend() {
                return Err(invalid(format_args!("a rank on {device} was given {} memory", home.backend)));
            }
            if home.queue.is_some() && home.queue != queue {
                return Err(Error::InvalidUsage("a buffer that is lent to a queue can be used only there".into()));
            }
        }
        match self.factor {
            None => Ok(None),
            Some((data_type, _)) if data_type != self.shape.data_type => {
                Err(invalid(format_args!("the factor is {data_type} and the data {}", self.shape.data_type)))
            }
            Some((_, Factor::Bits(bits))) => Ok(Some(Scalar::Bits(bits))),
            Some((_, Factor::In(span @ Span { len: 1, address, .. })))
                if !overlap(self.bytes(span), self.bytes(self.output)) =>
            {
                Ok(Some(Scalar::At(address)))
            }
            Some(_) => Err(invalid(format_args!("the factor must be one element, outside the output"))),
        }
    }

    /// For a request that is not uneven.
    #[inline(always)]
    pub fn even(&self, communicator: &Communicator, queue: Option<NonZeroU64>) -> Result<Call> {
        let factor = self.admit(communicator, queue)?;
        let (rank, ranks) = (communicator.rank(), communicator.ranks());
        // The buffers of a plan that is no collective are measured in its chunks, and its count covers them all.
        let custom = self.plan.map(Plan::terms).filter(|terms| terms.collective.is_none() && terms.ranks() == ranks);
        let of_collective = || self.shape.collective.footprint(self.shape.root, rank, ranks);
        let (blocks, chunks) =
            custom.map_or_else(|| (of_collective(), 1), |terms| (terms.footprints[rank], terms.chunks));
        let per_block = |len: usize, blocks: usize| if blocks > 1 { len / blocks } else { len };
        let (count, input, output) = match self.input {
            Some(input) => {
                let count = match blocks.input {
                    0 => per_block(self.output.len, blocks.output),
                    _ => per_block(input.len, blocks.input),
                };
                has_blocks("input", input, blocks.input, count)?;
                has_blocks("output", self.output, blocks.output, count)?;
                (count, input.address, self.output.address)
            }
            None => {
                let (most, start) = (blocks.input.max(blocks.output), self.output.address);
                let count = per_block(self.output.len, most);
                has_blocks("buffer", self.output, most, count)?;
                let own = start
                    + if most > 1 { blocks.in_place.unsigned_abs() * count * self.shape.data_type.bytes() } else { 0 };
                if blocks.input < blocks.output { (count, own, start) } else { (count, start, own) }
            }
        };
        Ok(Call {
            shape: Shape { count: count * chunks, ..self.shape },
            input,
            output,
            factor,
            plan: self.plan.map(Plan::id),
        })
    }

    #[inline(never)]
    fn uneven(
        &self,
        counts: Uneven<'_>,
        communicator: &Communicator,
        factor: Option<Scalar>,
        emit: impl FnMut(Call),
    ) -> Result<()> {
        let (rank, ranks, collective) = (communicator.rank(), communicator.ranks(), self.shape.collective);
        if let Some(wrong) = [counts.input_counts, counts.output_counts].iter().find(|counts| counts.len() != ranks) {
            return Err(invalid(format_args!("there are {} counts for {ranks} ranks", wrong.len())));
        }
        if self.input.is_some_and(|input| overlap(self.bytes(input), self.bytes(self.output))) {
            return Err(invalid(format_args!("input and output overlap")));
        }
        let is_whole = [collective != Collective::AllGather, collective != Collective::ReduceScatter];
        let inputs = self.blocks("input", self.input, is_whole[0], counts.input_counts, rank)?;
        let outputs =
            self.blocks("output", self.input.map(|_| self.output), is_whole[1], counts.output_counts, rank)?;
        raw::uneven_calls(self.shape, factor, inputs.zip(outputs)).for_each(emit);
        Ok(())
    }

    /// For each peer, the address and count of its block if the buffer `is_whole`, and else of this rank's. A span
    /// of `None` is in place.
    fn blocks(
        &self,
        name: &str,
        span: Option<Span>,
        is_whole: bool,
        counts: &[usize],
        rank: usize,
    ) -> Result<impl Iterator<Item = (usize, usize)>> {
        let (has_all, span) = (is_whole || span.is_none(), span.unwrap_or(self.output));
        let needed =
            if has_all { counts.iter().fold(0, |sum: usize, &count| sum.saturating_add(count)) } else { counts[rank] };
        if span.len != needed {
            return Err(invalid(format_args!("the {name} has {} elements, and the counts say {needed}", span.len)));
        }
        let size = self.shape.data_type.bytes();
        let own = span.address + if has_all { counts[..rank].iter().sum::<usize>() * size } else { 0 };
        Ok(counts.iter().scan(span.address, move |next, &count| match is_whole {
            true => Some((std::mem::replace(next, *next + count * size), count)),
            false => Some((own, counts[rank])),
        }))
    }
}

fn overlap(a: Range<usize>, b: Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// A buffer that is not used may have any length.
#[inline(always)]
fn has_blocks(name: &str, span: Span, blocks: usize, count: usize) -> Result<()> {
    if blocks == 0 || blocks.checked_mul(count) == Some(span.len) {
        return Ok(());
    }
    Err(invalid(format_args!("the {name} has {} elements, where {blocks} x {count} are needed", span.len)))
}
