//! Joins the records of a call's blocks. The call lasts from the first one's start to the last one's end.

use anyccl_core::profile::{self, RankLog};

use super::ring::Entry;

pub struct Calls {
    /// The number of the first collective.
    first: u32,
    /// Oldest first, each with a bit for the blocks that have reported.
    open: Vec<(Entry, u128)>,
    has_lost_any: bool,
}

impl Calls {
    pub fn new(first: u32) -> Self {
        Self { first, open: Vec::new(), has_lost_any: false }
    }

    pub fn lose_one(&mut self, log: &RankLog) {
        self.open.clear();
        self.has_lost_any = true;
        log.note_lost_call();
    }

    /// The blocks of a transfer do not agree on its number. But each block reports its calls in order.
    pub fn add(&mut self, entry: &Entry, log: &RankLog) {
        let is_alike = |call: &Entry| (call.kinds, call.bytes, call.blocks) == (entry.kinds, entry.bytes, entry.blocks);
        if self.has_lost_any {
            // What is left of a call that has lost blocks would take those of the next.
            let remains = self.open.extract_if(.., |(call, _)| is_alike(call) && call.end < entry.start);
            remains.for_each(|_| log.note_lost_call());
        }
        let block = 1 << (entry.block % 128);
        let at =
            self.open.iter().position(|(call, blocks)| is_alike(call) && blocks & block == 0).unwrap_or_else(|| {
                self.open.push((*entry, 0));
                self.open.len() - 1
            });
        let (call, blocks) = &mut self.open[at];
        (call.start, call.end, *blocks) = (call.start.min(entry.start), call.end.max(entry.end), *blocks | block);
        if blocks.count_ones() == u32::from(call.blocks) {
            let (call, known) = (self.open.remove(at).0, log.collectives());
            // Kernels count in 31 bits.
            let ahead = (call.number.wrapping_sub(self.first).wrapping_sub(known as u32) << 1) as i32 >> 1;
            let number = known.saturating_add_signed(ahead.into());
            profile::note_device_call(log, call.kinds, call.bytes, [call.start, call.end], number);
        }
    }
}
