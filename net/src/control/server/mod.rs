//! The control thread's loop.

mod calls;
mod errands;
mod links;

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
use super::message::{Cause, Note};
use super::requests::Requests;
use super::shared::{Event, Shared};
use super::ties::Ties;
use crate::call::gate::Gate;
use crate::call::listener::Listener;
use crate::patience::{Ready, Watch};
use crate::rendezvous::door::Door;
use crate::seat::Seat;
use crate::{Error, Result};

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
}
