//! The control thread's loop.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::PollFlags;

use super::board::{Board, Departure};
use super::exit;
use super::gather::Gather;
use super::heartbeat::Heartbeat;
use super::link::{Link, Role, say_all};
use super::message::{Cause, Note, Opening};
use super::requests::{Request, Requests};
use super::shared::{Event, Shared};
use super::ties::{Duty, Mending, Ties};
use crate::call::dial::Miss;
use crate::call::gate::{Call, Gate};
use crate::call::handshake::Header;
use crate::call::listener::Listener;
use crate::call::wire::{MAX_FRAME, Wire, decode, encode};
use crate::id::Venue;
use crate::patience::{Patience, Ready, Watch};
use crate::rendezvous::door::{self, Door, Verdict};
use crate::seat::{Contact, Seat};
use crate::status::Visitor;
use crate::{Error, Result};

/// How long a peer may take to answer a call that mends a link.
const MEND_LIMIT: Duration = Duration::from_secs(30);
/// A lack of descriptors that lasts so long fails a join.
const SHORTAGE_LIMIT: Duration = Duration::from_secs(2);

/// Dropping it ends the thread, and so tells the peers that the rank has left.
pub struct Service {
    pub shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Service {
    pub fn start(seat: Seat, listeners: Vec<Listener>, heartbeat_limit: Option<Duration>) -> Result<Self> {
        let door = (seat.rank == 0).then(|| Door::open(&seat)).transpose()?;
        let shared = Arc::new(Shared::new(seat, heartbeat_limit)?);
        exit::enrol(&shared);
        let server = Server {
            listeners,
            door,
            gate: Gate::default(),
            links: Vec::new(),
            gather: Gather::new(shared.clone()),
            board: Board::new(shared.clone()),
            ties: Ties::new(shared.seat.rank),
            heartbeat: heartbeat_limit.map(Heartbeat::new),
            visitors: None,
            is_leaving: false,
            requests: Requests::default(),
            errands: Vec::new(),
            has_joined: false,
            shared: shared.clone(),
        };
        let thread = thread::Builder::new().name("anyccl-control".into()).spawn(|| server.run())?;
        Ok(Self { shared, thread: Some(thread) })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Relaxed);
        self.shared.ring();
        self.thread.take().map(JoinHandle::join);
    }
}

struct Server {
    shared: Arc<Shared>,
    listeners: Vec<Listener>,
    door: Option<Door>,
    gate: Gate,
    links: Vec<Link>,
    gather: Gather,
    board: Board,
    ties: Ties,
    heartbeat: Option<Heartbeat>,
    visitors: Option<Listener>,
    /// Whether the links have had a farewell.
    is_leaving: bool,
    requests: Requests,
    /// Threads that dial, so that this one never waits for a peer.
    errands: Vec<JoinHandle<()>>,
    has_joined: bool,
}

impl Server {
    fn run(mut self) {
        if let Err(error) = self.advertise() {
            self.fail_join(&error);
        }
        while !self.shared.is_closing.load(Relaxed) {
            if let Err(error) = self.turn() {
                log::warn!("rank {}: {error}", self.shared.seat.rank);
                self.fail_join(&error);
                // The likely cause, a lack of descriptors or memory, may pass.
                thread::sleep(Duration::from_millis(100));
            }
        }
        self.close();
    }

    fn close(mut self) {
        self.take_events();
        self.errands.iter().for_each(|errand| errand.thread().unpark());
        // A peer that hears of the departure may count on the handler having let go of its memory.
        self.requests.finish();
        self.post_last_words();
        let handler = self.shared.mail.lock().handler.take();
        drop((handler, self.board.observer.take(), self.door.take(), self.visitors.take()));
        // Before a caller is refused, who would not know why.
        self.say_farewell();
        drop((self.listeners, self.gate, self.requests));
        for link in self.links {
            // Ends it even if a child that is about to `exec` still holds the descriptor.
            let _ = rustix::net::shutdown(&link.wire, rustix::net::Shutdown::Write);
        }
        self.errands.into_iter().for_each(|errand| drop(errand.join()));
    }

    fn post_last_words(&mut self) {
        if let Some(words) = self.board.observer.as_ref().map(|observer| observer.last_words()) {
            self.board.post(&words);
        }
    }

    fn pass_on_left_behind(&mut self, mut ranks: Vec<usize>) {
        let mut records = self.shared.desk.records.lock();
        ranks.retain(|&rank| records.left_behind.insert(rank));
        if !ranks.is_empty() {
            say_all(self.links.iter_mut(), &Note::LeftBehind(ranks));
        }
    }

