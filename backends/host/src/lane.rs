//! The interpreter: one lane of one call, as far as it can go.

use std::mem::MaybeUninit;

use anyccl_core::{Fault, FaultKind};

use crate::channel::{Channel, Route};
use crate::executor::Setting;
use crate::link::{Arrival, Link, Size};
use crate::program::{Fold, Instruction, Memory, Own, Place};
use crate::reduce::{self, Kernel};
use crate::sync::Padded;
use crate::wait;

/// A message up to this size is fetched with every poll, and a longer one only with the first.
const MOST_POLLED_BYTES: usize = 256;
/// Of a message that is sent early. The pieces double, since telling of each costs a cache line.
const FIRST_PIECE_BYTES: usize = 8 << 10;
const LONGEST_PIECE_BYTES: usize = 32 << 10;
const LEAST_STAGED_BYTES: usize = 4 << 10;

/// Why a lane has stopped short of its end.
#[derive(Clone, Copy)]
pub enum Halt {
    /// It waits for these ranks of its island, a bit for each position, or for far links.
    Blocked(u64),
    /// It could go on, but lets others have a turn.
    Paused,
    Failed(Fault),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    instruction: usize,
    turn_start: usize,
    tile_start: usize,
}

/// What all lanes of a call have in common.
pub struct Job {
    pub input: usize,
    pub output: usize,
    pub bytes: usize,
    pub chunk_bytes: usize,
    pub tile_bytes: usize,
    pub inline_below: usize,
    /// How much of a message to fetch while waiting for it.
    pub anticipated_bytes: usize,
    pub is_one_way: bool,
    pub reduction: Kernel,
    pub scaling: Kernel,
    pub scalar: u64,
    pub fingerprint: u32,
    /// How often to poll where a wait comes up, before halting.
    pub spins: u32,
    /// Whether to pause after each tile.
    pub takes_turns: bool,
}

impl Job {
    /// # Safety
    /// The job's buffers must be valid, and the channel must have the scratch that the instructions use.
    #[inline(always)]
    pub unsafe fn advance(
        &self,
        instructions: &[Instruction],
        position: &mut Position,
        channel: &mut Channel,
        setting: &Setting,
    ) -> Result<(), Halt> {
        while let Some(instruction) = instructions.get(position.instruction) {
            let tile_start = position.tile_start;
            match *instruction {
                Instruction::Send(from, link) => {
                    let (link, bytes) = (&mut channel.links[link], self.length(from.index as usize, tile_start));
                    let room = self.room(link, self.size(bytes))?;
                    // SAFETY: as in `fold`.
                    unsafe { self.send(self.own(from, tile_start), link, room as usize, bytes, tile_start) };
                }
                Instruction::Recv(link, to) => {
                    let (link, bytes) = (&mut channel.links[link], self.length(to.index as usize, tile_start));
                    let (to, mut done) = (self.own(to, tile_start), 0);
                    let mut take = |message: *mut u8, until: usize| {
                        // SAFETY: as in `fold`. What was taken before a halt is taken again.
                        unsafe { reduce::copy(message as usize + done, to + done, until - done) };
                        done = until;
                    };
                    let message = self.await_message(link, setting, |at, written| take(at, written.min(bytes)))?;
                    take(message, bytes);
                    link.consume();
                }
                Instruction::Copy(from, to) => {
                    let bytes = self.length(from.index as usize, tile_start);
                    // SAFETY: as in `fold`.
                    unsafe { reduce::copy(self.own(from, tile_start), self.own(to, tile_start), bytes) };
                }
                // SAFETY: passed on from the caller.
                Instruction::Fold(ref fold) => unsafe { self.fold(fold, tile_start, channel, setting)? },
                // SAFETY: likewise.
                Instruction::FarFold(ref fold) => unsafe { self.fold_far(fold, tile_start, channel, setting)? },
                Instruction::SkipOffer(_) if tile_start > 0 => {}
                Instruction::Wait(Route::Far(link)) => self.wait_far(&mut channel.far_links[link], setting)?,
                Instruction::Signal(Route::Far(link)) => self.signal_far(&mut channel.far_links[link], setting)?,
                Instruction::Reclaim(link) => self.reclaim(&mut channel.far_links[link], setting)?,
                Instruction::Wait(Route::Near(link)) | Instruction::SkipOffer(link) => {
                    self.message(&mut channel.links[link], setting)?;
                    channel.links[link].consume();
                }
                Instruction::Signal(Route::Near(link)) => self.signal(&mut channel.links[link], [0; 2])?,
                Instruction::Enter(ref timer) => timer.enter(),
                Instruction::Leave(ref timer, form, extent) => {
                    timer.leave(form, extent.map_or(0, |chunk| self.length(chunk, tile_start)))
                }
                Instruction::Lag { tiles, instructions } => {
                    position.tile_start = position.turn_start.wrapping_sub(tiles * self.tile_bytes);
                    if position.tile_start >= self.chunk_bytes.max(1) {
                        position.instruction += instructions;
                    }
                }
                Instruction::Repeat { from, lag } => {
                    let next = position.turn_start + self.tile_bytes;
                    if next < self.chunk_bytes.max(1) + lag * self.tile_bytes {
                        // A rank that never has to wait would not notice an abort otherwise.
                        setting.head().fault().map_or(Ok(()), |fault| Err(Halt::Failed(fault)))?;
                        *position = Position { instruction: from, turn_start: next, tile_start: next };
                        if self.takes_turns {
                            return Err(Halt::Paused);
                        }
                        continue;
                    }
                }
            }
            position.instruction += 1;
        }
        Ok(())
    }

