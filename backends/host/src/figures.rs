//! What the cost model knows of a CPU. `anyccl tune --report` shows how well it chooses by these figures.

use anyccl_core::model::{Carriage, Engine, Figures};
use anyccl_core::{Config, Islands, Tuning};

use crate::Host;
use crate::inbox::{LANES, Layout};
use crate::link::DEPTH;

/// What a rank without neighbours offers, having no slots to fit. Each message costs two system calls.
const FAR_MESSAGE_BYTES: usize = 512 << 10;

/// A short message travels in its notice's cache line, and any other needs a second line.
const INLINE: Carriage =
    Carriage { latency: 180.0, send: 150.0, receive: 20.0, send_rate: 103.0, receive_rate: 47.0, efficiency: 1.0 };

/// Fitted to measurements on an AMD EPYC (Zen 5).
pub const FIGURES: Figures = Figures {
    launch: 20.0,
    step: 15.0,
    local_rate: 135.0,
    peer_rate: 100.0,
    simple: Carriage { latency: INLINE.latency + 10.0, ..INLINE },
    ll: INLINE,
    ll128: INLINE,
    depth: DEPTH,
    pipe_messages: anyccl_transport::DEPTH + 1,
    engine: Engine::Thread { switch: 870.0, cache_bytes: 190e3, spill: 0.065 },
};

/// For a rank of an island of this size.
pub fn tuning(island: usize, config: &Config) -> Tuning {
    let slot_bytes = Layout::new(island, config.fifo_bytes).slot_bytes;
    let message_bytes = if island == 1 && config.fifo_bytes.is_none() { FAR_MESSAGE_BYTES } else { slot_bytes };
    Tuning {
        channels: LANES,
        transfer_channels: 1,
        most_replicas: 1,
        message_bytes,
        scratch_bytes: 2 * message_bytes,
        ll_bytes: message_bytes,
        ll128_bytes: message_bytes,
        shortens_tiles: true,
        reaches_buffers: true,
    }
}

/// The processor's name, as the kernel gives it.
pub fn hardware() -> String {
    let listing = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let first = listing.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split_once(':'));
    // Virtual machines hide the model's name, and Arm has only numbers.
    let names = ["model name", "cpu family", "model", "CPU implementer", "CPU part"];
    let field = |name| first.clone().find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim());
    [std::env::consts::ARCH].into_iter().chain(names.into_iter().filter_map(field)).collect::<Vec<_>>().join(" ")
}

impl Host {
    /// A rank that exists only in a simulation: its figures, what it can do, and the bytes of its FIFOs.
    pub fn describe(islands: &Islands, rank: usize, config: &Config) -> (Figures, Tuning, usize) {
        let island = islands.around(rank).len();
        (FIGURES, tuning(island, config), Layout::new(island, config.fifo_bytes).bytes())
    }
}
