//! How long a call takes, by a latency and a bandwidth that are typical of its kind of device. Nothing is measured.

use std::time::Duration;

use crate::raw::{Collective, Shape};
use crate::{Backend, Communicator};

impl Communicator {
    /// A rough figure, for a call that all ranks begin together.
    pub fn estimate(&self, shape: &Shape) -> Duration {
        use Collective::*;
        let (latency, bytes_per_second) = match self.device().backend() {
            Backend::Host => (Duration::from_nanos(300), 10e9),
            Backend::Cuda | Backend::Hip => (Duration::from_micros(5), 100e9),
        };
        let (ranks, peers) = (self.ranks() as f64, (self.ranks() - 1) as f64);
        let blocks_through_busiest_rank = match shape.collective {
            AllReduce => 2.0 * peers / ranks,
            Broadcast | Reduce | Send | Recv => 1.0,
            AllGather | ReduceScatter | AllToAll | Gather | Scatter => peers,
            Barrier => 0.0,
        };
        // A lone rank still copies.
        let bytes = blocks_through_busiest_rank.max(1.0) * shape.count as f64 * shape.data_type.bytes() as f64;
        latency + Duration::from_secs_f64(bytes / bytes_per_second)
    }
}
