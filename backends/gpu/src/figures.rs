//! What the cost model knows of a GPU. None of it was measured here: the latencies and efficiencies are those of NCCL's
//! own model for a hop over NVLink, and the memory's rate is from the data sheet.

use anyccl_core::model::{Carriage, Engine, Figures};
use anyccl_core::topology::GpuModel;
use anyccl_core::{Config, Islands, Tuning};
use anyccl_kernels::abi::{LINE_BYTES, LINE_DATA_BYTES, SLOTS};

use crate::Gpu;
use crate::layout::Layout;

/// A step's two barriers and its first load, which are part of every hop.
const STEP: f64 = 300.0;

/// At which one block reads or writes its own device's memory, and another's.
const LOCAL_RATE: f64 = 200.0;
const PEER_RATE: f64 = 50.0;

const fn carriage(hop: f64, efficiency: f64) -> Carriage {
    // A step's messages are opened side by side, so each adds little.
    let (send_rate, receive_rate) = (PEER_RATE * efficiency, LOCAL_RATE * efficiency);
    Carriage { latency: hop - STEP, send: 10.0, receive: 10.0, send_rate, receive_rate, efficiency }
}

pub fn figures(model: Option<&GpuModel>) -> Figures {
    let memory_rate = model.map_or(1000.0, |model| model.memory_bandwidth);
    Figures {
        launch: 5000.0,
        step: STEP,
        local_rate: LOCAL_RATE,
        peer_rate: PEER_RATE,
        simple: carriage(3400.0, 1.0),
        ll: carriage(600.0, 0.5),
        ll128: carriage(1900.0, LINE_DATA_BYTES as f64 / LINE_BYTES as f64),
        depth: SLOTS,
        pipe_messages: 2 * SLOTS,
        // With a fabric's own latency, the proxies make a hop of 14 µs.
        engine: Engine::Blocks { block: 20.0, memory_rate, port_rate: 200.0, host_rate: 24.0, proxy: 5500.0 },
    }
}

impl Gpu {
    /// A rank with a GPU of its own that exists only in a simulation: its figures, what it can do, and the bytes that
    /// it holds on the device.
    pub fn describe(
        model: Option<&GpuModel>,
        islands: &Islands,
        rank: usize,
        config: &Config,
    ) -> (Figures, Tuning, usize) {
        let multiprocessors = model.map_or(usize::MAX, |model| model.processors as usize);
        let layout = Layout::on(islands, rank, config, [(multiprocessors, 1)]);
        (figures(model), layout.tuning(true), layout.inbox_bytes() + layout.workspace_bytes())
    }
}
