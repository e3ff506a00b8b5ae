//! One call on one rank, as a state machine that stops wherever it would have to wait.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use anyccl_core::device::Work;
use anyccl_core::{Fault, FaultKind, MAX_RANKS};

use crate::inbox::{CHANNELS, Head, HostControl};
use crate::link::{Arrival, Link};
use crate::program::{Fold, Instruction, Lane, Place, Program, Routine};
use crate::reduce::{self, Kernel};

/// What a run works with. It lasts from call to call.
pub struct Workbench {
    pub rank: usize,
    pub ranks: usize,
    /// By channel and peer. The rank's own entries are never used.
    pub links: Vec<Link>,
    /// As `Place::Chunk` numbers them.
    pub buffers: [usize; 2 * MAX_RANKS],
    pub sources: [usize; MAX_RANKS],
    pub destinations: [usize; MAX_RANKS],
}

/// Why a run has stopped short of its end.
pub enum Halt {
    /// It waits for these peers, one bit each.
    Blocked(u64),
    Failed(Fault),
}

#[derive(Clone, Copy, Default)]
struct Position {
    instruction: usize,
    tile_start: usize,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Offers have gone to the peers before this distance.
    Offering(usize),
    Collecting {
        distance: usize,
        all_good: bool,
    },
    Running,
}

pub struct Run<'a> {
    work: &'a Work,
    program: &'a Program,
    routine: &'a Routine,
    kernel: Kernel,
    fingerprint: u32,
    chunk_bytes: usize,
    phase: Phase,
    positions: [Position; CHANNELS],
    /// Set whenever anything gets done.
    pub progressed: bool,
}

impl<'a> Run<'a> {
    #[inline(always)]
    pub fn new(work: &'a Work, program: &'a Program, kernel: Kernel, sequence: u32, bench: &mut Workbench) -> Self {
        bench.buffers[2 * bench.rank..][..2].copy_from_slice(&[work.input, work.output]);
        let (routine, phase) = match &program.offered {
            None => (&program.staged, Phase::Running),
            Some(offered) if work.translations.is_none() => (&offered.declined, Phase::Running),
            Some(_) => (&program.staged, Phase::Offering(1)),
        };
        Self {
            work,
            program,
            routine,
            kernel,
            fingerprint: work.task.fingerprint.wrapping_add(sequence.wrapping_mul(0x9e37_79b1)),
            chunk_bytes: work.task.staged.chunk_bytes,
            phase,
            positions: Default::default(),
            progressed: false,
        }
    }

    /// Whether peers may have been given this rank's buffers.
    pub fn has_offered(&self) -> bool {
        self.work.translations.is_some()
    }

    /// # Safety
    /// The work's buffers must be valid, and `bench` the one that the run began with.
    #[inline(always)]
    pub unsafe fn advance(&mut self, bench: &mut Workbench, control: &HostControl) -> Result<(), Halt> {
        if !matches!(self.phase, Phase::Running) {
            self.exchange_offers(bench, control)?;
        }
        let mut awaited = 0;
        for (index, lane) in self.routine.lanes.iter().enumerate() {
            let mut position = self.positions[index];
            // SAFETY: passed on from the caller.
            let outcome = unsafe { self.advance_lane(lane, &mut position, bench, control.inbox.head()) };
            self.positions[index] = position;
            match outcome {
                Err(Halt::Blocked(peers)) => awaited |= peers,
                other => other?,
            }
        }
        if awaited == 0 { Ok(()) } else { Err(Halt::Blocked(awaited)) }
    }

    #[inline(never)]
    fn exchange_offers(&mut self, bench: &mut Workbench, control: &HostControl) -> Result<(), Halt> {
        let (Some(tables), Some(offered), Some(binding)) =
            (self.work.translations, &self.program.offered, self.work.task.direct)
        else {
            unreachable!("only a direct plan with reachable buffers makes offers")
        };
        let (rank, ranks) = (bench.rank, bench.ranks);
        loop {
            self.phase = match self.phase {
                Phase::Offering(distance) if distance == ranks => Phase::Collecting { distance: 1, all_good: true },
                Phase::Offering(distance) => {
                    let link = &mut bench.links[(rank + distance) % ranks];
                    let offer = [(tables[0], self.work.input), (tables[1], self.work.output)]
                        .map(|(table, address)| control.translate(table, address, link.peer));
                    self.signal(link, offer)?;
                    Phase::Offering(distance + 1)
                }
                Phase::Collecting { distance, all_good } if distance == ranks => {
                    if all_good {
                        (self.routine, self.chunk_bytes) = (&offered.direct, binding.chunk_bytes);
                    }
                    Phase::Running
                }
                Phase::Collecting { distance, all_good } => {
                    let peer = (rank + ranks - distance) % ranks;
                    let link = &mut bench.links[peer];
                    // SAFETY: the peer's first message in this call is an offer, which is two words in its notice.
                    let offer = unsafe { self.message(link, rank)?.cast::<[u64; 2]>().read() };
                    link.consume();
                    bench.buffers[2 * peer..][..2].copy_from_slice(&offer.map(|address| address as usize));
                    Phase::Collecting { distance: distance + 1, all_good: all_good && offer[0] != 0 }
                }
                Phase::Running => return Ok(()),
            };
            self.progressed = true;
        }
    }

