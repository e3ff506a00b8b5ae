//! The buffers and scratch of all ranks, tile by tile, and who has used them.

use super::Scenario;
use super::order::Event;
use super::program::Program;
use super::values::{Value, Values};
use crate::schedule::{Buffer, Chunk};

/// A tile of data, and the chunk whose length it has.
#[derive(Clone, Copy)]
pub struct Datum {
    pub value: Value,
    pub extent: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Access {
    pub event: Event,
    pub fold: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(usize);

#[derive(Clone, Copy, Default)]
struct Cell {
    datum: Option<Datum>,
    writer: Option<Access>,
    /// The head of the list of the reads since that write.
    last_read: Option<u32>,
}

pub struct Memory {
    tiles: usize,
    ranks: usize,
    scratch: usize,
    /// For each rank, the chunks at which its input and its output start.
    starts: Vec<[usize; 2]>,
    scratch_start: usize,
    cells: Vec<Cell>,
    /// Each with the read of the same cell before it.
    reads: Vec<(Access, Option<u32>)>,
}

impl Memory {
    /// As the callers leave it.
    pub fn new(program: &Program<'_>, Scenario { in_place, tiles, .. }: Scenario, values: &Values) -> Self {
        let (ranks, scratch) = (program.goal.ranks, program.scratch);
        let (mut starts, mut cells) = (Vec::new(), Vec::new());
        for rank in 0..ranks {
            let footprint = program.goal.footprint(rank, program.chunks);
            let offset = if in_place { footprint.in_place } else { footprint.input as isize };
            let input = cells.len() / tiles + (-offset).max(0) as usize;
            let output = input.wrapping_add_signed(offset);
            cells.resize((input + footprint.input).max(output + footprint.output) * tiles, Cell::default());
            for chunk in 0..footprint.input {
                let datum = Some(Datum { value: values.input(rank, chunk), extent: chunk as u32 });
                cells[(input + chunk) * tiles..][..tiles].fill(Cell { datum, ..Cell::default() });
            }
            starts.push([input, output]);
        }
        let scratch_start = cells.len();
        cells.resize(scratch_start + program.lanes.len() * ranks * scratch, Cell::default());
        Self { tiles, ranks, scratch, starts, scratch_start, cells, reads: Vec::new() }
    }

    pub fn of_chunk(&self, rank: usize, chunk: Chunk, tile: usize) -> Address {
        let start = self.starts[rank][usize::from(chunk.buffer == Buffer::Output)];
        Address((start + chunk.index) * self.tiles + tile)
    }

    pub fn of_scratch(&self, rank: usize, lane: usize, index: usize) -> Address {
        Address(self.scratch_start + (lane * self.ranks + rank) * self.scratch + index)
    }

    pub fn datum(&self, at: Address) -> Option<Datum> {
        self.cells[at.0].datum
    }

    pub fn writer(&self, at: Address) -> Option<Access> {
        self.cells[at.0].writer
    }

    /// Since the last write.
    pub fn readers(&self, at: Address) -> impl Iterator<Item = Access> {
        let read = |index: Option<u32>| index.map(|index| self.reads[index as usize]);
        std::iter::successors(read(self.cells[at.0].last_read), move |&(_, before)| read(before)).map(|(by, _)| by)
    }

    pub fn note_read(&mut self, at: Address, by: Access) {
        let before = self.cells[at.0].last_read.replace(self.reads.len() as u32);
        self.reads.push((by, before));
    }

    pub fn write(&mut self, at: Address, datum: Datum, by: Access) {
        self.cells[at.0] = Cell { datum: Some(datum), writer: Some(by), last_read: None };
    }
}
