//! A process that is one rank at a time. It makes calls until one fails, shrinks, and goes on.

use std::convert::Infallible;
use std::io::{self, BufRead, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyccl::settings::Settings;
use anyccl::{Buffer, Communicator, Config, Device, Op, Operation, Seat, UniqueId};
use anyccl_cli::harness::{Backends, Team, check_lone_rank};
use anyhow::{Context, Result, bail, ensure};

use crate::calls;
use crate::holdings::Holdings;
use crate::layout::Layout;
use crate::messages::{Assignment, Event, Name, Order};

/// Set from when an order to leave arrives until it is carried out.
static MUST_LEAVE: AtomicBool = AtomicBool::new(false);

fn must_leave() -> bool {
    MUST_LEAVE.load(SeqCst)
}

fn tell(event: &Event) {
    let line = serde_json::to_string(event).expect("events can be encoded") + "\n";
    // In one write, since the log shares the pipe. If that has closed, so has standard input.
    let _ = io::stdout().write_all(line.as_bytes());
}

fn pass_on_orders(orders: Sender<Order>) {
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        let order = serde_json::from_str(&line).expect("the supervisor is this program");
        MUST_LEAVE.fetch_or(matches!(order, Order::Leave), SeqCst);
        let _ = orders.send(order);
    }
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
}

struct Worker {
    layout: Layout,
    slot: usize,
    team: Team,
    device: Device,
    config: Config,
    orders: Receiver<Order>,
    /// For an order that is carried out only once the communicator has gone.
    requeue: Sender<Order>,
}

pub fn run() -> Result<()> {
    Settings::from_env()?.install_logger()?;
    let assignment = io::stdin().lines().next().context("no assignment")??;
    let Assignment { layout, slot, heartbeat_limit } = serde_json::from_str(&assignment)?;
    let (sender, orders) = mpsc::channel();
    let requeue = sender.clone();
    thread::spawn(move || pass_on_orders(sender));

    let backends = layout.backends();
    let devices = backends[slot].devices()?;
    let mut config = Config::from_env()?;
    (config.zero_copy, config.heartbeat_timeout) = (layout.zero_copy, heartbeat_limit);
    let team = Team { backends: Backends::new(&backends), ..Team::processes(backends[slot], 1) };
    Worker { layout, slot, team, device: devices[slot % devices.len()], config, orders, requeue }.serve()
}

impl Worker {
    fn serve(&self) -> Result<()> {
        let mut before = self.holdings()?;
        tell(&Event::Idle("it is new".into()));
        loop {
            match self.orders.recv()? {
                Order::Invite => tell(&Event::Invited(UniqueId::new()?.to_bytes().into())),
                Order::Join { id, rank, ranks } => {
                    let seat = Seat::new(UniqueId::from_bytes(&id)?, rank, ranks)?;
                    let Err(end) = self.take_part(seat);
                    tell(&Event::Idle(end.downcast::<anyccl::Error>()?.to_string()));
                }
                Order::Leave => {
                    MUST_LEAVE.store(false, SeqCst);
                    tell(&Event::Left);
                }
                Order::Cycle { id, cycles } => {
                    before = self.cycle(id, cycles)?;
                    tell(&Event::Idle("its cycles are over".into()));
                }
                Order::Audit => tell(&Event::Audited { before, after: self.holdings_once_flat(before)? }),
                // The communicator that they were meant for has gone.
                Order::Grow | Order::Revoke | Order::Dawdle(_) => {}
            }
        }
    }

    /// A communicator of one starts all that a process keeps, and frees the GPU memory that peers have let go of.
    fn holdings(&self) -> Result<Holdings> {
        let alone = Communicator::with_config(self.device, UniqueId::new()?, 0, 1, &self.config)?;
        self.sum(&alone, 1)?;
        alone.release();
        Holdings::now()
    }

