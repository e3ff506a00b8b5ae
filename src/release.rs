//! Giving a communicator's memory back for a while.

use std::time::{Duration, Instant};

use crate::communicator::{Rank, with_core};
use crate::{Communicator, Result, Seat};

/// What a rank holds on its GPU. A CPU rank holds nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuMemory {
    pub bytes: usize,
    /// Whether a call has been captured. Its graph may then need the memory at any time.
    pub is_in_graph: bool,
}

impl Communicator {
    /// Waits for this rank's calls so far, except for replays of graphs.
    pub fn finish(&self) -> Result<()> {
        match &self.rank {
            Rank::Host(rank) => {
                rank.await_streams();
                rank.core.with_executor(|_| ());
            }
            Rank::Gpu(rank) => rank.core.with_executor(|executor| executor.finish())?,
        }
        self.outcome()
    }

    pub fn gpu_memory(&self) -> GpuMemory {
        let Rank::Gpu(rank) = &self.rank else { return GpuMemory::default() };
        rank.core
            .with_executor(|executor| GpuMemory { bytes: executor.device_bytes(), is_in_graph: executor.is_in_graph() })
    }

    /// All ranks call it, and it waits for their calls. They can then [`release`](Self::release) this communicator,
    /// and later [`join`](Self::join) one like it at these seats. `None` if any rank's memory is in a graph.
    #[doc(hidden)]
    pub fn prepare_release(&self) -> Result<Option<Seat>> {
        self.finish()?;
        let seat = self.seat_in_split((!self.gpu_memory().is_in_graph).then_some(0), 0, || false)?;
        Ok(seat.filter(|seat| seat.ranks == self.ranks()))
    }

    /// Drops it, and waits a little for the peers to do so too, since memory that they write is freed only then.
    #[doc(hidden)]
    pub fn release(self) {
        const PATIENCE: Duration = Duration::from_secs(5);

        let (roster, started) = (with_core!(self, core => core.roster()), Instant::now());
        drop(self);
        while !roster.all_peers_left() && started.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
        anyccl_gpu::free_despite_other_kernels();
    }
}
