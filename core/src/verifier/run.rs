//! One call on all ranks, lane after lane.

use super::links::Links;
use super::memory::{Access, Address, Datum, Memory};
use super::order::{Clocks, Event};
use super::program::{Action, Exchange, Program, Script};
use super::values::{Value, Values};
use super::{Blocked, Defect, Flaw, Position, Scenario, Site};
use crate::primitives::output;
use crate::schedule::{Fold, Operand};
use crate::{Collective, Protocol};

pub fn run(program: &Program<'_>, scenario: Scenario, values: &mut Values) -> Result<(), Box<Flaw>> {
    let memory = Memory::new(program, scenario, values);
    let mut call = Call { program, scenario, values, memory, events: Vec::new() };
    let clocks = (0..program.lanes.len()).map(|lane| LaneRun::new(&mut call, lane).run());
    let clocks = clocks.collect::<Result<Vec<_>, _>>()?;
    if program.goal.claim.collective == Collective::Barrier {
        call.check_barrier(&clocks)
    } else {
        call.check_outputs()
    }
}

/// When and where an event is.
#[derive(Clone, Copy)]
struct Moment {
    rank: usize,
    lane: usize,
    position: Position,
    turn: usize,
    tile: usize,
}

impl Moment {
    fn site(&self) -> Site {
        let tile = matches!(self.position, Position::Tiled(_)).then_some(self.tile);
        Site { rank: self.rank, lane: Some(self.lane), step: Some(self.position), tile }
    }
}

/// What the lanes share.
struct Call<'a> {
    program: &'a Program<'a>,
    scenario: Scenario,
    values: &'a mut Values,
    memory: Memory,
    events: Vec<Moment>,
}

impl Call<'_> {
    fn moment(&self, event: Event) -> &Moment {
        &self.events[event.0 as usize]
    }

    fn check_outputs(&self) -> Result<(), Box<Flaw>> {
        let Program { goal, chunks, .. } = *self.program;
        for rank in 0..goal.ranks {
            for chunk in 0..goal.footprint(rank, chunks).output {
                for tile in 0..self.scenario.tiles {
                    self.check_output(rank, chunk, tile).map_err(|defect| {
                        let writer = self.memory.writer(self.memory.of_chunk(rank, output(chunk), tile));
                        let own_step = writer.map(|by| self.moment(by.event).site()).filter(|site| site.rank == rank);
                        own_step.unwrap_or(Site { tile: Some(tile), ..Site::of_rank(rank) }).flaw(defect)
                    })?;
                }
            }
        }
        Ok(())
    }

    fn check_output(&self, rank: usize, chunk: usize, tile: usize) -> Result<(), Defect> {
        let value_on = |rank| self.memory.datum(self.memory.of_chunk(rank, output(chunk), tile)).map(|it| it.value);
        let Some(value) = value_on(rank) else { return Err(Defect::OutputMissing(chunk)) };
        self.values.check_output(value, chunk, self.program.goal.expected(rank, chunk, self.program.chunks))?;
        let claim = self.program.goal.claim;
        if claim.collective == Collective::AllReduce && claim.bits_agree && value_on(0) != Some(value) {
            return Err(Defect::BitsDiffer(chunk));
        }
        Ok(())
    }

    fn check_barrier(&self, lanes: &[Clocks]) -> Result<(), Box<Flaw>> {
        let ranks = 0..self.program.goal.ranks;
        for rank in ranks.clone() {
            if let Some(late) = ranks.clone().find(|&other| !lanes.iter().any(|it| it.has_seen_begin(rank, other))) {
                return Err(Site::of_rank(rank).flaw(Defect::LeavesBarrier(late)));
            }
        }
        Ok(())
    }
}

/// A lane's steps in the order in which they run.
fn unroll<'a>(script: &'a Script<'a>, tiles: usize) -> Vec<(&'a Action<'a>, usize)> {
    let mut steps = Vec::from_iter(script.offer.iter().map(|action| (action, 0)));
    for turn in 0..tiles + script.longest_lag() {
        let has_tile = |action: &&Action<'_>| (action.lag..action.lag + tiles).contains(&turn);
        steps.extend(script.tiled.iter().filter(has_tile).map(|action| (action, turn)));
    }
    steps.extend(script.closing.iter().map(|action| (action, 0)));
    steps
}

/// One lane of all ranks.
struct LaneRun<'a, 'c> {
    call: &'c mut Call<'a>,
    lane: usize,
    ranks: usize,
    links: Links,
    clocks: Clocks,
    /// Of all messages.
    parts: Vec<Option<Datum>>,
    /// By owner and then visitor: the last use of a peer's buffer.
    visits: Vec<Option<(Event, Operand)>>,
    /// Of the current fold.
    sources: Vec<Value>,
}

