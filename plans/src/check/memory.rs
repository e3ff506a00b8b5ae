//! The buffers of all ranks, as runs of bytes that have the same history.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use smallvec::SmallVec;

use super::clock::{Stamp, Time};
use super::layout::Layout;
use super::scenario::Scenario;
use super::values::{Datum, Values};
use crate::program::{Buffer, Operand};

/// Keeps a buffer of the most chunks, and what follows it, within its region.
pub const MOST_CHUNK_BYTES: u64 = 1 << 42;
const REGION_BYTES: u64 = 1 << 61;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub rank: usize,
    pub byte: u64,
}

impl Address {
    pub fn plus(self, bytes: u64) -> Self {
        Self { byte: self.byte + bytes, ..self }
    }
}

#[derive(Clone, Default)]
pub struct Cell {
    bytes: u64,
    pub datum: Option<Datum>,
    /// The caller has left the datum there.
    pub is_initial: bool,
    /// Those that have written this datum, of which there may be several.
    pub writers: SmallVec<[Time; 2]>,
    pub readers: SmallVec<[Time; 4]>,
    /// Those that used the datum before this one.
    pub earlier: SmallVec<[Time; 4]>,
    /// What the flags of packets tell their readers.
    pub flags: Option<Stamp>,
}

pub struct Memory {
    scenario: Scenario,
    /// By rank: where its input and its output start.
    starts: Vec<[u64; 2]>,
    /// By rank and start. No cell that holds data spans two chunks.
    cells: Vec<BTreeMap<u64, Cell>>,
}

impl Memory {
    /// As the callers leave it.
    pub fn new(layout: &Layout, scenario: Scenario, values: &mut Values) -> Self {
        let bytes = scenario.chunk_bytes;
        let (mut starts, mut cells) = (Vec::new(), Vec::new());
        for (rank, footprint) in layout.footprints.iter().enumerate() {
            let [input, output] = match scenario.in_place {
                true => [-footprint.in_place, footprint.in_place].map(|chunks| chunks.max(0) as u64 * bytes),
                false => [0, REGION_BYTES],
            };
            let initial = |chunk| {
                let datum = Some(Datum { value: values.input(rank, chunk), offset: 0 });
                (input + chunk as u64 * bytes, Cell { bytes, datum, is_initial: true, ..Cell::default() })
            };
            cells.push((0..footprint.input).map(initial).collect());
            starts.push([input, output]);
        }
        Self { scenario, starts, cells }
    }

    /// `advance` is how far a pipeline has come.
    pub fn address(&self, Operand { rank, buffer, index }: Operand, advance: u64) -> Address {
        let (start, stride) = match buffer {
            Buffer::Input => (self.starts[rank][0], None),
            Buffer::Output => (self.starts[rank][1], None),
            Buffer::Scratch => (2 * REGION_BYTES, self.scenario.slot.map(|slot| slot.bytes)),
            Buffer::Packets => (3 * REGION_BYTES, None),
        };
        let advance = stride.map_or(advance, |slot| advance % slot);
        Address { rank, byte: start + index as u64 * stride.unwrap_or(self.scenario.chunk_bytes) + advance }
    }

    /// The cell at this address if there is one, with how far into it that is, and how far off the next boundary is.
    pub fn look(&self, Address { rank, byte }: Address) -> (Option<(&Cell, u64)>, u64) {
        let cells = &self.cells[rank];
        match cells.range(..=byte).next_back() {
            Some((start, cell)) if byte < start + cell.bytes => (Some((cell, byte - start)), start + cell.bytes - byte),
            _ => (None, cells.range((Excluded(byte), Unbounded)).next().map_or(u64::MAX, |(next, _)| next - byte)),
        }
    }

    /// The cells that cover a range, as offsets from its start, with the datum at each.
    pub fn runs(&self, start: Address, bytes: u64) -> impl Iterator<Item = (u64, Option<(&Cell, Datum)>)> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let (offset, (cell, run)) = (next < bytes).then(|| (next, self.look(start.plus(next))))?;
            next = next.saturating_add(run);
            let at = |(cell, within): (&Cell, u64)| cell.datum.map(|it| Datum { offset: it.offset + within, ..it });
            Some((offset, cell.and_then(|found| Some((found.0, at(found)?)))))
        })
    }

    /// Makes a cell of just these bytes, which cross no boundary.
    pub fn cell(&mut self, Address { rank, byte }: Address, bytes: u64) -> &mut Cell {
        let cells = &mut self.cells[rank];
        for at in [byte, byte + bytes] {
            if let Some((&start, cell)) = cells.range_mut(..at).next_back()
                && at < start + cell.bytes
            {
                let datum = cell.datum.map(|datum| Datum { offset: datum.offset + (at - start), ..datum });
                let rest = Cell { bytes: start + cell.bytes - at, datum, ..cell.clone() };
                cell.bytes = at - start;
                cells.insert(at, rest);
            }
        }
        cells.entry(byte).or_insert_with(|| Cell { bytes, ..Cell::default() })
    }
}
