use serde::{Deserialize, Serialize};

use crate::tcp::TcpPipe;
use crate::{Pipe, Result, Socket};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `NCCL_SHM_DISABLE`.
    pub shared_memory_disabled: bool,
    /// `NCCL_IB_DISABLE`.
    pub rdma_disabled: bool,
    /// `NCCL_IB_HCA`.
    pub adapters: Option<String>,
    /// `NCCL_NET`.
    pub network: Option<String>,
}

/// What a rank tells all others of its transports.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Card {}

/// One rank's means of making pipes.
pub struct Transport {}

impl Transport {
    /// Quick unless the rank `has_remote_peers`.
    pub fn new(_options: &Options, _has_remote_peers: bool) -> Result<Self> {
        Ok(Self {})
    }

    pub fn card(&self) -> Card {
        Card {}
    }

    /// The best pipe that both ends have. It does not wait for the peer to open its end.
    pub fn open(&self, socket: Socket, _peer: &Card, _is_local: bool, _is_lower_rank: bool) -> Result<Box<dyn Pipe>> {
        Ok(Box::new(TcpPipe::new(socket)))
    }
}
