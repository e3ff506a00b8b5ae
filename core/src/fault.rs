use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FaultKind {
    Aborted = 1,
    Mismatch,
    PeerDeparted,
    /// Two launches on one communicator ran at once.
    Overlap,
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
        u32::from_le_bytes([self.kind as u8, self.rank as u8, self.peer as u8, 0])
    }

    #[inline]
    pub fn from_word(word: u32) -> Option<Self> {
        let [kind, rank, peer, _] = word.to_le_bytes();
        let kinds = [FaultKind::Aborted, FaultKind::Mismatch, FaultKind::PeerDeparted, FaultKind::Overlap];
        Some(Self { kind: *kinds.get(usize::from(kind).checked_sub(1)?)?, rank: rank.into(), peer: peer.into() })
    }

    /// The error as rank `reader` should see it.
    #[cold]
    pub fn to_error(self, reader: usize) -> Error {
        let Self { kind, rank, peer } = self;
        match kind {
            FaultKind::Aborted if rank == reader => Error::Aborted,
            FaultKind::Aborted => Error::PeerAborted { rank },
            FaultKind::Mismatch => Error::Mismatch { rank: rank.min(peer), peer: rank.max(peer) },
            FaultKind::PeerDeparted => Error::PeerDeparted { rank: peer },
            FaultKind::Overlap => Error::InvalidUsage(format!(
                "on rank {rank}, a graph ran at the same time as other work of its communicator; order their streams"
            )),
        }
    }
}