    /// A thread that has been joined can be listed for a moment more.
    fn holdings_once_flat(&self, before: Holdings) -> Result<Holdings> {
        let started = Instant::now();
        loop {
            let after = self.holdings()?;
            if after.since(before).is_flat() || started.elapsed() > Duration::from_secs(5) {
                return Ok(after);
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    fn sum(&self, communicator: &Communicator, value: usize) -> Result<usize, anyccl::Error> {
        let mut buffer = Buffer::from_slice(self.device, &[value as u64])?;
        communicator.run(Operation::all_reduce_in_place(&mut buffer, Op::Sum))?;
        Ok(buffer.to_vec()?[0] as usize)
    }

    /// Any error but the library's is a finding.
    fn take_part(&self, seat: Seat) -> Result<Infallible> {
        let mut communicator = Some(Communicator::join(self.device, seat, &self.config, must_leave)?);
        let (mut name, mut shrunk_from) = (seat.id.name() as Name, None);
        loop {
            tell(&Event::Joined { name, ranks: held(&communicator).ranks(), shrunk_from });
            let (next, seat) = match self.work(&mut communicator, name) {
                Err(error) if must_leave() => return Err(error),
                Ok(seat) => {
                    shrunk_from = None;
                    (Communicator::join(self.device, seat, &self.config, must_leave)?, seat)
                }
                Err(error) => {
                    tell(&Event::Shrinking(error.downcast::<anyccl::Error>()?.to_string()));
                    let shrunk = held(&communicator).shrink_unless(None, None, must_leave)?;
                    shrunk_from = Some(name);
                    (shrunk.communicator, shrunk.seat)
                }
            };
            (communicator, name) = (Some(next), seat.id.name() as Name);
        }
    }

    /// Until all ranks wish to grow.
    fn work(&self, kept: &mut Option<Communicator>, name: Name) -> Result<Seat> {
        let mut wishes_to_grow = false;
        for round in 0.. {
            let (batches, registered) = calls::round(&self.layout, name ^ round);
            tell(&Event::Checked { name, round, digests: check_lone_rank(kept, &self.team, registered, &batches)? });
            let communicator = held(kept);
            match self.orders.try_recv() {
                Ok(Order::Grow) => wishes_to_grow = true,
                Ok(Order::Revoke) => communicator.revoke(),
                Ok(Order::Dawdle(pause)) => {
                    thread::sleep(pause);
                    tell(&Event::Dawdled);
                }
                Ok(Order::Leave) => break,
                Ok(other) => bail!("{other:?} is no order for a rank"),
                Err(_) => {}
            }
            if self.sum(communicator, wishes_to_grow.into())? == communicator.ranks() {
                if communicator.rank() == 0 {
                    tell(&Event::Invited(communicator.invite()?.to_bytes().into()));
                }
                return Ok(communicator.seat_in_growth(self.layout.slots(), must_leave)?);
            }
        }
        self.requeue.send(Order::Leave)?;
        Err(anyccl::Error::Aborted.into())
    }

    /// Returns what it held once caches and tables had filled.
    fn cycle(&self, mut id: Vec<u8>, cycles: usize) -> Result<Holdings> {
        const WARM_UP: usize = 3;

        let (slots, mut before) = (self.layout.slots(), Holdings::default());
        let mut config = self.config.clone();
        config.heartbeat_timeout = Config::default().heartbeat_timeout;
        for cycle in 0..WARM_UP + cycles {
            if cycle == WARM_UP {
                before = self.holdings()?;
            }
            let communicator =
                Communicator::with_config(self.device, UniqueId::from_bytes(&id)?, self.slot, slots, &config)?;
            let mut next = communicator.buffer(UniqueId::BYTES)?;
            next.write(0, &UniqueId::new()?.to_bytes())?;
            communicator.run(Operation::broadcast_in_place(&mut next, cycle % slots))?;
            id = next.to_vec()?;
            ensure!(self.sum(&communicator, cycle)? == cycle * slots, "a wrong sum in cycle {cycle}");
            if cycle % 100 == 0 {
                tell(&Event::Cycling);
            }
        }
        Ok(before)
    }
}

fn held(communicator: &Option<Communicator>) -> &Communicator {
    communicator.as_ref().expect("it is lent only for a round of calls")
}
