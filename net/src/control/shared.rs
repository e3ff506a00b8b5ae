//! What the control thread and the application's threads have in common.

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::thread::ThreadId;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::event::{EventfdFlags, eventfd};

use super::Handler;
use super::link::Link;
use super::message::Cause;
use super::news::Duty;
use super::table::Table;
use crate::Result;
use crate::call::dial::Miss;
use crate::parking::Parking;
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
    /// In the order in which they became known.
    pub departed: Vec<usize>,
    pub handler: Option<Arc<dyn Handler>>,
}

pub struct Shared {
    pub seat: Seat,
    pub table: OnceLock<Table>,
    pub parking: Parking,
    pub mail: Mutex<Mail>,
    pub delivered: Condvar,
    pub is_closing: AtomicBool,
    pub events: Mutex<Vec<Event>>,
    pub bell: OwnedFd,
}

impl Shared {
    pub fn new(seat: Seat) -> Result<Self> {
        Ok(Self {
            seat,
            table: OnceLock::new(),
            parking: Parking::default(),
            mail: Mutex::default(),
            delivered: Condvar::new(),
            is_closing: AtomicBool::new(false),
            events: Mutex::default(),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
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
