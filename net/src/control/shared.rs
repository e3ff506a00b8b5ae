//! What the control thread and the application's threads have in common.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{EventfdFlags, eventfd};

use super::link::Link;
use super::message::Cause;
use super::table::Table;
use super::ties::Duty;
use super::{Departure, Handler, Observer};
use crate::Result;
use crate::call::dial::Miss;
use crate::call::listener::Listener;
use crate::parking::Parking;
use crate::regroup::Desk;
use crate::rendezvous::door::Signpost;
use crate::seat::Seat;

/// To the control thread.
pub enum Event {
    Link(Link),
    /// This rank has its links, and enters round 0.
    Seated {
        position: usize,
    },
    /// This rank's value for the next round.
    Value(Vec<u8>),
    Overdue {
        round: u64,
        waited: Duration,
    },
    Break(Cause),
    Withdraw,
    /// With the socket that visitors call.
    Observe(Arc<dyn Observer>, Option<Listener>),
    Post(Vec<u8>),
    Whisper(Vec<u8>),
    /// The process is exiting. Answered by dropping it.
    Farewell(mpsc::Sender<Infallible>),
    /// There is a handler now.
    Serve,
    Advertised(Result<Signpost>),
    Mended {
        duty: Duty,
        peer: usize,
        outcome: Result<Link, Miss>,
    },
    Answered(ThreadId),
}

/// From the control thread.
#[derive(Default)]
pub struct Mail {
    /// Of the round with this number.
    pub outcome: Option<(u64, Vec<u8>)>,
    /// The first round that cannot be finished.
    pub broken: Option<(u64, Cause)>,
    /// By rank, this one included.
    pub departures: BTreeMap<usize, Departure>,
    pub handler: Option<Arc<dyn Handler>>,
}

pub struct Shared {
    pub seat: Seat,
    pub table: OnceLock<Table>,
    pub parking: Parking,
    pub mail: Mutex<Mail>,
    pub delivered: Condvar,
    pub is_closing: AtomicBool,
    pub heartbeat_limit: Option<Duration>,
    /// Whether this thread has stood still, or a link been silent, for half that limit, and harm may have come of it.
    pub was_out_of_touch: AtomicBool,
    /// Written after that.
    pub last_beat: Mutex<Instant>,
    pub desk: Desk,
    pub events: Mutex<Vec<Event>>,
    pub bell: OwnedFd,
}

impl Shared {
    pub fn new(seat: Seat, heartbeat_limit: Option<Duration>) -> Result<Self> {
        Ok(Self {
            seat,
            table: OnceLock::new(),
            parking: Parking::default(),
            mail: Mutex::default(),
            delivered: Condvar::new(),
            is_closing: AtomicBool::new(false),
            heartbeat_limit,
            was_out_of_touch: AtomicBool::new(false),
            last_beat: Mutex::new(Instant::now()),
            desk: Desk::default(),
            events: Mutex::default(),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    /// In a process that has just been resumed, it knows before the control thread does.
    pub fn has_been_out_of_touch(&self) -> bool {
        let since_beat = self.last_beat.lock().elapsed();
        self.heartbeat_limit.is_some_and(|limit| since_beat > limit / 2) || self.was_out_of_touch.load(Relaxed)
    }

    pub fn tell(&self, event: Event) {
        self.events.lock().push(event);
        self.ring();
    }

    pub fn ring(&self) {
        // Writing to an eventfd fails only if its counter is full, and then the thread is awake.
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    pub fn deliver(&self, change: impl FnOnce(&mut Mail)) {
        change(&mut self.mail.lock());
        self.delivered.notify_all();
    }
}
