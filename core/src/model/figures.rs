//! How backends and pipes describe themselves. Times are in nanoseconds, and rates in GB/s: bytes per nanosecond.

use serde::{Deserialize, Serialize};

use crate::Protocol;

/// What a rank can do. Those of a communicator use what all of them can.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tuning {
    /// How many lanes of a collective, replicas included, may run at once. At least 2.
    pub channels: usize,
    /// Likewise for one transfer. At least 1.
    pub transfer_channels: usize,
    pub most_replicas: usize,
    /// What a Simple message and a lane's scratch hold, from which [`Schedule::tile_bytes`] follows.
    ///
    /// [`Schedule::tile_bytes`]: crate::schedule::Schedule::tile_bytes
    pub message_bytes: usize,
    pub scratch_bytes: usize,
    /// The data in a message of the other protocols.
    pub ll_bytes: usize,
    pub ll128_bytes: usize,
    /// Whether a call may use shorter tiles than fit.
    pub shortens_tiles: bool,
    /// Whether the ranks can reach each other's buffers.
    pub reaches_buffers: bool,
}

impl Tuning {
    /// What every rank can do. There is at least one.
    pub fn common<'a>(mut all: impl Iterator<Item = &'a Self> + Clone, islands: &crate::Islands) -> Self {
        let least = |field: fn(&Self) -> usize| all.clone().map(field).min().unwrap_or(0);
        Self {
            channels: least(|it| it.channels),
            transfer_channels: least(|it| it.transfer_channels),
            most_replicas: least(|it| it.most_replicas),
            message_bytes: least(|it| it.message_bytes),
            scratch_bytes: least(|it| it.scratch_bytes),
            ll_bytes: least(|it| it.ll_bytes),
            ll128_bytes: least(|it| it.ll128_bytes),
            shortens_tiles: all.clone().all(|it| it.shortens_tiles),
            reaches_buffers: islands.is_one() && all.all(|it| it.reaches_buffers),
        }
    }

    pub(super) fn room(&self, protocol: Protocol) -> usize {
        match protocol {
            Protocol::Simple => self.message_bytes,
            Protocol::Ll => self.ll_bytes,
            Protocol::Ll128 => self.ll128_bytes,
        }
    }
}

/// How fast a kind of device is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    /// Once for each call.
    pub launch: f64,
    /// Once for each step and tile.
    pub step: f64,
    /// At which a lane reads or writes one operand in its own memory.
    pub local_rate: f64,
    /// Likewise in a peer's buffer.
    pub peer_rate: f64,
    pub simple: Carriage,
    pub ll: Carriage,
    pub ll128: Carriage,
    /// The messages that a FIFO holds.
    pub depth: usize,
    /// How many messages a connection to another island has memory for.
    pub pipe_messages: usize,
    pub engine: Engine,
}

impl Figures {
    pub(super) fn carriage(&self, protocol: Protocol) -> &Carriage {
        match protocol {
            Protocol::Simple => &self.simple,
            Protocol::Ll => &self.ll,
            Protocol::Ll128 => &self.ll128,
        }
    }
}

/// What a message costs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Carriage {
    /// From the end of the sender's step until the receiver's can start.
    pub latency: f64,
    /// What the two ends spend on a message of any size.
    pub send: f64,
    pub receive: f64,
    pub send_rate: f64,
    pub receive_rate: f64,
    /// The share of data in the bytes on a link.
    pub efficiency: f64,
}

/// What runs a rank's lanes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Engine {
    /// One thread runs them in turn, and works the pipes.
    Thread {
        /// To hand a core to another rank.
        switch: f64,
        /// What the messages under way may add up to before they leave the core's cache.
        cache_bytes: f64,
        /// How much longer a byte takes once they have: 1 is twice as long.
        spill: f64,
    },
    /// They run side by side, and a proxy thread works the pipes.
    Blocks {
        /// To start one more.
        block: f64,
        /// Of the device's memory, for all its lanes and ranks.
        memory_rate: f64,
        /// To and from all other devices, where the topology does not say.
        port_rate: f64,
        /// To and from host memory, likewise.
        host_rate: f64,
        /// What the proxy adds to a message's latency at each end.
        proxy: f64,
    },
}

/// How a rank reaches another island, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Pipe {
    SharedMemory,
    Fabric,
    Tcp,
}

impl Pipe {
    /// Of a network card that the topology does not describe: 100 Gb/s with RDMA, and 25 Gb/s without.
    pub(super) fn card_rate(self) -> f64 {
        if self == Self::Fabric { 12.5 } else { 3.125 }
    }
}

/// What each kind of pipe costs the thread that works it.
#[derive(Clone, Copy, Debug)]
pub struct Pipes {
    pub shared_memory: Carriage,
    pub fabric: Carriage,
    pub tcp: Carriage,
    /// TCP within a machine, where the sender also does the kernel's part of receiving.
    pub loopback: Carriage,
}

impl Default for Pipes {
    /// Loopback is measured. The others are typical of their kind.
    fn default() -> Self {
        let carriage = |latency, send, receive, send_rate, receive_rate| Carriage {
            latency,
            send,
            receive,
            send_rate,
            receive_rate,
            efficiency: 1.0,
        };
        let loopback = carriage(430.0, 5280.0, 840.0, 10.4, 13.1);
        Self {
            shared_memory: carriage(200.0, 50.0, 50.0, 30.0, 25.0),
            fabric: carriage(2500.0, 250.0, 250.0, 100.0, 100.0),
            tcp: Carriage { latency: 15_000.0, ..loopback },
            loopback,
        }
    }
}