impl<'a, 'c> LaneRun<'a, 'c> {
    fn new(call: &'c mut Call<'a>, lane: usize) -> Self {
        let Program { goal, is_direct, .. } = *call.program;
        let order_matters = is_direct || goal.claim.collective == Collective::Barrier;
        Self {
            lane,
            ranks: goal.ranks,
            links: Links::new(goal.ranks, call.scenario.room),
            clocks: if order_matters { Clocks::new(goal.ranks) } else { Clocks::untracked() },
            parts: Vec::new(),
            visits: vec![None; if is_direct { goal.ranks * goal.ranks } else { 0 }],
            sources: Vec::new(),
            call,
        }
    }

    /// Returns the clocks as the lanes end.
    fn run(mut self) -> Result<Clocks, Box<Flaw>> {
        let scripts = self.call.program.lanes[self.lane].iter();
        let unrolled = Vec::from_iter(scripts.map(|script| unroll(script, self.call.scenario.tiles)));
        let mut remaining = Vec::from_iter(unrolled.iter().map(Vec::as_slice));
        let mut events_before = None;
        while events_before.replace(self.call.events.len()) != Some(self.call.events.len()) {
            for (rank, steps) in remaining.iter_mut().enumerate() {
                while let &[(action, turn), ref later @ ..] = *steps
                    && self.links.obstacle(rank, action).is_none()
                {
                    let moment = self.moment(rank, action, turn);
                    self.step(action, moment).map_err(|defect| moment.site().flaw(defect))?;
                    *steps = later;
                }
            }
        }
        self.check_all_ended(&remaining)?;
        if let Some((message, receiver)) = self.links.leftover() {
            return Err(self.call.moment(message.sender).site().flaw(Defect::MessageLeft(receiver)));
        }
        self.check_visits()?;
        Ok(self.clocks)
    }

    fn moment(&self, rank: usize, action: &Action<'_>, turn: usize) -> Moment {
        Moment { rank, lane: self.lane, position: action.position, turn, tile: turn.saturating_sub(action.lag) }
    }

