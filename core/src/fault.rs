use crate::{Error, MAX_RANKS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FaultKind {
    Aborted = 1,
    Mismatch,
    PeerDeparted,
    /// Two launches on one communicator ran at once.
    Overlap,
    /// A pipe has failed, though its other end may be well.
    Link,
}

/// Why a communicator has stopped. It fits one nonzero word, which whoever finds it writes into every rank's inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    /// Who found it.
    pub rank: usize,
    pub peer: usize,
}

impl Fault {
    pub fn to_word(self) -> u32 {
        self.kind as u32 | (self.rank as u32) << 8 | (self.peer as u32) << 20
    }

    #[inline]
    pub fn from_word(word: u32) -> Option<Self> {
        let (kind, rank, peer) = (word as u8, (word >> 8) as usize % MAX_RANKS, (word >> 20) as usize);
        let kinds =
            [FaultKind::Aborted, FaultKind::Mismatch, FaultKind::PeerDeparted, FaultKind::Overlap, FaultKind::Link];
        Some(Self { kind: *kinds.get(usize::from(kind).checked_sub(1)?)?, rank, peer })
    }

    /// The error as rank `reader` should see it, short of what only other ranks can tell.
    #[cold]
    pub fn to_error(self, reader: usize) -> Error {
        let Self { kind, rank, peer } = self;
        match kind {
            FaultKind::Aborted if rank == reader => Error::Aborted,
            FaultKind::Aborted => Error::PeerAborted { rank },
            FaultKind::Mismatch => Error::Mismatch {
                rank: rank.min(peer),
                peer: rank.max(peer),
                calls: "collective, count, type, operation, root or order differ".into(),
            },
            FaultKind::PeerDeparted => Error::PeerDeparted { rank: peer },
            FaultKind::Link => {
                Error::Connection(format!("the link from rank {rank} to rank {peer} has failed; their logs say why"))
            }
            FaultKind::Overlap => Error::InvalidUsage(format!(
                "on rank {rank}, a graph ran at the same time as other work of its communicator; order their streams"
            )),
        }
    }
}