    fn say_farewell(&mut self) {
        self.is_leaving = true;
        let left_behind = self.shared.desk.records.lock().not_in_successor.clone();
        self.pass_on_left_behind(left_behind);
        say_all(self.links.iter_mut(), &Note::Farewell);
        self.board.spread(&mut self.links);
    }

    fn turn(&mut self) -> Result<()> {
        let ready = self.wait()?;
        if ready.has(&self.shared.bell) {
            rustix::io::read(&self.shared.bell, &mut [0; 8])?;
            self.take_events();
        }
        for index in (0..self.links.len()).rev() {
            if ready.has(&self.links[index].wire) {
                self.attend_link(index);
            }
        }
        for call in self.take_calls(&ready) {
            self.answer(call);
        }
        self.admit_visitor(&ready);
        self.gather.advance(&mut self.links);
        self.drop_the_silent();
        self.mend();
        self.board.spread_if_due(&mut self.links);
        match self.gate.shortage.take_if(|shortage| shortage.since.elapsed() > SHORTAGE_LIMIT) {
            Some(shortage) => Err(shortage.error.into()),
            None => Ok(()),
        }
    }

    fn wait(&self) -> Result<Ready> {
        let mut watch = Watch::default();
        watch.add(self.shared.bell.as_fd(), PollFlags::IN);
        self.links.iter().for_each(|link| link.wire.watch(&mut watch));
        let entries = self.links.iter().filter(|link| link.role == Role::Entry).count();
        let listeners = self.listeners.iter().chain(self.door.iter().flat_map(|door| &door.listeners));
        self.gate.watch(&mut watch, listeners, entries + self.requests.count());
        watch.wake_by(self.gather.alarm());
        self.visitors.iter().for_each(|listener| watch.add(listener.as_fd(), PollFlags::IN));
        watch.wake_by(self.board.alarm(&self.links));
        watch.wake_by(self.ties.alarm());
        watch.wake_by(self.heartbeat.as_ref().and_then(Heartbeat::alarm));
        watch.wait()
    }

    fn admit_visitor(&mut self, ready: &Ready) {
        match (
            self.visitors.as_ref().filter(|&listener| ready.has(listener)).map(Listener::accept),
            &self.board.observer,
        ) {
            (Some(Ok(Some(wire))), Some(observer)) => observer.visit(Visitor(wire)),
            // The caller that there is no room for would keep this thread awake.
            (Some(Err(_)), _) => self.visitors = None,
            _ => {}
        }
    }

    fn drop_the_silent(&mut self) {
        let silent = self.heartbeat.as_mut().map(|heartbeat| heartbeat.beat(&mut self.links, &self.shared));
        for (peer, limit) in silent.into_iter().flatten() {
            self.accuse(peer, Departure::Silent(limit));
        }
        let is_silent = |board: &Board, link: &Link| matches!(board.departure(link.peer), Some(Departure::Silent(_)));
        let mut dropped: Vec<_> = self.links.extract_if(.., |link| is_silent(&self.board, link)).collect();
        // Should it come back, it learns why its links have ended.
        self.board.spread(&mut dropped);
        for link in dropped.iter().filter(|link| link.is_in_tree()) {
            let cause = self.board.departure(link.peer).map(|departure| Cause::of_departure(link.peer, departure));
            cause.into_iter().for_each(|cause| self.gather.break_now(cause, &mut self.links));
        }
    }

    /// The word of a rank that the others have given up counts for nothing.
    fn accuse(&mut self, peer: usize, departure: Departure) {
        if !self.board.is_gone(self.shared.seat.rank) {
            self.board.note_departure(peer, departure);
        }
    }

    fn take_events(&mut self) {
        let events = std::mem::take(&mut *self.shared.events.lock());
        events.into_iter().for_each(|event| self.handle(event));
    }

    fn handle(&mut self, event: Event) {
        let rank = self.shared.seat.rank;
        match event {
            Event::Link(link) => self.add_link(link),
            Event::Seated { position } => {
                if rank != 0 {
                    self.links
                        .extract_if(.., |link| link.role == Role::Entry)
                        .for_each(|mut link| link.say(&Note::Unlink));
                }
                self.gather.begin(position);
                self.close_spent_door();
            }
            Event::Value(value) => self.gather.add_own(value),
            Event::Overdue { round, waited } => self.hurry(round, waited),
            Event::Break(cause) => self.gather.break_now(cause, &mut self.links),
            Event::Withdraw => {
                self.gather.break_now(Cause::Departed(rank), &mut self.links);
                self.board.note_departure(rank, Departure::Withdrew);
            }
            Event::Observe(observer, visitors) => {
                self.board.observe(observer);
                self.visitors = visitors;
            }
            Event::Post(bulletin) => self.board.post(&bulletin),
            Event::Whisper(body) => {
                // Whispers would pile up for a peer that is stopped.
                say_all(self.links.iter_mut().filter(|link| link.wire.is_flushed()), &Note::Whisper(&body));
            }
            Event::Farewell(_unfinished) => {
                self.post_last_words();
                self.say_farewell();
            }
            Event::Serve => self.requests.start(&self.shared),
            Event::Answered(thread) => self.requests.reap(thread),
            Event::Advertised(Ok(signpost)) => {
                if let Some(door) = &mut self.door {
                    door.put_up(signpost);
                }
            }
            Event::Advertised(Err(Error::GivenUp)) => {}
            Event::Advertised(Err(error)) => self.fail_join(&error),
            Event::Mended { duty, peer, outcome } => self.take_mended(duty, peer, outcome),
        }
    }