    #[inline(always)]
    unsafe fn advance_lane(
        &mut self,
        lane: &Lane,
        position: &mut Position,
        bench: &mut Workbench,
        head: &Head,
    ) -> Result<(), Halt> {
        while let Some(instruction) = lane.instructions.get(position.instruction) {
            match instruction {
                // SAFETY: passed on from the caller.
                Instruction::Fold(fold) => unsafe { self.fold(fold, position.tile_start, bench, head)? },
                Instruction::SkipOffer(_) if position.tile_start > 0 => {}
                Instruction::Wait(link) | Instruction::SkipOffer(link) => {
                    self.message(&bench.links[*link], bench.rank)?;
                    bench.links[*link].consume();
                }
                Instruction::Signal(link) => self.signal(&mut bench.links[*link], [0; 2])?,
            }
            self.progressed = true;
            position.instruction += 1;
            let next_tile = position.tile_start + self.routine.tile_bytes;
            if position.instruction == lane.tiled.end && next_tile < self.chunk_bytes {
                *position = Position { instruction: lane.tiled.start, tile_start: next_tile };
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn message(&self, link: &Link, rank: usize) -> Result<*mut u8, Halt> {
        match link.arrival(self.fingerprint) {
            Arrival::At(data) => Ok(data),
            Arrival::NotYet => Err(Halt::Blocked(1 << link.peer)),
            Arrival::Mismatch => Err(Halt::Failed(Fault { kind: FaultKind::Mismatch, rank, peer: link.peer })),
        }
    }

    #[inline(always)]
    fn signal(&self, link: &mut Link, words: [u64; 2]) -> Result<(), Halt> {
        if link.post_words(words, self.fingerprint) { Ok(()) } else { Err(Halt::Blocked(1 << link.peer)) }
    }

    #[inline(always)]
    unsafe fn fold(&self, fold: &Fold, tile_start: usize, bench: &mut Workbench, head: &Head) -> Result<(), Halt> {
        let offset = |index: usize| index * self.chunk_bytes + tile_start;
        let tile_bytes = self.routine.tile_bytes.min(self.chunk_bytes - tile_start);
        let bytes = tile_bytes.min(self.work.task.bytes.saturating_sub(offset(fold.extent)));
        let inline = bytes < self.routine.inline_below;
        let Workbench { rank, links, buffers, sources, destinations, .. } = bench;
        let (sources, destinations) =
            (&mut sources[..fold.sources.len()], &mut destinations[..fold.destinations.len()]);

        for (place, source) in fold.sources.iter().zip(&mut *sources) {
            *source = match *place {
                Place::Chunk { buffer, index } => buffers[buffer as usize].wrapping_add(offset(index as usize)),
                Place::Link(link) => self.message(&links[link as usize], *rank)? as usize,
            };
        }
        for (place, destination) in fold.destinations.iter().zip(&mut *destinations) {
            *destination = match *place {
                Place::Chunk { buffer, index } => buffers[buffer as usize].wrapping_add(offset(index as usize)),
                Place::Link(link) => {
                    let link = &mut links[link as usize];
                    link.room(inline).ok_or(Halt::Blocked(1 << link.peer))? as usize
                }
            };
        }

        if fold.touches_peers {
            enter_peers(head)?;
        }
        // SAFETY: `bytes` fits a slot, or the notice if `inline`, and ends within the buffers, which are as long on all
        // ranks since the fingerprints agree. A peer's buffer stays valid while this rank is marked as inside.
        unsafe {
            match *sources {
                [source] => reduce::copy(source, destinations, bytes),
                _ => (self.kernel)(sources, destinations, bytes),
            }
        }
        if fold.touches_peers {
            head.inside.0.store(0, Release);
        }

        for place in &fold.destinations {
            if let Place::Link(link) = *place {
                links[link as usize].post(inline, self.fingerprint);
            }
        }
        for place in &fold.sources {
            if let Place::Link(link) = *place {
                links[link as usize].consume();
            }
        }
        Ok(())
    }
}

/// A rank that gives up raises its fault here and then waits while this one is inside. So either that rank sees the
/// mark, or this one sees the fault.
#[inline]
fn enter_peers(head: &Head) -> Result<(), Halt> {
    head.inside.0.store(1, Relaxed);
    fence(SeqCst);
    head.fault().map_or(Ok(()), |fault| {
        head.inside.0.store(0, Release);
        Err(Halt::Failed(fault))
    })
}
