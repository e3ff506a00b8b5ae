//! The supervisor's view of one job's workers.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyccl_cli::harness::Process;
use anyccl_vgpu::{Dispatch, VirtualGpu};
use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};

use crate::ROLE;
use crate::layout::Layout;
use crate::machines::{INTERFACE, Machines};
use crate::messages::{Assignment, Event, Name, Order};

/// A wait that lasts so long is a hang.
pub const HANG: Duration = Duration::from_secs(45);
/// So many lines are shown after a failure.
const JOURNAL_LINES: usize = 120;

pub type Slots = BTreeSet<usize>;
/// A worker's serial, and its next line unless it has ended.
type Line = (usize, Option<String>);

#[derive(Debug, PartialEq)]
pub enum State {
    Busy,
    Idle,
    /// With the rounds that it has finished since they were last reset.
    Member {
        name: Name,
        ranks: usize,
        rounds: usize,
    },
    Shrinking,
}

struct Worker {
    process: Process,
    /// Tells its lines from those of the slot's earlier workers.
    serial: usize,
    state: State,
}

pub struct Job<'a> {
    pub machines: &'a Machines,
    pub layout: Layout,
    pub heartbeat_limit: Duration,
    pub checked_batches: usize,
    /// Whether a rank of this communicator may have been out of touch, after which only a majority goes on.
    pub is_shaken: bool,
    /// By slot.
    workers: Vec<Option<Worker>>,
    started_workers: usize,
    lines: (Sender<Line>, Receiver<Line>),
    /// By communicator, the one that it has shrunk to.
    successors: HashMap<Name, Name>,
    digests: HashMap<(Name, u64), Vec<u64>>,
    journal: VecDeque<String>,
    began: Instant,
    is_verbose: bool,
}

impl<'a> Job<'a> {
    pub fn start(machines: &'a Machines, layout: Layout, heartbeat_limit: Duration, is_verbose: bool) -> Result<Self> {
        let mut job = Self {
            machines,
            workers: (0..layout.slots()).map(|_| None).collect(),
            layout,
            heartbeat_limit,
            checked_batches: 0,
            is_shaken: false,
            started_workers: 0,
            lines: mpsc::channel(),
            successors: HashMap::new(),
            digests: HashMap::new(),
            journal: VecDeque::new(),
            began: Instant::now(),
            is_verbose,
        };
        job.replace_the_dead().map(|()| job)
    }

    /// An error gets the last things that happened.
    pub fn conduct<R>(mut self, body: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        body(&mut self).inspect_err(|_| eprintln!("{}", self.journal.iter().format("\n")))
    }

    pub fn note(&mut self, line: String) {
        let line = format!("{:9.3} {line}", self.began.elapsed().as_secs_f64());
        if self.is_verbose {
            return println!("{line}");
        }
        self.journal.drain(..self.journal.len().saturating_sub(JOURNAL_LINES));
        self.journal.push_back(line);
    }

    pub fn replace_the_dead(&mut self) -> Result<()> {
        let dead = self.workers.iter().positions(Option::is_none).collect_vec();
        dead.iter().try_for_each(|&slot| self.start_worker(slot))?;
        self.wait_until("the workers' start", |job| dead.iter().all(|&slot| job.state(slot) == Some(&State::Idle)))
    }