    fn check_all_ended(&self, remaining: &[&[(&Action<'_>, usize)]]) -> Result<(), Box<Flaw>> {
        let Some(mut rank) = remaining.iter().position(|steps| !steps.is_empty()) else { return Ok(()) };
        let mut chain = Vec::<Blocked>::new();
        while let Some(&(action, turn)) = remaining[rank].first()
            && chain.iter().all(|blocked| blocked.site.rank != rank)
        {
            let (need, peer) = self.links.obstacle(rank, action).expect("a step that can run has run");
            chain.push(Blocked { site: self.moment(rank, action, turn).site(), need, peer });
            rank = peer;
        }
        Err(chain[0].site.flaw(Defect::Deadlock(chain)))
    }

    /// The offers put every visit after its owner's begin. This puts them before its end.
    fn check_visits(&self) -> Result<(), Box<Flaw>> {
        for (index, &visit) in self.visits.iter().enumerate() {
            if let Some((event, operand)) = visit
                && !self.clocks.has_seen(index / self.ranks, index % self.ranks, event)
            {
                return Err(self.call.moment(event).site().flaw(Defect::OutlivesCall(operand)));
            }
        }
        Ok(())
    }

    fn step(&mut self, action: &Action<'_>, now: Moment) -> Result<(), Defect> {
        let event = Event(self.call.events.len() as u32);
        self.call.events.push(now);
        for &Exchange { peer, parts: taken, .. } in &action.takes {
            let message = self.links.take(peer, now.rank);
            if message.parts.len() != taken {
                let sender = self.call.moment(message.sender).site();
                return Err(Defect::PartsDiffer { sender, sent: message.parts.len(), taken });
            }
        }
        for &Exchange { peer, parts, .. } in &action.sends {
            let start = self.parts.len();
            self.parts.resize(start + parts, None);
            self.links.send(now.rank, peer, event, start..start + parts);
        }

        // An executor need not keep a step's folds together, so a message orders them only if all have a part in it.
        // Packets pass without a fence and order nothing.
        let rank = now.rank;
        let is_fenced = self.call.program.protocol == Protocol::Simple;
        let is_bare = |exchange: &Exchange| exchange.parts == 0;
        let is_whole = |exchange: &Exchange| is_fenced && exchange.parts > 0 && exchange.folds == action.folds.len();
        let is_partial = |exchange: &Exchange| is_fenced && exchange.parts > 0 && exchange.folds < action.folds.len();
        self.publish(rank, &action.takes, &[], is_bare);
        self.learn(rank, &action.takes, &[], is_bare);
        self.publish(rank, &action.takes, &action.sends, is_partial);
        self.learn(rank, &action.takes, &action.sends, is_whole);
        if self.clocks.are_tracked() {
            self.clocks.tick(rank, event);
        }
        for (index, fold) in action.folds.iter().enumerate() {
            self.fold(fold, action.scales, &now, Access { event, fold: index as u32 })?;
        }
        self.publish(rank, &action.takes, &action.sends, is_whole);
        self.learn(rank, &action.takes, &action.sends, is_partial);
        self.publish(rank, &[], &action.sends, is_bare);
        self.learn(rank, &[], &action.sends, is_bare);
        Ok(())
    }

    /// Puts the rank's clock on the chosen messages that it sends, and on the credits for those that it takes.
    fn publish(&mut self, rank: usize, takes: &[Exchange], sends: &[Exchange], chosen: impl Fn(&Exchange) -> bool) {
        if self.clocks.are_tracked() && takes.iter().chain(sends).any(&chosen) {
            let snapshot = self.clocks.snapshot(rank);
            for take in takes.iter().filter(|it| chosen(it)) {
                self.links.last_taken(take.peer, rank).freed_after = snapshot.clone();
            }
            for send in sends.iter().filter(|it| chosen(it)) {
                self.links.last_sent(rank, send.peer).sent_after = snapshot.clone();
            }
        }
    }

    /// Joins the clocks on the chosen messages that the rank takes, and on the credits for those that it sends.
    fn learn(&mut self, rank: usize, takes: &[Exchange], sends: &[Exchange], chosen: impl Fn(&Exchange) -> bool) {
        if self.clocks.are_tracked() {
            for take in takes.iter().filter(|it| chosen(it)) {
                self.clocks.join(rank, std::mem::take(&mut self.links.last_taken(take.peer, rank).sent_after));
            }
            for send in sends.iter().filter(|it| chosen(it)) {
                self.clocks.join(rank, self.links.take_credit(rank, send.peer));
            }
        }
    }

    fn fold(&mut self, fold: &Fold, scales: bool, now: &Moment, access: Access) -> Result<(), Defect> {
        self.sources.clear();
        for &operand in &fold.sources {
            let Datum { value, extent } = self.read(operand, now, access)?;
            if !self.call.program.goal.lengths_agree(fold.extent, extent as usize) {
                return Err(Defect::LengthsDiffer { extent: fold.extent, operand, actual: extent as usize });
            }
            self.sources.push(value);
        }
        let datum =
            Datum { value: self.call.values.fold(&self.sources, scales, now.rank)?, extent: fold.extent as u32 };
        let copied_from = if fold.sources.len() == 1 && !scales { self.address(fold.sources[0], now) } else { None };
        for &operand in &fold.destinations {
            if let Operand::Fifo { peer, part } = operand {
                self.parts[self.links.last_sent(now.rank, peer).parts.start + part] = Some(datum);
            } else if let Some(at) = self.address(operand, now).filter(|&at| Some(at) != copied_from) {
                let memory = &self.call.memory;
                for earlier in memory.writer(at).into_iter().chain(memory.readers(at)) {
                    self.check_order(earlier, access, operand, now)?;
                }
                self.note_visit(operand, now, access);
                self.call.memory.write(at, datum, access);
            }
        }
        Ok(())
    }

    fn read(&mut self, operand: Operand, now: &Moment, access: Access) -> Result<Datum, Defect> {
        let (datum, tile) = if let Operand::Fifo { peer, part } = operand {
            let message = self.links.last_taken(peer, now.rank);
            (self.parts[message.parts.start + part], self.call.moment(message.sender).tile)
        } else {
            let at = self.address(operand, now).expect("only a part of a message has no address");
            let (datum, writer) = (self.call.memory.datum(at), self.call.memory.writer(at));
            writer.map_or(Ok(()), |writer| self.check_order(writer, access, operand, now))?;
            self.note_visit(operand, now, access);
            self.call.memory.note_read(at, access);
            match (operand, writer.map(|writer| self.call.moment(writer.event))) {
                (Operand::Scratch(_), Some(written)) => (datum.filter(|_| written.turn == now.turn), written.tile),
                _ => (datum, now.tile),
            }
        };
        match datum {
            None => Err(Defect::Uninitialised(operand)),
            Some(_) if tile != now.tile => Err(Defect::WrongTile { operand, actual: tile }),
            Some(datum) => Ok(datum),
        }
    }

    fn address(&self, operand: Operand, now: &Moment) -> Option<Address> {
        match operand {
            Operand::Local(chunk) => Some(self.call.memory.of_chunk(now.rank, chunk, now.tile)),
            Operand::Peer(peer, chunk) => Some(self.call.memory.of_chunk(peer, chunk, now.tile)),
            Operand::Scratch(index) => Some(self.call.memory.of_scratch(now.rank, self.lane, index)),
            Operand::Fifo { .. } => None,
        }
    }

    fn note_visit(&mut self, operand: Operand, now: &Moment, access: Access) {
        if let Operand::Peer(owner, _) = operand {
            self.visits[owner * self.ranks + now.rank] = Some((access.event, operand));
        }
    }

    /// For two accesses to the same memory, of which one at least writes.
    fn check_order(&self, earlier: Access, access: Access, operand: Operand, now: &Moment) -> Result<(), Defect> {
        let then = self.call.moment(earlier.event);
        if earlier.event == access.event && earlier.fold != access.fold {
            Err(Defect::FoldsRace(operand))
        } else if then.lane != now.lane || !self.clocks.has_seen(now.rank, then.rank, earlier.event) {
            Err(Defect::Race { operand, other: then.site() })
        } else {
            Ok(())
        }
    }
}
