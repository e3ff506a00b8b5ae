//! One call on one rank, as a state machine that stops wherever it would have to wait.

use std::sync::atomic::Ordering::Relaxed;

use anyccl_core::device::{Track, Work};
use anyccl_core::journal::Recorder;
use anyccl_core::{FaultKind, Scalar};

use crate::channel::Channel;
use crate::courtesy::Courtesy;
use crate::executor::Setting;
use crate::far::FarLink;
use crate::inbox::{Inbox, LANES, TRANSFER_CHANNEL};
use crate::lane::{Halt, Job, Position};
use crate::program::{Offered, Routine};
use crate::wait::Backoff;

/// Of a longer message, the sender would lose lines that it is still writing.
const MOST_ANTICIPATED_BYTES: usize = 1024;

/// What calls change.
pub struct Workbench {
    pub channels: Vec<Channel>,
    pub recorder: Recorder,
    pub courtesy: Courtesy,
}

impl Workbench {
    pub fn far_links(&mut self) -> impl Iterator<Item = &mut FarLink> {
        self.channels.iter_mut().flat_map(|channel| &mut channel.far_links)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// So many offers have gone.
    Offering(usize),
    Collecting {
        peers: usize,
        all_good: bool,
    },
    Running,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    phase: Phase,
    positions: [Position; LANES],
}

pub struct Run<'a> {
    work: &'a Work<'a>,
    routine: &'a Routine,
    first_channel: usize,
    job: Job,
    pub progress: Progress,
}

impl<'a> Run<'a> {
    /// Every call of a CPU rank begins here.
    ///
    /// # Safety
    /// The work's scalar must be readable.
    #[inline(always)]
    pub unsafe fn new(work: &'a Work<'a>, setting: &'a Setting, bench: &mut Workbench) -> Self {
        let number = bench.recorder.begin(work.task);
        // SAFETY: passed on from the caller.
        unsafe { Self::numbered(work, setting, number) }
    }

    /// For a transfer that has begun.
    pub fn resume(work: &'a Work<'a>, setting: &'a Setting, progress: Progress) -> Self {
        assert!(work.task.track != Track::Collectives && matches!(work.scalar, Scalar::Bits(_)));
        // SAFETY: there is no scalar to read.
        Self { progress, ..unsafe { Self::numbered(work, setting, 0) } }
    }

    #[inline(always)]
    unsafe fn numbered(work: &'a Work<'a>, setting: &'a Setting, number: u32) -> Self {
        let (task, program) = (work.task, &setting.programs[work.task.program]);
        let (routine, phase) = match &program.offered {
            None => (&program.staged, Phase::Running),
            Some(offered) if work.translations.is_none() => (&offered.declined, Phase::Running),
            Some(_) => (&program.staged, Phase::Offering(0)),
        };
        let (first_channel, sequence) =
            if task.track == Track::Collectives { (0, number) } else { (TRANSFER_CHANNEL, 0) };
        let is_one_way = task.shape.collective.has_root();
        let is_short = (routine.inline_below..=MOST_ANTICIPATED_BYTES).contains(&task.staged.chunk_bytes);
        let kernels = setting.kernels.of(task.shape.data_type);
        let job = Job {
            input: work.input,
            output: work.output,
            bytes: task.bytes,
            chunk_bytes: task.staged.chunk_bytes,
            tile_bytes: routine.tile_bytes.min(task.tile_bytes),
            anticipated_bytes: if is_short { task.staged.chunk_bytes } else { 0 },
            is_one_way,
            inline_below: routine.inline_below,
            reduction: kernels[task.reduction as usize],
            scaling: kernels[task.scaling as usize],
            scalar: match work.scalar {
                Scalar::Bits(bits) => bits,
                // SAFETY: passed on from the caller.
                Scalar::At(address) => unsafe { read_element(address, task.shape.data_type.bytes()) },
            },
            fingerprint: task.fingerprint.wrapping_add(sequence.wrapping_mul(0x9e37_79b1)),
            spins: 0,
            takes_turns: false,
        };
        Self { work, routine, first_channel, job, progress: Progress { phase, positions: Default::default() } }
    }

    pub fn track(&self) -> Track {
        self.work.task.track
    }

    /// Whether peers may have been given this rank's buffers.
    pub fn has_offered(&self) -> bool {
        self.work.translations.is_some()
    }

    /// The positions in the island that it hears from.
    #[inline(always)]
    pub fn senders(&self) -> u64 {
        if self.has_offered() { u64::MAX } else { self.routine.senders }
    }

    #[inline(always)]
    pub fn is_one_tile(&self) -> bool {
        self.job.chunk_bytes <= self.job.tile_bytes
    }

    /// Goes as far as it can from its start, and spins if it `has_thread` and a core to itself. Most calls end here.
    ///
    /// # Safety
    /// As for [`advance`](Self::advance).
    #[inline(always)]
    pub unsafe fn hurry(&mut self, setting: &Setting, bench: &mut Workbench, has_thread: bool) -> Result<(), Halt> {
        let (Phase::Running, [instructions]) = (self.progress.phase, &self.routine.lanes[..]) else {
            return Err(Halt::Blocked(0));
        };
        let (mut position, channel) = (Position::default(), &mut bench.channels[self.first_channel]);
        self.job.spins = if has_thread && !bench.courtesy.shares_core(setting) { Backoff::SPINS } else { 0 };
        // SAFETY: passed on from the caller.
        let outcome = unsafe { self.job.advance(instructions, &mut position, channel, setting) };
        (self.job.spins, self.progress.positions[0]) = (0, position);
        outcome
    }

