//! Plays the sampled ranks' steps in the order that their messages impose, and so finds the critical path.

use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;

use super::sample::{Sample, peers, steps};
use super::work::{Cost, Flow, Work, is_copy};
use super::{Engine, System};
use crate::Protocol;
use crate::schedule::{Lane, Step};

const MOST_REMEMBERED: usize = 16;

/// One moment, under four assumptions.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moment {
    /// Tiles are empty.
    pub empty: f64,
    /// They are full, and the lanes are the limit.
    pub lanes: f64,
    /// They are full, and the links are.
    pub wires: f64,
    /// Nothing takes time but messages under way.
    pub idle: f64,
}

impl Moment {
    fn zip(self, other: Self, join: fn(f64, f64) -> f64) -> Self {
        Self {
            empty: join(self.empty, other.empty),
            lanes: join(self.lanes, other.lanes),
            wires: join(self.wires, other.wires),
            idle: join(self.idle, other.idle),
        }
    }

    fn plus(self, other: Self) -> Self {
        self.zip(other, |a, b| a + b)
    }

    fn or_later(self, other: Self) -> Self {
        self.zip(other, f64::max)
    }
}

/// A step, with all its costs looked up.
struct Act {
    lag: usize,
    /// What it does before it needs a message, and after.
    meanwhile: Moment,
    takes: Moment,
    /// From sampled ranks: the FIFO, and the delay.
    hears: SmallVec<[(usize, Moment); 1]>,
    /// The longest delay from any other rank.
    hears_unseen: Option<Moment>,
    tells: SmallVec<[usize; 2]>,
    /// Whether it sends to any rank of its island, and to any other.
    sends: [bool; 2],
    hears_far: bool,
}

struct Track {
    tiled: Vec<Act>,
    closing: Vec<Act>,
}

pub(super) struct Timeline {
    tracks: Vec<Track>,
    fifos: usize,
}

struct Builder<'a> {
    system: &'a System,
    sample: &'a Sample,
    protocol: Protocol,
    tile_bytes: f64,
    /// By sender, receiver and lane.
    fifos: BTreeMap<(usize, usize, usize), usize>,
}

/// For each byte of a tile. A thread does a step's folds in order, and waits only when it comes to a message.
fn head_start(system: &System, rank: usize, step: &Step) -> f64 {
    let figures = system.figures(rank);
    if !matches!(figures.engine, Engine::Thread { .. }) || !step.waits().is_empty() {
        return 0.0;
    }
    step.folds().iter().take_while(|fold| is_copy(fold)).count() as f64 / figures.local_rate
}

impl Builder<'_> {
    fn fifo(&mut self, key: (usize, usize, usize)) -> usize {
        let next = self.fifos.len();
        *self.fifos.entry(key).or_insert(next)
    }

    fn delay(&self, rank: usize, latency: f64) -> Moment {
        // Where ranks share cores, the receiver waits for the others' turns.
        let turns = match self.system.figures(rank).engine {
            Engine::Thread { switch, .. } => switch * (self.system.crowding(rank) - 1.0),
            Engine::Blocks { .. } => 0.0,
        };
        Moment { empty: latency + turns, lanes: latency + turns, wires: latency + turns, idle: latency }
    }

    /// A way round a ring takes every rank's hop, and not one rank's again and again.
    fn mean_hop(&self, rank: usize, lane: &Lane) -> Option<f64> {
        let (system, mut senders) = (self.system, steps(lane).flat_map(|step| peers(step, true)));
        let (first, ranks) = (senders.next()?, system.ranks());
        let hops = senders.try_fold(1, |hops, sender| (sender == first).then_some(hops + 1))?;
        let island = system.islands.around(rank);
        (hops + 1 >= ranks).then(|| {
            let [near, far] = [island[island.len() - 1], system.islands.all()[system.islands.all().len() - 1][0]]
                .map(|peer| system.latency(peer, if peer == island[0] { 0 } else { island[0] }, self.protocol));
            near + (far - near) * system.islands.all().len() as f64 / ranks as f64
        })
    }

    fn track(&mut self, rank: usize, number: usize, lane: &Lane) -> Track {
        let (system, protocol) = (self.system, self.protocol);
        let mean_hop = self.mean_hop(rank, lane).filter(|_| !Sample::has_all(system));
        let mut acts = Vec::new();
        // Long schedules repeat themselves, and routes take time to find.
        let (mut wires, mut delays) = (Vec::<(SmallVec<[(Flow, f64); 8]>, f64)>::new(), BTreeMap::new());
        for step in steps(lane) {
            let mut work = Work::default();
            work.add(step, system, rank, protocol);
            let known =
                wires.iter().take(MOST_REMEMBERED).find(|(flows, _)| *flows == work.flows).map(|&(_, wire)| wire);
            let (Cost { fixed, .. }, wire) =
                (work.lane, known.unwrap_or_else(|| work.wire(system, rank) * self.tile_bytes));
            wires.extend(known.is_none().then_some((work.flows, wire)));
            let meanwhile = Moment { lanes: head_start(system, rank, step) * self.tile_bytes, ..Moment::default() };
            let lanes = work.lane.at(self.tile_bytes) - meanwhile.lanes;
            let takes = Moment { empty: fixed, lanes, wires: fixed + wire, idle: 0.0 };
            let (hears, tells) = (SmallVec::new(), SmallVec::new());
            let mut act = Act {
                lag: step.lag(),
                meanwhile,
                takes,
                hears,
                hears_unseen: None,
                tells,
                sends: [false; 2],
                hears_far: false,
            };
            for peer in peers(step, true) {
                let latency = || mean_hop.unwrap_or_else(|| system.latency(peer, rank, protocol));
                let delay = *delays.entry(peer).or_insert_with(|| self.delay(rank, latency()));
                if self.sample.schedules.contains_key(&peer) {
                    act.hears.push((self.fifo((peer, rank, number)), delay));
                } else {
                    act.hears_unseen = Some(act.hears_unseen.unwrap_or_default().or_later(delay));
                    act.hears_far |= !system.is_near(rank, peer);
                }
            }
            for peer in peers(step, false) {
                act.sends[usize::from(!system.is_near(rank, peer))] = true;
                if self.sample.schedules.contains_key(&peer) {
                    act.tells.push(self.fifo((rank, peer, number)));
                }
            }
            acts.push(act);
        }
        let closing = acts.split_off(lane.tiled.len());
        Track { tiled: acts, closing }
    }
}