    /// Whether the lane has yet to hear from one of these positions in the island before it can send again.
    pub fn awaits_any(&self, peers: u64, instructions: &[Instruction], position: Position, links: &mut [Link]) -> bool {
        let mut is_missing = |link: usize| self.misses(peers, &mut links[link]);
        for instruction in instructions.get(position.instruction..).unwrap_or_default() {
            match *instruction {
                Instruction::Recv(link, _) | Instruction::Wait(Route::Near(link)) if is_missing(link) => return true,
                Instruction::Fold(ref fold) => {
                    let is_late =
                        |place: &Place| matches!(*place, Place::Link { link, .. } if is_missing(link as usize));
                    match fold.sources.iter().any(is_late) {
                        false if fold.posts.is_empty() => {}
                        awaits => return awaits,
                    }
                }
                Instruction::Send(..) | Instruction::Signal(_) | Instruction::Repeat { .. } => break,
                _ => {}
            }
        }
        false
    }

    /// Whether the link is to one of these positions, and has no message.
    pub fn misses(&self, peers: u64, link: &mut Link) -> bool {
        peers >> link.peer & 1 != 0 && matches!(link.arrival(self.fingerprint), Arrival::NotYet)
    }

    #[inline(always)]
    fn offset(&self, chunk: usize, tile_start: usize) -> usize {
        chunk * self.chunk_bytes + tile_start
    }

    #[inline(always)]
    pub fn length(&self, chunk: usize, tile_start: usize) -> usize {
        self.tile_bytes
            .min(self.chunk_bytes - tile_start)
            .min(self.bytes.saturating_sub(self.offset(chunk, tile_start)))
    }

    #[inline(always)]
    pub fn size(&self, bytes: usize) -> Size {
        match self.inline_below {
            limit if bytes < limit => Size::Inline(bytes),
            0 => Size::Slot,
            _ => Size::Bytes(bytes),
        }
    }

    #[inline(always)]
    fn own(&self, chunk: Own, tile_start: usize) -> usize {
        if chunk.is_output { self.output } else { self.input }
            .wrapping_add(self.offset(chunk.index as usize, tile_start))
    }

    #[inline(always)]
    pub fn address(&self, memory: Memory, tile_start: usize, channel: &mut Channel) -> usize {
        match memory {
            Memory::Own(chunk) => self.own(chunk, tile_start),
            Memory::Peer { buffer, index } => {
                channel.peer_buffers[buffer as usize].wrapping_add(self.offset(index as usize, tile_start))
            }
            Memory::Scratch { offset } => {
                (channel.scratch.as_mut_ptr() as usize).next_multiple_of(64) + offset as usize
            }
        }
    }

    #[inline(always)]
    pub fn message(&self, link: &mut Link, setting: &Setting) -> Result<*mut u8, Halt> {
        self.await_message(link, setting, |_, _| {})
    }

    /// Shows `on_part` how much is written of a message that comes early, for as long as it may spin.
    #[inline(always)]
    fn await_message(
        &self,
        link: &mut Link,
        setting: &Setting,
        mut on_part: impl FnMut(*mut u8, usize),
    ) -> Result<*mut u8, Halt> {
        let mut spins = self.spins;
        loop {
            if self.anticipated_bytes > 0 && (self.anticipated_bytes <= MOST_POLLED_BYTES || spins == self.spins) {
                link.anticipate(self.anticipated_bytes);
            }
            match link.arrival(self.fingerprint) {
                Arrival::At(data) => return Ok(data),
                Arrival::NotYet | Arrival::Partly(..) if spins == 0 => return Err(Halt::Blocked(1 << link.peer)),
                Arrival::Partly(data, written) => {
                    on_part(data, written);
                    std::hint::spin_loop();
                }
                Arrival::NotYet if spins == self.spins && self.is_one_way && link.is_streaming() => {
                    wait::let_sender_gain()
                }
                Arrival::NotYet => std::hint::spin_loop(),
                Arrival::Mismatch => {
                    return Err(Halt::Failed(setting.fault_at(FaultKind::Mismatch, link.peer)));
                }
            }
            spins -= 1;
        }
    }

    #[inline(always)]
    pub fn room(&self, link: &mut Link, size: Size) -> Result<*mut u8, Halt> {
        let mut spins = self.spins;
        loop {
            match link.room(size) {
                Some(room) => return Ok(room),
                None if spins == 0 => return Err(Halt::Blocked(1 << link.peer)),
                None => std::hint::spin_loop(),
            }
            spins -= 1;
        }
    }

