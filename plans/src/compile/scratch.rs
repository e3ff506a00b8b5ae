//! Gives each strip of neighbouring cells the first place in scratch that is free while its cells live.

use std::collections::HashMap;

use super::cells::{Address, Cell, Cells};
use super::drafts::Draft;
use super::timing::Moment;
use crate::program::Buffer;

/// Of one rank.
pub struct Addresses<'a> {
    cells: &'a Cells,
    slots: HashMap<Cell, usize>,
    pub scratch_chunks: usize,
}

impl Addresses<'_> {
    pub fn of(&self, cell: Cell) -> Address {
        self.cells.of[cell].address.unwrap_or_else(|| (Buffer::Scratch, self.slots[&cell]))
    }
}

pub fn allocate<'a>(drafts: &[Draft<'_>], cells: &'a Cells) -> Addresses<'a> {
    let (mut lives, mut by_birth) = (HashMap::new(), Vec::new());
    for draft in drafts {
        let used = draft.sources.iter().chain(&draft.target).copied().flatten();
        for &cell in used.filter(|&&cell| cells.of[cell].address.is_none()) {
            let (_, last_use) = lives.entry(cell).or_insert_with(|| {
                by_birth.push(cell);
                (draft.moment, draft.moment)
            });
            *last_use = draft.end().max(*last_use);
        }
    }
    let (mut slots, mut busy_until) = (HashMap::new(), Vec::<Moment>::new());
    for cell in by_birth {
        if slots.contains_key(&cell) {
            continue;
        }
        // No step spans a cell that is never written, so the strip may end there.
        let previous = |&cell: &Cell| cells.of[cell].previous.filter(|it| lives.contains_key(it));
        let first = std::iter::successors(Some(cell), previous).last().unwrap_or(cell);
        let strip = Vec::from_iter(cells.strip(first).map_while(|cell| Some((cell, *lives.get(&cell)?))));
        let fits = |&start: &usize| busy_until[start..].iter().zip(&strip).all(|(busy, (_, (born, _)))| busy < born);
        let start = (0..busy_until.len()).find(fits).unwrap_or(busy_until.len());
        busy_until.resize(busy_until.len().max(start + strip.len()), Moment::default());
        for (slot, (cell, (_, last_use))) in (start..).zip(strip) {
            busy_until[slot] = last_use;
            slots.insert(cell, slot);
        }
    }
    Addresses { cells, slots, scratch_chunks: busy_until.len() }
}
