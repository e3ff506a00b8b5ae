//! The steps that move data, and the races between them.

use smallvec::SmallVec;

use super::clock::{Thread, Time};
use super::memory::Address;
use super::run::{Halt, Message, Need, Run};
use super::sync::opposite;
use super::values::Datum;
use super::{Defect, Flaw, Note};
use crate::program::{Buffer, Fold, Operand, Origin};

/// A thread at work on part of a fold.
#[derive(Clone, Copy)]
struct Piece<'a> {
    thread: Thread,
    origin: &'a Origin,
    event: Time,
    /// How far a pipeline has come.
    advance: u64,
    /// From there.
    offset: u64,
    bytes: u64,
}

impl<'a> Run<'a> {
    pub fn fold(&mut self, thread: Thread, fold: &Fold, origin: &'a Origin) -> Result<(), Halt> {
        if fold.takes.is_some() || fold.sends.is_some() {
            return self.stream(thread, fold, origin);
        }
        let whole = self.range(thread, fold, origin)?;
        for &operand in fold.sources.iter().filter(|it| it.buffer == Buffer::Packets && !fold.ignores_flags) {
            self.await_packets(operand, whole)?;
        }
        let mut starts: Vec<_> =
            fold.sources.iter().map(|&it| self.address(it, whole)).map(|it| (it.rank, it.byte)).collect();
        starts.sort_unstable();
        for &destination in &fold.destinations {
            let Address { rank, byte } = self.address(destination, whole);
            let near = &starts[starts.partition_point(|&it| it < (rank, (byte + 1).saturating_sub(whole.bytes)))..];
            if near.iter().take_while(|&&it| it < (rank, byte + whole.bytes)).any(|&(_, start)| start != byte) {
                return Err(Defect::Overlap(destination).at(*origin).into());
            }
        }
        let agent = self.agent(thread, fold.port);
        let mut piece = Piece { thread: agent, event: self.event(agent, origin), ..whole };
        while piece.offset < whole.offset + whole.bytes {
            let runs = fold.operands().map(|operand| self.memory.look(self.address(operand, piece)).1);
            piece.bytes = runs.fold(whole.offset + whole.bytes - piece.offset, u64::min);
            self.compute(fold, None, piece)?;
            piece.offset += piece.bytes;
        }
        Ok(())
    }

    fn event(&mut self, thread: Thread, origin: &'a Origin) -> Time {
        self.events.push((thread, origin));
        self.events.len() as Time - 1
    }

    fn address(&self, operand: Operand, piece: Piece<'_>) -> Address {
        self.memory.address(operand, piece.advance).plus(piece.offset)
    }