/// How far a lane has come.
struct Cursor {
    /// Counts the tiled steps of every turn, and then the closing ones.
    position: usize,
    now: Moment,
    /// By tile: when it last sent within its island, and beyond.
    sent: Vec<[Option<Moment>; 2]>,
}

impl Timeline {
    pub fn new(system: &System, sample: &Sample, protocol: Protocol, tile_bytes: f64) -> Self {
        let (mut builder, mut tracks) =
            (Builder { system, sample, protocol, tile_bytes, fifos: BTreeMap::new() }, Vec::new());
        for (&rank, schedule) in &sample.schedules {
            tracks.extend(schedule.lanes.iter().enumerate().map(|(number, lane)| builder.track(rank, number, lane)));
        }
        Self { tracks, fifos: builder.fifos.len() }
    }

    /// When the last rank has finished so many tiles. Lanes that wait for ever count as far as they came.
    pub fn end(&self, tiles: usize) -> Moment {
        let mut fifos = vec![VecDeque::new(); self.fifos];
        let start = |_| Cursor { position: 0, now: Moment::default(), sent: vec![[None; 2]; tiles] };
        let mut cursors = Vec::from_iter(self.tracks.iter().map(start));
        let turns = |track: &Track| tiles + track.tiled.iter().map(|act| act.lag).max().unwrap_or(0);
        let turns = Vec::from_iter(self.tracks.iter().map(turns));
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for ((track, cursor), &turns) in self.tracks.iter().zip(&mut cursors).zip(&turns) {
                let before = cursor.position;
                track.advance(cursor, turns, &mut fifos);
                has_moved |= cursor.position > before;
            }
        }
        cursors.iter().map(|cursor| cursor.now).fold(Moment::default(), Moment::or_later)
    }
}

impl Track {
    fn advance(&self, cursor: &mut Cursor, turns: usize, fifos: &mut [VecDeque<Moment>]) {
        let (steps, tiles) = (self.tiled.len(), cursor.sent.len());
        loop {
            let (act, tile) = match cursor.position.checked_sub(turns * steps) {
                None => {
                    let act = &self.tiled[cursor.position % steps];
                    (act, (cursor.position / steps).wrapping_sub(act.lag))
                }
                Some(at) if at < self.closing.len() => (&self.closing[at], tiles - 1),
                Some(_) => return,
            };
            if let Some(sent) = cursor.sent.get_mut(tile) {
                if act.hears.iter().any(|&(fifo, _)| fifos[fifo].is_empty()) {
                    return;
                }
                let arrivals = act.hears.iter().filter_map(|&(fifo, delay)| Some(fifos[fifo].pop_front()?.plus(delay)));
                // By symmetry, a rank outside the sample has sent when this one last did.
                let kind = usize::from(act.hears_far);
                let unseen = act.hears_unseen.map(|it| sent[kind].or(sent[1 - kind]).unwrap_or_default().plus(it));
                cursor.now =
                    arrivals.chain(unseen).fold(cursor.now.plus(act.meanwhile), Moment::or_later).plus(act.takes);
                act.tells.iter().for_each(|&fifo| fifos[fifo].push_back(cursor.now));
                for kind in (0..2).filter(|&kind| act.sends[kind]) {
                    sent[kind] = Some(cursor.now);
                }
            }
            cursor.position += 1;
        }
    }
}