    /// # Safety
    /// The work's buffers must be valid, and `setting` and `bench` those that the run began with.
    pub unsafe fn advance(
        &mut self,
        setting: &'a Setting,
        bench: &mut Workbench,
        takes_turns: bool,
    ) -> Result<(), Halt> {
        self.job.takes_turns = takes_turns && self.first_channel == TRANSFER_CHANNEL;
        if self.progress.phase != Phase::Running {
            self.exchange_offers(setting, &mut bench.channels[0])?;
        }
        let mut awaited = None;
        let lanes = self.routine.lanes.iter().zip(&mut self.progress.positions);
        for ((instructions, position), channel) in lanes.zip(&mut bench.channels[self.first_channel..]) {
            // SAFETY: passed on from the caller.
            match unsafe { self.job.advance(instructions, position, channel, setting) } {
                Err(Halt::Blocked(peers)) => *awaited.get_or_insert(0) |= peers,
                other => other?,
            }
        }
        awaited.map_or(Ok(()), |peers| Err(Halt::Blocked(peers)))
    }

    /// For a run that has halted: whether it must hear from one of these positions in the island to get much further.
    pub fn awaits_any(&self, peers: u64, setting: &Setting, channels: &mut [Channel]) -> bool {
        let channels = &mut channels[self.first_channel..];
        if let (Phase::Collecting { peers: heard, .. }, Some(Offered { links, .. })) =
            (self.progress.phase, &setting.programs[self.work.task.program].offered)
        {
            return links.iter().rev().skip(heard).any(|&link| self.job.misses(peers, &mut channels[0].links[link]));
        }
        let mut lanes = self.routine.lanes.iter().zip(self.progress.positions).zip(channels);
        lanes.any(|((lane, position), channel)| self.job.awaits_any(peers, lane, position, &mut channel.links))
    }

    fn exchange_offers(&mut self, setting: &'a Setting, channel: &mut Channel) -> Result<(), Halt> {
        let Work { task, input, output, translations, .. } = *self.work;
        let (Some(tables), Some(binding), Some(offered)) =
            (translations, task.direct, &setting.programs[task.program].offered)
        else {
            unreachable!("only a direct plan with reachable buffers makes offers")
        };
        let links = &offered.links;
        let extent = [task.bytes as u64, (task.shape.root as u64) << 8 | task.shape.collective as u64];
        // The offers publish it. Left alone, it stays in the peers' caches.
        for (word, value) in setting.control.inbox.head().offered.0.iter().zip(extent) {
            if word.load(Relaxed) != value {
                word.store(value, Relaxed);
            }
        }
        loop {
            self.progress.phase = match self.progress.phase {
                Phase::Offering(peers) if peers == links.len() => Phase::Collecting { peers: 0, all_good: true },
                Phase::Offering(peers) => {
                    let link = &mut channel.links[links[peers]];
                    let offer = [(tables[0], input), (tables[1], output)]
                        .map(|(table, address)| setting.control.translate(table, address, link.peer));
                    self.job.signal(link, offer)?;
                    Phase::Offering(peers + 1)
                }
                Phase::Collecting { peers, all_good } if peers == links.len() => {
                    if all_good {
                        agree_on(extent, setting)?;
                        (self.routine, self.job.chunk_bytes) = (&offered.direct, binding.chunk_bytes);
                        (self.job.tile_bytes, self.job.inline_below) =
                            (self.routine.tile_bytes, self.routine.inline_below);
                    }
                    Phase::Running
                }
                Phase::Collecting { peers, all_good } => {
                    let link = &mut channel.links[links[links.len() - 1 - peers]];
                    // SAFETY: the peer's first message in this call is an offer, which is two words in its notice.
                    let offer = unsafe { self.job.message(link, setting)?.cast::<[u64; 2]>().read() };
                    link.consume();
                    channel.peer_buffers[2 * link.peer..][..2].copy_from_slice(&offer.map(|address| address as usize));
                    Phase::Collecting { peers: peers + 1, all_good: all_good && offer[0] != 0 }
                }
                Phase::Running => return Ok(()),
            };
        }
    }
}

/// No peer can have moved on, since all offers are good and so all wait for this rank.
fn agree_on(extent: [u64; 2], setting: &Setting) -> Result<(), Halt> {
    let differs = |inbox: &Inbox| inbox.head().offered.0.each_ref().map(|word| word.load(Relaxed)) != extent;
    let mismatch = |peer| Halt::Failed(setting.fault_at(FaultKind::Mismatch, peer));
    setting.inboxes.iter().position(|inbox| inbox.as_ref().is_some_and(differs)).map(mismatch).map_or(Ok(()), Err)
}

#[cold]
unsafe fn read_element(address: usize, bytes: usize) -> u64 {
    let mut word = [0; 8];
    // SAFETY: passed on from the caller.
    unsafe { std::ptr::copy_nonoverlapping(address as *const u8, word.as_mut_ptr(), bytes) };
    u64::from_le_bytes(word)
}
