//! A plan in the form that a CPU runs. Each wait, fold and signal of a step becomes an instruction of its own, so
//! that the first can proceed while the last still waits.

use std::collections::HashMap;
use std::sync::Arc;

use anyccl_core::schedule::{Form, Plan, Schedule};
use anyccl_core::{Error, Protocol, Result};

use crate::allocation::zeros;
use crate::channel::{Channel, Route};
use crate::compile::{self, Compiler};
use crate::executor::Setting;
use crate::link::INLINE_BYTES;
use crate::step_timer::StepTimer;

/// Links are named by their index on the lane's channel.
#[repr(u8)]
pub enum Instruction {
    /// The commonest folds, which need no lists.
    Send(Own, usize),
    Recv(usize, Own),
    Copy(Own, Own),
    Fold(Fold),
    FarFold(Box<FarFold>),
    Wait(Route),
    /// A wait in the first tile only.
    SkipOffer(usize),
    Signal(Route),
    /// Waits until a far link is done with the input.
    Reclaim(usize),
    /// Round each step, for a trace. One that folds has the length of this chunk.
    Enter(Arc<StepTimer>),
    Leave(Arc<StepTimer>, Form, Option<usize>),
    /// The next `instructions` work on the tile that is `tiles` before the turn's, or are skipped.
    Lag {
        tiles: usize,
        instructions: usize,
    },
    /// Starts the next turn at instruction `from`, if a step that lags by `lag` still has a tile to do.
    Repeat {
        from: usize,
        lag: usize,
    },
}

pub struct Fold {
    pub sources: Box<[Place]>,
    pub destinations: Box<[Place]>,
    /// The links whose messages are complete, or used up, after this fold.
    pub posts: Box<[usize]>,
    pub consumes: Box<[usize]>,
    /// These links are not among `consumes`.
    pub turns: Box<[Turn]>,
    pub extent: usize,
    pub scales: bool,
    pub touches_peers: bool,
}

/// A fold with far links. Its destinations in memory come first.
pub struct FarFold {
    pub fold: Fold,
    /// The far links whose messages are complete after it, with their numbers of parts.
    pub posts: Box<[(usize, usize)]>,
    pub consumes: Box<[usize]>,
    pub lending: Lending,
}

/// When a pipe may go on reading a fold's source, rather than copy what it cannot send at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lending {
    Never,
    OutOfPlace,
    Always,
}

/// A message that is answered in its own slot, whose cache lines have just come to this core.
pub struct Turn {
    pub link: usize,
    pub source: usize,
    pub destination: usize,
}

/// A chunk of the rank's input or output.
#[derive(Clone, Copy)]
pub struct Own {
    pub is_output: bool,
    pub index: u32,
}

#[derive(Clone, Copy)]
pub enum Place {
    Memory(Memory),
    Link { link: u32, offset: u32 },
    Far { link: u32, part: u16, parts: u16 },
}

#[derive(Clone, Copy)]
pub enum Memory {
    Own(Own),
    /// Buffer `2 * rank` is that rank's input, and the next its output.
    Peer {
        buffer: u32,
        index: u32,
    },
    Scratch {
        offset: u32,
    },
}

pub struct Routine {
    pub lanes: Vec<Vec<Instruction>>,
    pub tile_bytes: usize,
    /// Messages shorter than this travel in their notice. Zero if they have parts, and so all need slots.
    pub inline_below: usize,
    /// The positions in the island that it hears from.
    pub senders: u64,
}

pub struct Program {
    pub staged: Routine,
    pub offered: Option<Offered>,
}

pub struct Offered {
    pub direct: Routine,
    /// For a rank that knows at once that its buffers will not do: the staged routine, behind an empty offer.
    pub declined: Routine,
    /// On the first channel, to the ranks after this one in turn.
    pub links: Vec<usize>,
}

impl Program {
    /// Makes the links that the plan needs. Lane `l` runs on `channels[l]`.
    pub fn new(plan: &Plan, channels: &mut [Channel], setting: &mut Setting) -> Result<Self> {
        let (rank, ranks) = (setting.peers.team.rank, setting.peers.team.ranks());
        let offered = plan.direct.as_ref().map(|direct| {
            let peers: Vec<_> = (1..ranks).map(|distance| (rank + distance) % ranks).collect();
            let mut links = Vec::new();
            for &peer in &peers {
                let Route::Near(link) = channels[0].route(peer, setting)? else { unreachable!("there is one island") };
                links.push(link);
            }
            let declined = Routine::new(&plan.staged, channels, setting, &peers)?;
            Result::Ok(Offered { direct: Routine::new(direct, channels, setting, &[])?, declined, links })
        });
        Ok(Self { offered: offered.transpose()?, staged: Routine::new(&plan.staged, channels, setting, &[])? })
    }
}

impl Routine {
    /// With no FIFO to fit, a tile is what stays in the cache from one step to the next.
    const UNBUFFERED_TILE_BYTES: usize = 256 << 10;

    /// Offers are exchanged in the first lane only.
    fn new(schedule: &Schedule, channels: &mut [Channel], setting: &mut Setting, declined: &[usize]) -> Result<Self> {
        let tile_bytes = match schedule.tile_bytes(setting.message_bytes, setting.scratch_bytes) {
            Some(0) => {
                return Err(Error::InvalidUsage("with so many ranks, this algorithm does not fit the FIFOs".into()));
            }
            tile_bytes => tile_bytes.unwrap_or(Self::UNBUFFERED_TILE_BYTES),
        };
        let (mut lanes, lending) = (Vec::new(), compile::lending_of_input(schedule));
        for (lane, channel) in schedule.lanes.iter().zip(channels) {
            let declined = if lanes.is_empty() { declined } else { &[] };
            let mut routes = HashMap::new();
            for peer in compile::peers(lane).chain(declined.iter().copied()) {
                routes.insert(peer, channel.route(peer, setting)?);
            }
            if schedule.scratch > 0 && channel.scratch.is_empty() {
                // With room to align it.
                channel.scratch = zeros(setting.scratch_bytes + 64).map_err(Error::system("make room for scratch"))?;
            }
            let timer = StepTimer::new(&setting.peers.profile, lanes.len());
            lanes.push(Compiler { tile_bytes, routes: &routes, lending, timer }.lane(lane, declined));
        }
        let inline_below = match schedule.protocol {
            // A message's last part may be empty although its first is not.
            _ if schedule.parts > 1 => 0,
            Protocol::Simple => 1,
            Protocol::Ll | Protocol::Ll128 => INLINE_BYTES + 1,
        };
        let team = &setting.peers.team;
        let near = schedule.lanes.iter().flat_map(compile::senders).filter(|&peer| team.shares_island(peer));
        let senders = near.fold(0, |all, peer| all | 1 << team.islands.position(peer));
        Ok(Self { lanes, tile_bytes, inline_below, senders })
    }
}
