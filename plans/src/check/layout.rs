//! The plan's buffers, and what can be checked without running it.

use std::collections::{BTreeMap, HashMap};

use anyccl_core::{Collective, Footprint};

use super::{Defect, Flaw};
use crate::limits;
use crate::program::{Buffer, Operand, Origin, Program, Purpose, Rank};

pub struct Layout {
    /// The chunks in one of the collective's blocks. In a custom plan each chunk is a block.
    pub per_block: usize,
    /// By rank, in chunks. The root is not known yet, so every rank has the buffers of one.
    pub footprints: Vec<Footprint>,
}

impl Layout {
    pub fn new(program: &Program) -> Result<Self, Box<Flaw>> {
        let layout = Self::of_buffers(program).map_err(|cause| Defect::Shape(cause).at(None))?;
        let chunks = layout.chunks() * program.ranks.len();
        if chunks > limits::ALL_CHUNKS {
            let cause = format!("its ranks have {chunks} chunks together, and the limit is {}", limits::ALL_CHUNKS);
            return Err(Defect::TooLarge(cause).at(None));
        }
        layout.check_ranges(program)?;
        check_packets(program)?;
        check_fifos(program)?;
        Ok(layout)
    }

    /// Of the largest buffer.
    pub fn chunks(&self) -> usize {
        self.footprints.iter().map(|it| it.input.max(it.output)).fold(1, usize::max)
    }

    fn of_buffers(program: &Program) -> Result<Self, String> {
        let ranks = program.ranks.len();
        let collective = match program.purpose {
            Purpose::Collective(collective) => collective,
            Purpose::SendRecv => Collective::AllReduce,
            Purpose::Custom => {
                let of_rank = |rank: &Rank| {
                    let or_same = |own, other| if own == 0 && program.in_place { other } else { own };
                    let (input, output) = (rank.input_chunks, rank.output_chunks);
                    Footprint { input: or_same(input, output), output: or_same(output, input), in_place: 0 }
                };
                return Ok(Self { per_block: 1, footprints: program.ranks.iter().map(of_rank).collect() });
            }
        };
        let blocks = collective.footprint(0, 0, ranks);
        let most_blocks = blocks.input.max(blocks.output);
        let declared = |rank: &Rank| {
            (rank.input_chunks * most_blocks / blocks.input).max(rank.output_chunks * most_blocks / blocks.output)
        };
        let chunks = program.chunks.or(program.ranks.iter().map(declared).max()).unwrap_or(0);
        if chunks == 0 || !chunks.is_multiple_of(most_blocks) {
            return Err(format!("{chunks} chunks cannot hold a {collective} of {ranks} ranks"));
        }
        let per_block = chunks / most_blocks;
        let footprints = (0..ranks).map(|rank| collective.footprint(rank, rank, ranks).times(per_block));
        Ok(Self { per_block, footprints: footprints.collect() })
    }

    fn limit(&self, program: &Program, Operand { rank, buffer, .. }: Operand) -> usize {
        let (declared, footprint) = (&program.ranks[rank], self.footprints[rank]);
        let within =
            |declared: usize, all: usize| if declared == 0 && program.in_place { all } else { declared.min(all) };
        let spare = if program.scratch_follows_output { declared.scratch_chunks } else { 0 };
        match buffer {
            Buffer::Input => within(declared.input_chunks, footprint.input),
            Buffer::Output => within(declared.output_chunks, footprint.output) + spare,
            Buffer::Scratch | Buffer::Packets => declared.scratch_chunks,
        }
    }

    fn check_ranges(&self, program: &Program) -> Result<(), Box<Flaw>> {
        for (origin, fold) in program.folds() {
            for operand in fold.operands() {
                let (chunks, limit) = (fold.chunks, self.limit(program, operand));
                if operand.index.saturating_add(chunks) > limit {
                    return Err(Defect::OutOfRange { operand, chunks, limit }.at(origin));
                }
            }
        }
        Ok(())
    }
}

/// Packets take twice the room of plain data, which would pass for their flags.
fn check_packets(program: &Program) -> Result<(), Box<Flaw>> {
    let uses = |buffer| {
        program.folds().flat_map(move |(origin, fold)| {
            fold.operands().filter(move |it| it.buffer == buffer).map(move |it| (origin, it, fold.chunks))
        })
    };
    // By rank and start: the furthest end of those that start no later.
    let mut packets = BTreeMap::<_, (usize, Origin)>::new();
    for (origin, Operand { rank, index, .. }, chunks) in uses(Buffer::Packets) {
        let known = packets.entry((rank, 2 * index)).or_insert((0, origin));
        *known = std::cmp::max_by_key(*known, (2 * (index + chunks), origin), |it| it.0);
    }
    let mut before = None;
    for (&(rank, _), furthest) in &mut packets {
        if let Some((_, earlier)) = before.filter(|&(of, (end, _))| of == rank && end > furthest.0) {
            *furthest = earlier;
        }
        before = Some((rank, *furthest));
    }
    for (origin, operand @ Operand { rank, index, .. }, chunks) in uses(Buffer::Scratch) {
        if let Some((_, &(end, other))) = packets.range((rank, 0)..(rank, index + chunks)).next_back()
            && end > index
        {
            return Err(Defect::AmongPackets { operand, other }.at(origin));
        }
    }
    Ok(())
}

fn check_fifos(program: &Program) -> Result<(), Box<Flaw>> {
    let mut users = HashMap::new();
    for (origin, fold) in program.folds() {
        for (end, link) in [fold.takes, fold.sends].into_iter().enumerate() {
            let Some(link) = link else { continue };
            let other = *users.entry((origin.rank, end, link)).or_insert(origin);
            if other.block != origin.block {
                return Err(Defect::SharedFifo { link, other }.at(origin));
            }
        }
    }
    Ok(())
}