    fn fail_join(&mut self, error: &Error) {
        if self.gather.round == 0 {
            self.gather.break_now(Cause::of(self.shared.seat.rank, error), &mut self.links);
        }
    }

    fn hurry(&mut self, round: u64, waited: Duration) {
        match self.door.as_ref().map(Door::missing).filter(|missing| !missing.is_empty()) {
            Some(missing) => self.fail_join(&Error::Timeout { missing, waited }),
            None => self.gather.hurry(round, waited, &mut self.links),
        }
    }

    fn add_link(&mut self, mut link: Link) {
        link.say(if self.is_leaving { &Note::Farewell } else { &Note::Alive });
        self.gather.brief(&mut link);
        self.links.push(link);
    }

    fn attend_link(&mut self, index: usize) {
        // Reading tells whether it is broken.
        let _ = self.links[index].wire.flush();
        let end = loop {
            match self.links[index].wire.try_receive(MAX_FRAME) {
                Ok(None) => return,
                Ok(Some(frame)) => match self.hear(index, &frame) {
                    Ok(true) => {}
                    Ok(false) => return drop(self.links.swap_remove(index)),
                    Err(error) => break error,
                },
                Err(error) => break error.into(),
            }
        };
        let (link, rank) = (self.links.swap_remove(index), self.shared.seat.rank);
        log::debug!("rank {rank} has lost its link to rank {}: {end}", link.peer);
        if link.is_in_tree() {
            let culprit = if self.board.is_gone(rank) { rank } else { link.peer };
            let departure = self.board.departure(culprit).map_or(link.ending, |known| known.max(link.ending));
            self.gather.break_now(Cause::of_departure(culprit, departure), &mut self.links);
        }
        self.accuse(link.peer, link.ending);
    }

    /// False if the link ends.
    fn hear(&mut self, index: usize, frame: &[u8]) -> Result<bool> {
        let (ranks, link) = (self.shared.seat.ranks, &mut self.links[index]);
        (link.quiet_beats, link.ending) = (0, link.ending.max(Departure::Died));
        match (decode(frame)?, link.role) {
            (Note::Values { round, values }, Role::Child) => self.gather.add(round, values)?,
            (Note::Outcome(outcome), Role::Parent) => self.gather.conclude(outcome, &mut self.links)?,
            (Note::Received, Role::Child) => link.owes_receipt = false,
            (Note::Overdue { round, waited }, _) => self.hurry(round, waited),
            (Note::Broken { round, cause }, _) if cause.is_within(ranks) => {
                self.gather.break_from(round, cause, &mut self.links);
            }
            (Note::News(items), _) if items.iter().all(|item| item.rank < ranks) => self.board.hear(items, link),
            (Note::Whisper(body), _) => self.board.observer.iter().for_each(|observer| observer.whisper(body)),
            (Note::Ping, _) => link.say(&Note::Alive),
            (Note::Alive, _) => {}
            (Note::Farewell, _) => link.ending = Departure::Left,
            (Note::LeftBehind(all), _) if all.iter().all(|&rank| rank < ranks) => self.pass_on_left_behind(all),
            (Note::Unlink, Role::Entry | Role::Neighbour) => return Ok(false),
            _ => return Err(Error::NONSENSE),
        }
        Ok(true)
    }

    fn take_calls(&mut self, ready: &Ready) -> Vec<Call> {
        let seat = &self.shared.seat;
        let secrets = |header: &Header| {
            let is_here =
                header.instance == seat.contact.instance || header.instance == door::INSTANCE && self.door.is_some();
            (is_here && header.name == seat.id.name && header.to == seat.rank).then_some(seat.id.secret)
        };
        let listeners = self.listeners.iter().chain(self.door.iter().flat_map(|door| &door.listeners));
        self.gate.turn(ready, listeners, &secrets)
    }