    /// What the block handles of each operand in this iteration.
    fn range(&self, thread: Thread, fold: &Fold, origin: &'a Origin) -> Result<Piece<'a>, Box<Flaw>> {
        let alignment = self.program.alignment;
        let (units, (slice, slices)) =
            (fold.chunks as u64 * self.scenario.chunk_bytes / alignment, fold.slice.unwrap_or((0, 1)));
        let start = |slice: usize| {
            alignment * (slice as u64 * (units / slices as u64) + (slice as u64).min(units % slices as u64))
        };
        let (offset, bytes) = (start(slice), start(slice + 1) - start(slice));
        let advance = fold.unit.map_or(0, |unit| unit * self.threads[thread as usize].iteration);
        if advance > 0 && advance >= bytes {
            return Err(Defect::Exhausted(fold.sources[0]).at(*origin));
        }
        let bytes = fold.unit.map_or(bytes, |unit| unit.min(bytes - advance));
        Ok(Piece { thread, origin, event: 0, advance, offset, bytes })
    }

    fn await_packets(&mut self, operand: Operand, whole: Piece<'_>) -> Result<(), Halt> {
        let mut stamps = Vec::new();
        for (offset, cell) in self.memory.runs(self.address(operand, whole), whole.bytes) {
            let missing =
                || Halt::Waits(Need::Packets(self.chunk(operand, Piece { offset: whole.offset + offset, ..whole })));
            stamps.push(cell.and_then(|(cell, _)| cell.flags.clone()).ok_or_else(missing)?);
        }
        self.spend(stamps.len(), whole.origin)?;
        stamps.dedup_by_key(|stamp| (stamp.thread, stamp.time));
        stamps.iter().for_each(|stamp| self.join(whole.thread, stamp, false));
        Ok(())
    }

    /// A step with FIFOs goes chunk by chunk, and needs room for a chunk before it takes one.
    fn stream(&mut self, thread: Thread, fold: &Fold, origin: &'a Origin) -> Result<(), Halt> {
        let (rank, bytes) = (origin.rank, self.scenario.chunk_bytes);
        for chunk in self.state(thread).progress..fold.chunks {
            let queued = |key| self.fifos.get(&key).map_or(0, |fifo| fifo.len());
            if let Some(link) = fold.takes.filter(|&link| queued(opposite(rank, link)) == 0) {
                return Err(Halt::Waits(Need::Message(link)));
            }
            if fold.sends.is_some_and(|link| queued((rank, link)) >= self.room) {
                return Err(Halt::Waits(Need::Room));
            }
            let message = fold.takes.and_then(|link| self.fifos.get_mut(&opposite(rank, link))?.pop_front());
            if let Some(Message { stamp, sender, chunks: sent, .. }) = &message {
                if *sent != fold.chunks {
                    let defect = Defect::CountsDiffer { received: fold.chunks, sender: **sender, sent: *sent };
                    return Err(defect.at(*origin).into());
                }
                self.join(thread, stamp, true);
            }
            let piece = Piece {
                thread,
                origin,
                event: self.event(thread, origin),
                advance: 0,
                offset: chunk as u64 * bytes,
                bytes,
            };
            let result = self.compute(fold, message.map(|it| it.datum), piece)?;
            if let Some(link) = fold.sends {
                let (datum, stamp) = (self.values.moved(result, link.peer, link.number), self.stamp(thread));
                let message = Message { datum, stamp, sender: origin, chunks: fold.chunks };
                self.fifos.entry((rank, link)).or_default().push_back(message);
            }
            self.state(thread).progress += 1;
        }
        self.state(thread).progress = 0;
        Ok(())
    }

    fn compute(&mut self, fold: &Fold, received: Option<Datum>, piece: Piece<'a>) -> Result<Datum, Box<Flaw>> {
        let Origin { rank, block, .. } = *piece.origin;
        let mut sources = SmallVec::<[Datum; 8]>::from_iter(received);
        for &operand in &fold.sources {
            let datum = self.read(operand, piece)?;
            sources.push(self.values.moved(datum, rank, block));
        }
        let result = self.values.fold(&sources, fold.continues, *piece.origin);
        for &operand in &fold.destinations {
            let datum = self.values.moved(result, operand.rank, block);
            self.write(operand, datum, piece)?;
        }
        Ok(result)
    }

    /// The chunk of the operand in which the piece is.
    fn chunk(&self, operand: Operand, piece: Piece<'_>) -> Operand {
        Operand {
            index: operand.index + ((piece.advance + piece.offset) / self.scenario.chunk_bytes) as usize,
            ..operand
        }
    }

    fn read(&mut self, operand: Operand, piece: Piece<'a>) -> Result<Datum, Box<Flaw>> {
        self.visit(operand, piece)?;
        let (address, chunk) = (self.address(operand, piece), self.chunk(operand, piece));
        let (cell, clock) = (self.memory.cell(address, piece.bytes), &self.threads[piece.thread as usize].clock);
        let threads = || cell.writers.iter().map(|&event| (self.events[event as usize].0, event));
        let is_over = || threads().any(|(writer, event)| writer == piece.thread || clock.is_over(writer, event));
        let is_visible = threads().any(|(writer, event)| writer == piece.thread || clock.is_visible(writer, event));
        if let Some(&writer) = cell.writers.first().filter(|_| !cell.is_initial && !is_visible) {
            let other = *self.events[writer as usize].1;
            match (is_over(), operand.buffer) {
                (true, Buffer::Packets) => {}
                (true, _) => return Err(Defect::Invisible { operand: chunk, other }.at(*piece.origin)),
                (false, _) => return Err(Defect::Race { operand: chunk, writes: false, other }.at(*piece.origin)),
            }
        }
        // A thread's later read stands for its earlier one.
        if cell.readers.last().is_some_and(|&event| self.events[event as usize].0 == piece.thread) {
            cell.readers.pop();
        }
        cell.readers.push(piece.event);
        let unset =
            || Datum { value: self.values.garbage(operand.rank, "uninitialised, read by", *piece.origin), offset: 0 };
        Ok(cell.datum.unwrap_or_else(unset))
    }

    fn write(&mut self, operand: Operand, datum: Datum, piece: Piece<'a>) -> Result<(), Box<Flaw>> {
        self.visit(operand, piece)?;
        let (address, chunk) = (self.address(operand, piece), self.chunk(operand, piece));
        let flags = (operand.buffer == Buffer::Packets).then(|| self.stamp(piece.thread));
        let (cell, clock) = (self.memory.cell(address, piece.bytes), &self.threads[piece.thread as usize].clock);
        let unordered = |events: &[Time]| {
            let mut events = events.iter().map(|&event| (self.events[event as usize], event));
            events
                .find(|&((thread, _), event)| thread != piece.thread && !clock.is_over(thread, event))
                .map(|it| *it.0.1)
        };
        let race = |other| Err(Defect::Race { operand: chunk, writes: true, other }.at(*piece.origin));
        let bits = |datum: Datum| (self.values.bits(datum.value), datum.offset);
        let work = cell.writers.len() + cell.readers.len() + cell.earlier.len();

        if cell.datum.map(bits) == Some(bits(datum)) {
            unordered(&cell.earlier).map_or(Ok(()), race)?;
            if unordered(&cell.writers).is_some() {
                self.notes.insert(Note::WritesTwice);
                self.is_contended |= flags.is_some();
            }
            cell.writers.push(piece.event);
            return self.spend(work / 8, piece.origin);
        }
        if let Some(&writer) = cell.writers.first().filter(|_| flags.is_some()) {
            let other = *self.events[writer as usize].1;
            return Err(Defect::PacketReused { operand: chunk, other }.at(*piece.origin));
        }
        unordered(&cell.writers).or_else(|| unordered(&cell.readers)).map_or(Ok(()), race)?;
        if cell.is_initial && !self.scenario.in_place {
            self.notes.insert(Note::OverwritesInput);
        }
        cell.earlier = cell.writers.drain(..).chain(cell.readers.drain(..)).collect();
        (cell.datum, cell.is_initial, cell.flags) = (Some(datum), false, flags);
        cell.writers.push(piece.event);
        self.spend(work / 8, piece.origin)
    }

    fn visit(&mut self, Operand { rank, buffer, .. }: Operand, piece: Piece<'_>) -> Result<(), Box<Flaw>> {
        let state = &self.threads[piece.thread as usize];
        if matches!(buffer, Buffer::Input | Buffer::Output) && (state.rank != rank || state.steps.is_empty()) {
            if state.rank != rank && !state.clock.has_heard_of(self.threads_of(rank)) {
                self.notes.insert(Note::EntersEarly);
            }
            self.visits.insert((rank, piece.thread), piece.event);
        }
        self.spend(Self::ACCESS, piece.origin)
    }
}
