//! From a request on dense arrays to calls.

use smallvec::SmallVec;

use super::{Request, invalid};
use crate::raw::{Block, Call, Collective, Footprint, Scalar, Shape};
use crate::{DataType, Op, Result};

pub type Calls = SmallVec<[Call; 4]>;

/// Among more ranks, an all-gather of separate blocks is a broadcast from each, so as not to connect every pair.
const MOST_RANKS_TO_GATHER_DIRECTLY: usize = 8;

/// What a request's calls have in common.
#[derive(Clone, Copy)]
pub struct Typing {
    pub data_type: DataType,
    pub op: Op,
    /// So many numbers of that type make an element.
    pub parts: usize,
    pub factor: Option<Scalar>,
}

impl Typing {
    #[inline(always)]
    fn call(self, collective: Collective, root: usize, elements: usize, [input, output]: [usize; 2]) -> Call {
        let Self { data_type, op, parts, factor } = self;
        let shape = Shape { collective, count: elements.saturating_mul(parts), data_type, op, root };
        Call { shape, input, output, factor, plan: None }
    }
}

/// `blocks` is the collective's footprint at this rank.
#[inline(always)]
pub fn even(request: &Request, blocks: Footprint, typing: Typing, calls: &mut Calls) -> Result<()> {
    let input = request.input.first_block("input", blocks.input)?;
    let output = request.output.first_block("output", blocks.output)?;
    let count = input.or(output).map_or(0, |(_, count)| count);
    if let Some((_, other)) = output.filter(|&(_, other)| other != count) {
        return Err(unequal(request.collective, count * blocks.output, other * blocks.output));
    }
    let address = |block: Option<Block>| block.map_or(0, |(address, _)| address);
    calls.push(typing.call(request.collective, request.root, count, [address(input), address(output)]));
    Ok(())
}

pub fn uneven(
    request: &Request,
    blocks: Footprint,
    [rank, ranks]: [usize; 2],
    typing: Typing,
    calls: &mut Calls,
) -> Result<()> {
    let &Request { collective, root, .. } = request;
    if !collective.has_block_per_rank() {
        return Err(invalid(format!("{collective} takes single arrays")));
    }
    let (inputs, outputs) =
        (request.input.blocks("input", blocks.input)?, request.output.blocks("output", blocks.output)?);
    // One block serves all peers.
    let of = |blocks: &[Block], peer: usize| blocks.get(peer).or(blocks.first()).copied();
    let (own_input, own_output) = (of(&inputs, rank), of(&outputs, rank));
    if let (Some((_, sent)), Some((_, received))) = (own_input, own_output)
        && sent != received
    {
        return Err(unequal(collective, sent, received));
    }
    let is_in_place = own_input == own_output;
    let own = if outputs.len() == 1 { 0 } else { rank };
    let written = outputs.iter().enumerate().filter(|&(at, _)| !(is_in_place && at == own)).map(|(_, &block)| block);
    refuse_overlap(inputs.iter().copied(), written, typing.parts * typing.data_type.bytes())?;

    calls.reserve(inputs.len() + outputs.len());
    for peer in 0..ranks {
        match collective {
            Collective::ReduceScatter => {
                let (input, count) = inputs[peer];
                calls.push(typing.call(Collective::Reduce, peer, count, [input, outputs[0].0]));
            }
            Collective::AllGather if ranks > MOST_RANKS_TO_GATHER_DIRECTLY => {
                let (output, count) = outputs[peer];
                calls.push(typing.call(Collective::Broadcast, peer, count, [inputs[0].0, output]));
            }
            _ if peer == rank && is_in_place => (),
            _ => {
                if let Some((input, count)) =
                    of(&inputs, peer).filter(|_| collective != Collective::Gather || peer == root)
                {
                    calls.push(typing.call(Collective::Send, peer, count, [input, 0]));
                }
                if let Some((output, count)) =
                    of(&outputs, peer).filter(|_| collective != Collective::Scatter || peer == root)
                {
                    calls.push(typing.call(Collective::Recv, peer, count, [0, output]));
                }
            }
        }
    }
    Ok(())
}

/// The calls run side by side, and each checks only its own buffers.
pub fn refuse_overlap(
    read: impl Iterator<Item = Block> + Clone,
    written: impl Iterator<Item = Block> + Clone,
    element: usize,
) -> Result<()> {
    // Usually the blocks that are written follow each other, and those that are read lie outside their span.
    let end = |(start, count): Block| start + count * element;
    let span = written
        .clone()
        .try_fold((usize::MAX, 0), |(first, last), block| (block.0 >= last).then(|| (first.min(block.0), end(block))));
    if span.is_some_and(|(first, last)| read.clone().all(|block| end(block) <= first || block.0 >= last)) {
        return Ok(());
    }
    let mut blocks = SmallVec::<[_; 16]>::new();
    read.for_each(|block| blocks.push((block, false)));
    written.for_each(|block| blocks.push((block, true)));
    blocks.sort_unstable();
    let (mut used_to, mut written_to) = (0, 0);
    for ((start, count), is_written) in blocks.iter().copied().filter(|((_, count), _)| *count > 0) {
        if start < if is_written { used_to } else { written_to } {
            return Err(invalid("a block that is received overlaps another block"));
        }
        used_to = used_to.max(start + count * element);
        written_to = if is_written { start + count * element } else { written_to };
    }
    Ok(())
}

#[cold]
fn unequal(collective: Collective, needed: usize, found: usize) -> crate::Error {
    invalid(format!("for this input, {collective} needs an output of {needed} elements, not {found}"))
}
