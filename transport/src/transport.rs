use serde::{Deserialize, Serialize};

use crate::opening::OpeningPipe;
use crate::tcp::TcpPipe;
use crate::{Pipe, Result, Socket, shared};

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
pub struct Card {
    shares_memory: bool,
}

/// One rank's means of making pipes.
pub struct Transport {
    card: Card,
}

impl Transport {
    /// Quick unless the rank `has_remote_peers`.
    pub fn new(options: &Options, _has_remote_peers: bool) -> Result<Self> {
        Ok(Self { card: Card { shares_memory: !options.shared_memory_disabled } })
    }

    pub fn card(&self) -> Card {
        self.card.clone()
    }

    /// The best pipe that both ends have. It does not wait for the peer to open its end.
    pub fn open(&self, socket: Socket, peer: &Card, is_local: bool, is_lower_rank: bool) -> Result<Box<dyn Pipe>> {
        if is_local && self.card.shares_memory && peer.shares_memory {
            return Ok(Box::new(OpeningPipe::new(shared::start(socket, is_lower_rank)?)));
        }
        Ok(Box::new(TcpPipe::new(socket)))
    }
}
