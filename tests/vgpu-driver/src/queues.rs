//! The hardware queues, of which each device has few and which streams therefore share.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::config::{Config, Vendor};
use crate::copy::Transfer;
use crate::module::Launch;

pub type HostFunction = extern "C" fn(usize);

#[derive(Clone)]
pub enum Work {
    Kernel(Arc<Launch>),
    Transfer(Transfer),
    /// A function of the application's, and its argument.
    Host(HostFunction, usize),
    /// Only orders other work.
    Marker,
}

/// Names submitted work. The default counts as finished.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

pub struct Job {
    pub ticket: Ticket,
    pub work: Work,
    after: Vec<Ticket>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    last: Ticket,
}

pub struct Queues {
    queues: Vec<Queue>,
    per_device: usize,
    /// In both vendors' queues a job that waits holds up those behind it. In AMD's, so does one that runs.
    serial: bool,
    /// With the device of each.
    unfinished: BTreeMap<Ticket, usize>,
    issued: u64,
}

impl Queues {
    pub fn new(config: &Config) -> Self {
        Self {
            queues: (0..config.devices * config.queues).map(|_| Queue::default()).collect(),
            per_device: config.queues,
            serial: config.vendor == Vendor::Hip,
            unfinished: BTreeMap::new(),
            issued: 0,
        }
    }

    pub fn push(&mut self, device: usize, queue: usize, work: Work, mut after: Vec<Ticket>) -> Ticket {
        self.issued += 1;
        let ticket = Ticket(self.issued);
        let queue = &mut self.queues[device * self.per_device + queue % self.per_device];
        if self.serial {
            after.push(queue.last);
        }
        queue.last = ticket;
        queue.jobs.push_back(Job { ticket, work, after });
        self.unfinished.insert(ticket, device);
        ticket
    }

    /// Offers `admit` the first job of each queue that may start, and takes those that it accepts.
    pub fn take_ready(&mut self, mut admit: impl FnMut() -> bool) -> Vec<Job> {
        let is_ready = |job: &Job| job.after.iter().all(|ticket| !self.unfinished.contains_key(ticket));
        self.queues.iter_mut().filter_map(|queue| queue.jobs.pop_front_if(|job| is_ready(job) && admit())).collect()
    }

    pub fn finish(&mut self, ticket: Ticket) {
        self.unfinished.remove(&ticket);
    }

    pub fn is_finished(&self, ticket: Ticket) -> bool {
        !self.unfinished.contains_key(&ticket)
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished.is_empty()
    }

    pub fn unfinished(&self, device: Option<usize>) -> Vec<Ticket> {
        let on_device = self.unfinished.iter().filter(|&(_, &on)| device.is_none_or(|device| device == on));
        on_device.map(|(&ticket, _)| ticket).collect()
    }
}
