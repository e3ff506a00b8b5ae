//! A cell is one chunk of memory, which holds a value and then the sums that accumulate on it. It is in one of the
//! caller's buffers, or else in scratch, where it has no address yet but may have been given neighbours.
//!
//! An input is written only where a call in place makes it an output.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::Design;
use super::timing::{Moment, Timing};
use crate::dataflow::{Source, Value};
use crate::program::Buffer;

pub type Cell = usize;
pub type Address = (Buffer, usize);

#[derive(Clone, Default)]
pub struct Facts {
    /// `None` in scratch.
    pub address: Option<Address>,
    pub previous: Option<Cell>,
    pub next: Option<Cell>,
    born: Moment,
    last_read: Moment,
}

/// Brings a result to an output chunk that it could not be made in.
pub struct LateCopy {
    pub moment: Moment,
    pub value: Value,
    pub to: Cell,
}

pub struct Cells {
    pub of: Vec<Facts>,
    pub homes: HashMap<Value, Cell>,
    pub late_copies: Vec<LateCopy>,
    /// Instances tear the caller's buffers apart at multiples of it.
    period: usize,
}

impl Cells {
    pub fn new(design: &Design, timing: &Timing) -> Self {
        let period = if design.instances > 1 { design.per_block } else { usize::MAX };
        let mut cells = Self { of: Vec::new(), homes: HashMap::new(), late_copies: Vec::new(), period };
        let mut outputs = vec![SmallVec::<[usize; 2]>::new(); timing.of.len()];
        for (chunk, value) in design.flow.outputs.iter().flat_map(|values| values.iter().enumerate()) {
            value.iter().for_each(|&value| outputs[value].push(chunk));
        }
        // By rank and output chunk.
        let mut inputs = HashMap::new();
        for value in timing.needed().filter(|&value| !timing.of[value].is_streamed) {
            let (node, life) = (&design.flow.nodes[value], &timing.of[value]);
            let cell = match &node.source {
                Source::Input(chunk) => {
                    let footprint = design.flow.footprints[node.rank];
                    let above = chunk.checked_add_signed(-footprint.in_place);
                    let above = above.filter(|&above| design.in_place && above < footprint.output);
                    let cell = cells.add(Some(above.map_or((Buffer::Input, *chunk), |it| (Buffer::Output, it))));
                    inputs.extend(above.map(|above| ((node.rank, above), cell)));
                    Some(cell)
                }
                Source::Fold(sources) if sources.len() > 1 => cells.inherit(timing, value, sources, &outputs[value]),
                _ => None,
            };
            let cell = cell.unwrap_or_else(|| {
                cells.of.push(Facts { born: life.made, ..Facts::default() });
                cells.of.len() - 1
            });
            cells.of[cell].last_read = life.last_read;
            cells.homes.insert(value, cell);
        }
        for (value, chunks) in outputs.iter().enumerate() {
            for &chunk in chunks {
                let input = inputs.get(&(design.flow.nodes[value].rank, chunk));
                let busy_until = input.map_or(Moment::default(), |&input| cells.of[input].last_read);
                let (home, address) = (&mut cells.of[cells.homes[&value]], Some((Buffer::Output, chunk)));
                if home.address.is_none() && busy_until < home.born {
                    home.address = address;
                } else if home.address != address {
                    let (moment, to) = (busy_until.max(timing.of[value].made).next(), cells.add(address));
                    cells.late_copies.push(LateCopy { moment, value, to });
                }
            }
        }
        cells
    }

    /// The cell of a source that the sum is the last to read. Only the first two commute.
    fn inherit(&self, timing: &Timing, sum: Value, sources: &[Value], outputs: &[usize]) -> Option<Cell> {
        let dies = |source: &&Value| {
            let life = &timing.of[**source];
            !life.is_streamed && !life.is_output && life.last_readers == 1 && life.last_read == timing.of[sum].made
        };
        let suits = |&cell: &Cell| match self.of[cell].address {
            Some((Buffer::Output, chunk)) => outputs.is_empty() || outputs.contains(&chunk),
            address => address.is_none(),
        };
        let cells = sources[..2].iter().filter(dies).map(|source| self.homes[source]);
        cells.filter(suits).min_by_key(|&cell| self.of[cell].address.is_none())
    }

    pub fn add(&mut self, address: Option<Address>) -> Cell {
        self.of.push(Facts { address, ..Facts::default() });
        self.of.len() - 1
    }

    /// Whether any new cell could follow it.
    pub fn is_open(&self, cell: Cell) -> bool {
        self.of[cell].address.is_none() && self.of[cell].next.is_none()
    }

    /// A cell and those that follow it in scratch.
    pub fn strip(&self, first: Cell) -> impl Iterator<Item = Cell> {
        std::iter::successors(Some(first), |&cell| self.of[cell].next)
    }

    pub fn are_adjacent(&self, first: Cell, second: Cell) -> bool {
        match (self.of[first].address, self.of[second].address) {
            (Some((buffer, index)), Some(address)) => address == (buffer, index + 1) && address.1 % self.period != 0,
            _ => self.of[first].next == Some(second),
        }
    }

    /// Makes the second of each pair follow the first, for all pairs or for none.
    pub fn link(&mut self, pairs: impl IntoIterator<Item = (Cell, Cell)>) -> bool {
        let mut made = SmallVec::<[(Cell, Cell); 4]>::new();
        let is_linked = pairs.into_iter().all(|(first, second)| {
            let is_head = self.of[second].address.is_none() && self.of[second].previous.is_none();
            if self.is_open(first) && is_head && self.strip(second).all(|cell| cell != first) {
                (self.of[first].next, self.of[second].previous) = (Some(second), Some(first));
                made.push((first, second));
            }
            self.are_adjacent(first, second)
        });
        for (first, second) in made.into_iter().filter(|_| !is_linked) {
            (self.of[first].next, self.of[second].previous) = (None, None);
        }
        is_linked
    }
}
