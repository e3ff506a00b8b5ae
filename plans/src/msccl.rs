//! What the importer, the compiler and the exporter all know of MSCCL.

use crate::program::{Action, Fold, Origin, Step};

/// Of the files that anyccl writes, which every later release must open. MSCCL passes over the attribute.
pub const FORMAT: u64 = 1;
pub const FORMAT_KEY: &str = "anycclFormat";

/// Of an attribute, as it is written.
pub const MOST_VALUE_BYTES: usize = 255;
/// The chunks in one step.
pub const MOST_COUNT: usize = 71;
/// In one block.
pub const MOST_STEPS: usize = 256;
/// On one rank.
pub const MOST_BLOCKS: usize = 216;
pub const MOST_CHANNELS: usize = 32;
/// That a rank sends to on one channel, and that it receives from.
pub const MOST_PEERS: usize = 32;
/// The chunks that a FIFO is sure to hold, whatever the protocol and the size.
pub const FIFO_ROOM: usize = 2;

/// A step as the file has it.
pub struct Entry {
    /// A block and its step.
    pub awaits: Option<(usize, usize)>,
    pub fold: Option<Fold>,
    pub publishes: bool,
}

impl Entry {
    pub fn into_steps(self, origin: Origin) -> impl Iterator<Item = Step> {
        let actions = [
            self.awaits.map(|(block, step)| Action::Await { block, step }),
            self.fold.map(|fold| Action::Fold(fold.into())),
            self.publishes.then_some(Action::Publish),
        ];
        actions.into_iter().flatten().map(move |action| Step { origin, action })
    }
}

/// MSCCL's name for it.
pub fn operation(fold: &Fold) -> Option<&'static str> {
    Some(match (fold.takes.is_some(), fold.sources.len(), fold.destinations.len(), fold.sends.is_some()) {
        (false, 1, 0, true) => "s",
        (true, 0, 1, false) => "r",
        (true, 0, 1, true) => "rcs",
        (true, 1, 1, false) => "rrc",
        (true, 1, 0, true) => "rrs",
        (true, 1, 1, true) => "rrcs",
        (false, 1, 1, false) => "cpy",
        (false, 2, 1, false) if fold.sources[0] == fold.destinations[0] => "re",
        _ => return None,
    })
}
