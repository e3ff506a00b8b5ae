//! From a request on dense arrays to calls, whose counts are still in elements.

use super::{Request, invalid};
use crate::raw::{self, Block, Call, Collective, Footprint, Shape};
use crate::{DataType, Result};

/// Among more ranks, an all-gather of separate blocks is a broadcast from each, so as not to connect every pair.
const MOST_RANKS_TO_GATHER_DIRECTLY: usize = 8;

/// `blocks` is the collective's footprint at this rank.
#[inline]
pub fn even(request: &Request, blocks: Footprint) -> Result<Call> {
    let input = request.input.first_block("input", blocks.input)?;
    let output = request.output.first_block("output", blocks.output)?;
    let count = input.or(output).map_or(0, |(_, count)| count);
    if let Some((_, other)) = output.filter(|&(_, other)| other != count) {
        return Err(unequal(request.collective, count * blocks.output, other * blocks.output));
    }
    let address = |block: Option<Block>| block.map_or(0, |(address, _)| address);
    let shape = Shape { root: request.root, ..Shape::new(request.collective, count, DataType::U8) };
    Ok(Call::new(shape, address(input), address(output)))
}

pub fn uneven(request: &Request, blocks: Footprint, [rank, ranks]: [usize; 2], element: usize) -> Result<Vec<Call>> {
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
    let written = outputs.iter().enumerate().filter(|&(at, _)| !(is_in_place && at == own)).map(|(_, block)| block);
    refuse_overlap(&inputs, written, element)?;

    let shape = |collective, count, root| Shape { root, ..Shape::new(collective, count, DataType::U8) };
    let mut calls = Vec::new();
    match collective {
        Collective::ReduceScatter => {
            let blocks = inputs.iter().map(|&input| (input, outputs[0]));
            calls.extend(raw::uneven_calls(shape(collective, 0, 0), None, blocks));
        }
        Collective::AllGather if ranks > MOST_RANKS_TO_GATHER_DIRECTLY => {
            let from =
                |(peer, &(output, count))| Call::new(shape(Collective::Broadcast, count, peer), inputs[0].0, output);
            calls.extend(outputs.iter().enumerate().map(from));
        }
        _ => {
            for peer in (0..ranks).filter(|&peer| peer != rank || !is_in_place) {
                let sent = of(&inputs, peer).filter(|_| collective != Collective::Gather || peer == root);
                let received = of(&outputs, peer).filter(|_| collective != Collective::Scatter || peer == root);
                calls.extend(sent.map(|(input, count)| Call::new(shape(Collective::Send, count, peer), input, 0)));
                calls
                    .extend(received.map(|(output, count)| Call::new(shape(Collective::Recv, count, peer), 0, output)));
            }
        }
    }
    Ok(calls)
}

/// The calls run side by side, and each checks only its own buffers.
fn refuse_overlap<'a>(read: &[Block], written: impl Iterator<Item = &'a Block>, element: usize) -> Result<()> {
    let mut blocks: Vec<_> =
        read.iter().map(|&block| (block, false)).chain(written.map(|&block| (block, true))).collect();
    blocks.sort_unstable();
    let (mut used_to, mut written_to) = (0, 0);
    for ((start, count), is_written) in blocks.into_iter().filter(|((_, count), _)| *count > 0) {
        if start < if is_written { used_to } else { written_to } {
            return Err(invalid("a block of the output overlaps another block"));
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