    /// Where the receiver has nothing else to do, it begins to copy the first tile out while the rest goes in.
    #[inline(always)]
    unsafe fn send(&self, from: usize, link: &mut Link, room: usize, bytes: usize, tile_start: usize) {
        // SAFETY: passed on from the caller.
        let copy = |start: usize, end: usize| unsafe { reduce::copy(from + start, room + start, end - start) };
        if bytes < 2 * FIRST_PIECE_BYTES || tile_start > 0 || !self.is_one_way || self.spins == 0 {
            copy(0, bytes);
            return link.post(self.fingerprint);
        }
        let mut done = FIRST_PIECE_BYTES;
        copy(0, done);
        link.post_early(self.fingerprint, done);
        loop {
            let end = done + done.min(LONGEST_PIECE_BYTES);
            if end + FIRST_PIECE_BYTES > bytes {
                break;
            }
            copy(std::mem::replace(&mut done, end), end);
            link.extend(done);
        }
        copy(done, bytes);
        link.finish();
    }

    #[inline(always)]
    pub fn signal(&self, link: &mut Link, words: [u64; 2]) -> Result<(), Halt> {
        // SAFETY: the room is that long, and aligned to words.
        unsafe { self.room(link, Size::Inline(size_of_val(&words)))?.cast::<[u64; 2]>().write(words) };
        link.post(self.fingerprint);
        Ok(())
    }

    #[inline(always)]
    unsafe fn fold(
        &self,
        fold: &Fold,
        tile_start: usize,
        channel: &mut Channel,
        setting: &Setting,
    ) -> Result<(), Halt> {
        let bytes = self.length(fold.extent, tile_start);
        let size = self.size(bytes);
        // The destinations first, since there is usually room and the sources have yet to arrive.
        for (at, place) in fold.destinations.iter().enumerate() {
            channel.destinations[at] = match *place {
                Place::Link { link, offset } => {
                    self.room(&mut channel.links[link as usize], size)? as usize + offset as usize
                }
                Place::Memory(memory) => self.address(memory, tile_start, channel),
                Place::Far { .. } => unreachable!(),
            };
        }
        for (at, place) in fold.sources.iter().enumerate() {
            channel.sources[at] = match *place {
                Place::Link { link, offset } => {
                    self.message(&mut channel.links[link as usize], setting)? as usize + offset as usize
                }
                Place::Memory(memory) => self.address(memory, tile_start, channel),
                Place::Far { .. } => unreachable!(),
            };
        }
        for turn in &fold.turns {
            if channel.links[turn.link].answer_in_place() {
                channel.destinations[turn.destination] = channel.sources[turn.source];
            }
        }
        let (sources, destinations) =
            (&mut channel.sources[..fold.sources.len()], &channel.destinations[..fold.destinations.len()]);
        let fills_cold_slot = bytes >= LEAST_STAGED_BYTES && sources.len() > 1 && fold.posts.len() > fold.turns.len();

        // SAFETY: `bytes` fits each room and message, and ends within the buffers, which are as long on all
        // ranks since the fingerprints agree. A peer's buffer stays valid while this rank is inside its gate.
        unsafe {
            match fold.touches_peers {
                true => setting
                    .head()
                    .gate
                    .pass(|| self.compute(fold, sources, destinations, bytes))
                    .map_err(Halt::Failed)?,
                false if fills_cold_slot => self.compute_staged(fold, sources, destinations, bytes),
                false => self.compute(fold, sources, destinations, bytes),
            }
        }

        for turn in &fold.turns {
            channel.links[turn.link].consume();
        }
        for &link in &fold.posts {
            channel.links[link].post(self.fingerprint);
        }
        for &link in &fold.consumes {
            channel.links[link].consume();
        }
        Ok(())
    }

    /// Vector stores first fetch each line from the core that has read it last, which a long copy does not. So this
    /// folds into the first-level cache, and copies from there.
    #[inline(never)]
    unsafe fn compute_staged(&self, fold: &Fold, sources: &mut [usize], destinations: &[usize], bytes: usize) {
        const STAGE_BYTES: usize = 16 << 10;
        let mut stage = MaybeUninit::<Padded<[u8; STAGE_BYTES]>>::uninit();
        let stage = stage.as_mut_ptr() as usize;
        for at in (0..bytes).step_by(STAGE_BYTES) {
            let length = STAGE_BYTES.min(bytes - at);
            // SAFETY: passed on from the caller. The stage is written before it is read.
            unsafe {
                self.compute(fold, sources, &[stage], length);
                destinations.iter().for_each(|destination| reduce::copy(stage, destination + at, length));
            }
            sources.iter_mut().for_each(|source| *source += length);
        }
    }

    #[inline(always)]
    pub unsafe fn compute(&self, fold: &Fold, sources: &[usize], destinations: &[usize], bytes: usize) {
        // SAFETY: passed on from the caller.
        unsafe {
            match *sources {
                _ if fold.scales => (self.scaling)(sources, destinations, bytes, self.scalar),
                [source] => reduce::copy_to_all(source, destinations, bytes),
                _ => (self.reduction)(sources, destinations, bytes, 0),
            }
        }
    }
}