    fn answer(&mut self, Call { header: Header { from: peer, .. }, opening, mut wire }: Call) {
        match decode(&opening) {
            Ok(Opening::Arrival { ranks, contact }) if peer < ranks => self.admit(peer, ranks, contact, wire),
            _ if peer >= self.shared.seat.ranks => {}
            Ok(Opening::Child) => self.add_link(Link::new(peer, Role::Child, wire)),
            Ok(Opening::Neighbour) => self.add_link(Link::new(peer, Role::Neighbour, wire)),
            Ok(Opening::Request(body)) => self.requests.add(Request { peer, body: body.to_vec(), wire }, &self.shared),
            Ok(Opening::Socket { tag }) if !wire.is_unix() => {
                self.shared.parking.offer(self.shared.seat.rank, (peer, tag), wire);
            }
            Ok(Opening::Question(question)) => {
                // It fits an empty socket.
                wire.post(&self.board.observer.as_ref().map_or(Vec::new(), |observer| observer.answer(peer, question)));
            }
            Ok(Opening::Regroup(body))
                if let Ok(reply) = self.shared.desk.answer(self.shared.seat.rank, peer, body) =>
            {
                wire.post(&reply);
            }
            _ => log::debug!("rank {peer} has opened a call with nonsense"),
        }
    }

    fn admit(&mut self, peer: usize, ranks: usize, contact: Contact, mut wire: Wire) {
        let Some(door) = &mut self.door else { return };
        let was_full = door.is_full();
        let verdict = door.admit(peer, ranks, contact);
        wire.post(&encode(&verdict));
        match verdict {
            Verdict::Admitted(_) => self.add_link(Link::new(peer, Role::Entry, wire)),
            Verdict::OtherSize(_) if !was_full => {
                self.gather.break_now(Cause::OtherSize { peer, theirs: ranks }, &mut self.links);
            }
            Verdict::OtherSize(_) | Verdict::RankTaken => {}
        }
        self.close_spent_door();
    }

    /// A fixed address is free for the next communicator before any rank has finished joining this one. Any other door
    /// stays, to refuse a second holder of a rank.
    fn close_spent_door(&mut self) {
        if matches!(self.shared.seat.id.venue, Venue::Fixed(_)) {
            self.door.take_if(|door| door.is_full());
        }
    }

    fn send_on_errand(&mut self, errand: impl FnOnce(&Shared) -> Event + Send + 'static) -> Result<()> {
        self.errands.extract_if(.., |errand| errand.is_finished()).for_each(|errand| drop(errand.join()));
        let shared = self.shared.clone();
        self.errands
            .push(thread::Builder::new().name("anyccl-dial".into()).spawn(move || shared.tell(errand(&shared)))?);
        Ok(())
    }

    fn advertise(&mut self) -> Result<()> {
        if self.door.as_ref().is_none_or(Door::is_full) {
            return Ok(());
        }
        self.send_on_errand(|shared| {
            let is_needless = || shared.is_closing.load(Relaxed) || shared.table.get().is_some();
            Event::Advertised(door::advertise(&shared.seat, Patience::new(Duration::MAX, &is_needless)))
        })
    }

    fn mend(&mut self) {
        let shared = self.shared.clone();
        let Some(table) = shared.table.get() else { return };
        if !std::mem::replace(&mut self.has_joined, true) {
            self.ties.tie_up(table);
        }
        for duty in [Duty::Tree, Duty::Ring] {
            let Some(peer) = self.ties.next_call(duty, table, &self.board) else { continue };
            let contact = table.rows[peer].contact.clone();
            let errand = move |shared: &Shared| {
                let is_closing = || shared.is_closing.load(Relaxed);
                let patience = Patience::new(MEND_LIMIT, &is_closing);
                Event::Mended {
                    duty,
                    peer,
                    outcome: Link::open(&shared.seat, peer, &contact, Role::Neighbour, patience),
                }
            };
            if let Err(error) = self.send_on_errand(errand) {
                self.take_mended(duty, peer, Err(error.into()));
            }
        }
    }

    fn take_mended(&mut self, duty: Duty, peer: usize, outcome: Result<Link, Miss>) {
        let rank = self.shared.seat.rank;
        let result = match outcome {
            Ok(link) => {
                self.add_link(link);
                Mending::Linked
            }
            // Whatever objects to the secret or the version has taken over the peer's port.
            Err(Miss::Gone | Miss::Refused(_) | Miss::Failed(Error::WrongSecret | Error::Version { .. })) => {
                Mending::Gone
            }
            Err(miss @ Miss::Unreachable(_)) => {
                log::warn!("{}", miss.into_error(rank, peer));
                Mending::Unreachable
            }
            Err(Miss::Failed(error)) => {
                log::debug!("rank {rank} cannot link to rank {peer} now: {error}");
                Mending::Postponed
            }
        };
        self.ties.mended(duty, peer, result, &mut self.board);
    }
}
