//! Divides what a group has for one device among as few kernels as hold it.
//!
//! Works that may wait for each other form a *unit*, and every device takes the units in the same order. A kernel has
//! whole units, and runs all its tracks side by side. So however the devices divide theirs, the first unit that is not
//! done is running on all of them.

use anyccl_core::device::Track;
use anyccl_kernels::abi::MAX_WORKS;

/// Round 0 has the collectives, and round `k` the transfers to the rank `k` places on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unit {
    pub communicator: usize,
    pub round: usize,
    /// Among the works of a track.
    pub index: usize,
}

pub fn round(track: Track, rank: usize, ranks: usize) -> usize {
    // A transfer to oneself goes all the way round.
    let distance = |from, to| (to + ranks - from - 1) % ranks + 1;
    match track {
        Track::Collectives => 0,
        Track::Send(peer) => distance(rank, peer),
        Track::Recv(peer) => distance(peer, rank),
    }
}

/// A work, by its place in the rows.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub unit: Unit,
    pub row: usize,
    pub track: Track,
    pub work: usize,
    /// How many of the device's resident blocks it claims.
    pub blocks: usize,
}

impl Piece {
    /// Whether the same blocks would do both, one after the other.
    pub fn chains_with(&self, other: &Self) -> bool {
        (self.row, self.track) == (other.row, other.track)
    }
}

/// Kept between launches for its memory.
#[derive(Default)]
pub struct Packer(Vec<Piece>);

impl Packer {
    /// The pieces of each kernel, with those of a chain together and in order.
    pub fn pack(&mut self, pieces: impl Iterator<Item = Piece>, resident: usize) -> impl Iterator<Item = &[Piece]> {
        self.0.clear();
        self.0.extend(pieces);
        self.0.sort_unstable_by_key(|piece| piece.unit);
        let mut rest = &mut self.0[..];
        std::iter::from_fn(move || {
            let kernel = rest.split_off_mut(..fitting(rest, resident)).filter(|kernel| !kernel.is_empty())?;
            kernel.sort_unstable_by_key(|piece| (piece.row, piece.work));
            Some(&*kernel)
        })
    }
}

/// How many of the first pieces go into one kernel. The layout sees to it that one unit always does.
fn fitting(pieces: &[Piece], resident: usize) -> usize {
    let (mut taken, mut blocks) = (0, 0);
    for unit in pieces.chunk_by(|a, b| a.unit == b.unit) {
        for piece in unit {
            let chain = pieces[..taken].iter().filter(|other| other.chains_with(piece));
            blocks += piece.blocks.saturating_sub(chain.map(|other| other.blocks).max().unwrap_or(0));
        }
        if taken > 0 && (taken + unit.len() > MAX_WORKS || blocks > resident) {
            break;
        }
        taken += unit.len();
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernels(ranks: usize, tracks: &[Track], depth: usize, blocks: usize, resident: usize) -> Vec<Vec<Piece>> {
        let pieces = (0..ranks).flat_map(|row| {
            (0..tracks.len() * depth).map(move |work| {
                let track = tracks[work / depth];
                let unit = Unit { communicator: 0, round: round(track, row, ranks), index: work % depth };
                Piece { unit, row, track, work, blocks }
            })
        });
        Packer::default().pack(pieces, resident).map(<[_]>::to_vec).collect()
    }

    #[test]
    fn a_chain_claims_its_blocks_once() {
        let lengths = |depth| kernels(4, &[Track::Collectives], depth, 8, 32).iter().map(Vec::len).collect::<Vec<_>>();
        assert_eq!((lengths(8), lengths(9)), (vec![32], vec![32, 4]));
    }

    #[test]
    fn a_send_is_in_the_kernel_of_its_receive() {
        let tracks: Vec<_> = (0..8).map(Track::Send).chain((0..8).map(Track::Recv)).collect();
        for (blocks, expected) in [(1, 12), (2, 16)] {
            let kernels = kernels(8, &tracks, 3, blocks, 32);
            assert_eq!(kernels.len(), expected);
            for kernel in &kernels {
                for send in kernel {
                    let Track::Send(peer) = send.track else { continue };
                    let receive = (peer, Track::Recv(send.row), send.unit.index);
                    assert!(kernel.iter().any(|other| (other.row, other.track, other.unit.index) == receive));
                }
            }
        }
    }
}