    fn start_worker(&mut self, slot: usize) -> Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        command.env(ROLE, "worker").env("NCCL_SOCKET_IFNAME", format!("={INTERFACE}")).env_remove("NCCL_COMM_ID");
        if self.layout.has_gpus() {
            let gpus = VirtualGpu::both().dispatch(Dispatch::Switch).devices(4).multiprocessors(4);
            command.envs(gpus.seed(self.layout.seed >> 32).environment()?);
        }
        self.machines.place(&mut command, self.layout.machines[slot])?;
        self.started_workers += 1;
        let (serial, lines) = (self.started_workers, self.lines.0.clone());
        let mut process = Process::spawn(command, move |line| drop(lines.send((serial, line))))?;
        let assignment = Assignment { layout: self.layout.clone(), slot, heartbeat_limit: self.heartbeat_limit };
        process.tell((serde_json::to_string(&assignment)? + "\n").as_bytes())?;
        self.workers[slot] = Some(Worker { process, serial, state: State::Busy });
        Ok(())
    }

    pub fn state(&self, slot: usize) -> Option<&State> {
        self.workers[slot].as_ref().map(|worker| &worker.state)
    }

    pub fn all(&self) -> Slots {
        (0..self.workers.len()).collect()
    }

    pub fn members(&self) -> Slots {
        self.all().into_iter().filter(|&slot| matches!(self.state(slot), Some(State::Member { .. }))).collect()
    }

    pub fn order(&mut self, slot: usize, order: &Order) -> Result<()> {
        let line = serde_json::to_string(order)? + "\n";
        self.note(format!("{slot} <- {}", format!("{order:?}").split(" {").next().unwrap_or_default()));
        let worker = self.workers[slot].as_mut().context("the worker is dead")?;
        if matches!(order, Order::Join { .. }) {
            worker.state = State::Busy;
        }
        Ok(worker.process.tell(line.as_bytes())?)
    }

    pub fn kill(&mut self, slot: usize) {
        self.note(format!("{slot} is killed"));
        self.workers[slot] = None;
    }

    pub fn signal(&mut self, slot: usize, signal: Signal) -> Result<()> {
        self.note(format!("{slot} gets {signal:?}"));
        let pid = self.workers[slot].as_ref().and_then(|worker| Pid::from_raw(worker.process.id() as i32));
        Ok(kill_process(pid.context("the worker is dead")?, signal)?)
    }

    /// Takes note of the next line, and returns it if it is an event.
    fn hear(&mut self, awaited: &str, deadline: Instant) -> Result<Option<(usize, Event)>> {
        let heard =
            deadline.checked_duration_since(Instant::now()).and_then(|left| self.lines.1.recv_timeout(left).ok());
        let Some((serial, line)) = heard else {
            let workers = self.workers.iter().map(|it| it.as_ref().map(|worker| (worker.process.id(), &worker.state)));
            bail!("a hang in {awaited}: {:?}", workers.format(", "));
        };
        let slot = self.workers.iter().position(|worker| worker.as_ref().is_some_and(|it| it.serial == serial));
        let Some((slot, worker)) = slot.and_then(|slot| Some((slot, self.workers[slot].as_mut()?))) else {
            return Ok(None);
        };
        let Some(line) = line else { bail!("worker {slot} has ended with {}", worker.process.wait()?) };
        let Ok(event) = serde_json::from_str(&line) else {
            // The indented ones are each rank's report on a failure.
            if self.is_verbose || !line.starts_with(' ') {
                self.note(format!("{slot}: {line}"));
            }
            return Ok(None);
        };
        match (&event, &mut worker.state) {
            (Event::Checked { name, round, digests }, State::Member { rounds, .. }) => {
                (*rounds, self.checked_batches) = (*rounds + 1, self.checked_batches + digests.len());
                let first = self.digests.entry((*name, *round)).or_insert_with(|| digests.clone());
                ensure!(first == digests, "the ranks' results differ in their bits, in round {round} of {name}");
                return Ok(Some((slot, event)));
            }
            (&Event::Joined { name, ranks, shrunk_from }, state) => {
                (*state, self.is_shaken) = (State::Member { name, ranks, rounds: 0 }, false);
                let first = shrunk_from.map_or(name, |parent| *self.successors.entry(parent).or_insert(name));
                ensure!(first == name, "worker {slot} has shrunk to {name}, and others to {first}");
            }
            (Event::Idle(_), state) => *state = State::Idle,
            (Event::Shrinking(_), state) => *state = State::Shrinking,
            (Event::Invited(_) | Event::Cycling, _) => return Ok(Some((slot, event))),
            _ => {}
        }
        self.note(format!("{slot} -> {event:?}"));
        Ok(Some((slot, event)))
    }

    pub fn wait_until(&mut self, awaited: &str, holds: impl Fn(&Self) -> bool) -> Result<()> {
        let deadline = Instant::now() + HANG + 10 * self.heartbeat_limit;
        while !holds(self) {
            self.hear(awaited, deadline)?;
        }
        Ok(())
    }

    /// The first event that `pick` makes something of.
    pub fn wait_for<R>(&mut self, awaited: &str, pick: impl Fn(Event) -> Option<R>) -> Result<R> {
        let deadline = Instant::now() + HANG + 10 * self.heartbeat_limit;
        loop {
            if let Some(picked) = self.hear(awaited, deadline)?.and_then(|(_, event)| pick(event)) {
                return Ok(picked);
            }
        }
    }

    /// Until each of these is dead, idle, or has made new calls in a communicator of just those who are neither.
    pub fn settle(&mut self, slots: &Slots) -> Result<()> {
        for worker in self.workers.iter_mut().flatten() {
            if let State::Member { rounds, .. } = &mut worker.state {
                *rounds = 0;
            }
        }
        self.wait_until("settling", |job| {
            let active = slots.iter().filter_map(|&slot| job.state(slot)).filter(|state| **state != State::Idle);
            let name = |state: &State| match *state {
                State::Member { name, ranks, rounds: 1.. } if ranks == active.clone().count() => Some(name),
                _ => None,
            };
            active.clone().all(|state| name(state).is_some()) && active.clone().map(name).all_equal()
        })
    }
}
