//! All devices of one vendor in this process.

use std::thread;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::arena::Arena;
use crate::capture::Captures;
use crate::config::{Config, Vendor};
use crate::device::engine;
use crate::error::{Error, Result, require};
use crate::graph::Graphs;
use crate::ipc::Exporters;
use crate::queues::{Queues, Ticket};
use crate::regions::Regions;
use crate::streams::Streams;

pub struct Gpu {
    pub config: Config,
    pub arena: Arena,
    pub regions: Regions,
    pub exporters: Mutex<Exporters>,
    pub state: Mutex<State>,
    pub work_arrived: Condvar,
    pub work_finished: Condvar,
}

pub struct State {
    pub queues: Queues,
    pub streams: Streams,
    pub captures: Captures,
    pub graphs: Graphs,
}

impl Gpu {
    pub fn start(vendor: Vendor) -> &'static Self {
        let config = Config::from_environment(vendor);
        let state = State {
            queues: Queues::new(&config),
            streams: Streams::new(&config),
            captures: Captures::new(vendor),
            graphs: Graphs::default(),
        };
        let gpu: &Self = Box::leak(Box::new(Self {
            arena: Arena::new(),
            regions: Regions::new(config.devices),
            exporters: Mutex::default(),
            state: Mutex::new(state),
            work_arrived: Condvar::new(),
            work_finished: Condvar::new(),
            config,
        }));
        thread::Builder::new().name("vgpu".into()).spawn(|| engine::run(gpu)).expect("a thread for the engine");
        gpu
    }

    pub fn device(&self, ordinal: i32) -> Result<usize> {
        usize::try_from(ordinal).ok().filter(|&device| device < self.config.devices).ok_or(Error::InvalidDevice)
    }

    pub fn name(&self) -> String {
        format!("Virtual GPU {}", self.config.architecture)
    }

    pub fn uuid(&self, device: usize) -> [u8; 16] {
        let mut uuid = *b"anyccl-vgpu-....";
        uuid[14..].copy_from_slice(&[self.config.vendor as u8, device as u8]);
        uuid
    }

    /// The vendors' devices have different ones, since they can be in one machine.
    pub fn bus(&self, device: usize) -> String {
        format!("{:04x}:{:02x}:00.0", self.config.vendor as u8, device + 1)
    }

    pub fn can_access_peer(&self, device: usize, peer: usize) -> bool {
        self.config.peer_access && device != peer
    }

    pub fn enable_peer_access(&self, device: usize, peer: usize) -> Result {
        require(device != peer, Error::InvalidDevice)?;
        require(self.config.peer_access, Error::PeerAccessUnsupported)?;
        require(self.regions.enable_peer(device, peer), Error::PeerAccessAlreadyEnabled)
    }

    pub fn wait_for(&self, state: &mut MutexGuard<State>, ticket: Ticket) {
        self.work_finished.wait_while(state, |state| !state.queues.is_finished(ticket));
    }

    /// Waits for all that has been submitted to one device, or to every device.
    pub fn drain(&self, device: Option<usize>) {
        let mut state = self.state.lock();
        for ticket in state.queues.unfinished(device) {
            self.wait_for(&mut state, ticket);
        }
    }

    pub fn synchronize_device(&self, device: usize) -> Result {
        self.state.lock().refuse_if_capturing(|stream| stream.device == device, Error::CaptureUnsupported)?;
        self.drain(Some(device));
        Ok(())
    }
}
