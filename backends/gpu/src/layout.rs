//! The sizes of a rank's inbox and workspace, whose order `anyccl_kernels::abi` describes. An island has one.

use anyccl_core::device::TRANSLATION_TABLES;
use anyccl_core::model::keeps_lines_whole;
use anyccl_core::schedule::Schedule;
use anyccl_core::{Allowed, Config, Error, Islands, MAX_RANKS, Protocol, Result, Team, Tuning};
use anyccl_kernels::abi::{
    self, InboxHead, LINE_BYTES, LINE_DATA_BYTES, LinkState, MAX_CHANNELS, MAX_ISLAND, MAX_TRANSFER_CHANNELS, Mailbox,
    SLOTS, Tiling, Workspace,
};

const _: () = assert!(Islands::MOST_RANKS == MAX_ISLAND);

/// Ranks that share a GPU are launched together, with a send and a receive each.
const MOST_RANKS_PER_GPU: usize = 16;
const _: () = assert!(2 * MOST_RANKS_PER_GPU <= abi::MAX_WORKS);

/// For the two lanes of the trees, or a send beside a receive.
const LEAST_CHANNELS: usize = 2;

/// With several islands, each channel to each far peer is a connection.
const FAR_CHANNELS: usize = 8;
const FAR_TRANSFER_CHANNELS: usize = 2;

/// Inbox and workspace together, when a driver has rounded each up to whole pages.
const MOST_BYTES: usize = 32 << 20;
const PAGE_BYTES: usize = 2 << 20;

const LEAST_SLOT: usize = 24 << 10;
const MOST_SIMPLE_ROOM: usize = 256 << 10;
const MOST_LL_ROOM: usize = 16 << 10;
const ROOM_GRAIN: usize = 2 << 10;
const SCRATCH_BYTES: usize = 64 << 10;
/// Scratch limits the tile too, and a far message costs system calls.
const FAR_SCRATCH_BYTES: usize = 512 << 10;

/// For programs that depend on far ranks. Past it they are paged, and take a few words each.
const FAR_PROGRAM_BYTES: usize = 2 << 20;

/// With nothing to fit, a tile only has to keep its offsets within 32 bits.
const UNBUFFERED_TILE_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub ranks: usize,
    /// The other ranks of the island.
    pub neighbours: usize,
    pub channels: usize,
    pub transfer_channels: usize,
    /// What each protocol has of a slot.
    pub simple_room: usize,
    pub ll_room: usize,
    ll128_room: usize,
    /// What other islands can take of a Simple message and of a channel's scratch.
    agreed_message_bytes: usize,
    agreed_scratch_bytes: usize,
}

/// A message may have a part of at least 16 bytes for every other rank.
const fn slot_for_parts(ranks: usize) -> usize {
    (ranks.div_ceil(2) * 16).next_multiple_of(ROOM_GRAIN)
}

/// How many ranks are on the GPU of this one.
pub fn sharing(team: &Team, rank: usize) -> usize {
    (0..team.ranks()).filter(|&other| share_a_gpu(team, rank, other)).count()
}

pub fn share_a_gpu(team: &Team, rank: usize, other: usize) -> bool {
    let [ours, theirs] = [rank, other].map(|rank| &team.members[rank].card);
    ours.identity == theirs.identity && ours.backend == theirs.backend
}

impl Layout {
    pub fn new(team: &Team) -> Result<Self> {
        let gpu = |&rank: &usize| {
            let (member, sharing) = (&team.members[rank], sharing(team, rank));
            let multiprocessors = member.card.processors.iter().map(|word| word.count_ones() as usize).sum::<usize>();
            let most = MOST_RANKS_PER_GPU.min(multiprocessors / LEAST_CHANNELS);
            if sharing > most {
                return Err(Error::InvalidUsage(format!("{sharing} ranks share one GPU, which can hold {most}")));
            }
            Ok((multiprocessors, sharing))
        };
        let gpus = team.islands.around(team.rank).iter().map(gpu).collect::<Result<Vec<_>>>()?;
        Ok(Self::on(&team.islands, team.rank, team.config(), gpus))
    }

    /// `gpus` has the multiprocessors of each GPU of the rank's island, and how many ranks share it.
    pub fn on(islands: &Islands, rank: usize, config: &Config, gpus: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let (ranks, island) = (islands.ranks(), islands.around(rank));
        // Enough blocks to fill the links between GPUs; ranks that share one are bound by its memory and need more.
        let mut channels = config.max_channels.map_or(MAX_CHANNELS, |most| most.clamp(LEAST_CHANNELS, MAX_CHANNELS));
        for (multiprocessors, sharing) in gpus {
            let enough = match sharing > 1 || ranks == 1 {
                _ if island.len() < ranks => FAR_CHANNELS,
                true => MAX_CHANNELS,
                false => MAX_CHANNELS / 2,
            };
            channels = channels.min(multiprocessors / sharing).min(enough.max(config.min_channels.unwrap_or(0)));
        }
        // Where LL128 cannot be chosen, Simple has its room.
        let may_choose = config.protocols == Allowed::default() && !config.p2p_disabled && keeps_lines_whole(islands);
        let has_ll128 = may_choose || config.protocols.forces(Protocol::Ll128);
        let most_slot = config.fifo_bytes.map_or(usize::MAX, |bytes| LEAST_SLOT.max(bytes / SLOTS));
        Self::fit(ranks, island.len() - 1, channels, has_ll128, most_slot)
    }

    fn fit(ranks: usize, neighbours: usize, channels: usize, has_ll128: bool, most_slot: usize) -> Self {
        let has_far_peers = neighbours + 1 < ranks;
        let bare = Self {
            ranks,
            neighbours,
            channels,
            transfer_channels: (channels / 2).min(if has_far_peers {
                FAR_TRANSFER_CHANNELS
            } else {
                MAX_TRANSFER_CHANNELS
            }),
            simple_room: 0,
            ll_room: 0,
            ll128_room: 0,
            agreed_message_bytes: usize::MAX,
            agreed_scratch_bytes: usize::MAX,
        };
        let budget = MOST_BYTES - bare.workspace_bytes().next_multiple_of(PAGE_BYTES) - bare.fifos_at();
        let slot = most_slot.min(budget / bare.slots().max(1));
        let least_slot = if has_far_peers { slot_for_parts(MAX_RANKS).min(most_slot) } else { LEAST_SLOT };
        if slot < least_slot && channels > LEAST_CHANNELS {
            return Self::fit(ranks, neighbours, channels - 1, has_ll128, most_slot);
        }
        let room = |bytes: usize, most| (bytes / ROOM_GRAIN * ROOM_GRAIN).min(most);
        if has_far_peers {
            return Self { simple_room: room(slot, MOST_SIMPLE_ROOM), ..bare };
        }
        let ll_room = room(slot / 3, MOST_LL_ROOM);
        let ll128_room = if has_ll128 { room((slot - ll_room) / 2, MOST_SIMPLE_ROOM) } else { 0 };
        Self { simple_room: room(slot - ll_room - ll128_room, MOST_SIMPLE_ROOM), ll_room, ll128_room, ..bare }
    }

    pub fn agree(&mut self, tuning: &Tuning) {
        (self.agreed_message_bytes, self.agreed_scratch_bytes) = (tuning.message_bytes, tuning.scratch_bytes);
    }

    pub fn has_far_peers(&self) -> bool {
        self.neighbours + 1 < self.ranks
    }

    pub fn tiling(&self, schedule: &Schedule) -> Result<Tiling> {
        // The protocol's unit, as data and as it lies in a slot.
        let (room, data, encoded) = match schedule.protocol {
            Protocol::Simple => (self.simple_room.min(self.agreed_message_bytes), 16, 16),
            Protocol::Ll => (self.ll_room, 8, 16),
            Protocol::Ll128 => (self.ll128_room, LINE_DATA_BYTES, LINE_BYTES),
        };
        let message_bytes = room / encoded / schedule.parts * schedule.parts * data;
        let scratch_bytes = self.scratch_bytes().min(self.agreed_scratch_bytes);
        // A rank that is alone only copies, whatever scratch its schedule reserves.
        match schedule.tile_bytes(message_bytes, scratch_bytes).filter(|_| self.ranks > 1) {
            None => Ok(Tiling { tile_bytes: UNBUFFERED_TILE_BYTES as u32, part_bytes: 0 }),
            Some(0) => Err(Error::InvalidUsage(format!("a {} schedule does not fit the FIFOs", schedule.protocol))),
            Some(tile) => Ok(Tiling { tile_bytes: tile as u32, part_bytes: (tile.div_ceil(data) * encoded) as u32 }),
        }
    }

    pub fn island(&self) -> usize {
        self.neighbours + 1
    }

    pub fn all_channels(&self) -> usize {
        self.channels + self.transfer_channels
    }

    /// One for each channel and position.
    pub fn links(&self) -> usize {
        self.all_channels() * self.island()
    }

    fn slots(&self) -> usize {
        self.all_channels() * self.neighbours * SLOTS
    }

    pub fn slot_bytes(&self) -> usize {
        self.simple_room + self.ll_room + self.ll128_room
    }

    pub fn fifos_at(&self) -> usize {
        (size_of::<InboxHead>() + self.links() * size_of::<Mailbox>()).next_multiple_of(4096)
    }

    pub fn inbox_bytes(&self) -> usize {
        self.fifos_at() + self.slots() * self.slot_bytes()
    }

    /// Where the sequences of a track of transfers are. Each rank has two tracks.
    pub fn sequences_at(&self, track: usize) -> usize {
        size_of::<Workspace>()
            + self.links() * size_of::<LinkState>()
            + track * self.transfer_channels * size_of::<u32>()
    }

    pub fn translations_at(&self) -> usize {
        self.sequences_at(2 * if self.has_far_peers() { MAX_RANKS } else { self.ranks })
    }

    /// Among several islands, no buffer is registered.
    pub fn programs_at(&self) -> usize {
        let tables = if self.has_far_peers() { 0 } else { TRANSLATION_TABLES };
        (self.translations_at() + tables * self.island() * 8).next_multiple_of(128)
    }

    /// Both the length of programs and the number of roots grow with the island.
    pub fn program_bytes(&self) -> usize {
        self.island() * ((16 << 10) + self.island() * 1536) + if self.has_far_peers() { FAR_PROGRAM_BYTES } else { 0 }
    }

    pub fn scratch_at(&self) -> usize {
        self.programs_at() + self.program_bytes()
    }

    /// Of one channel.
    pub fn scratch_bytes(&self) -> usize {
        match self.ranks {
            1 => 0,
            _ if self.has_far_peers() => {
                FAR_SCRATCH_BYTES.min(FAR_SCRATCH_BYTES * FAR_CHANNELS / self.channels / ROOM_GRAIN * ROOM_GRAIN)
            }
            _ => SCRATCH_BYTES,
        }
    }

    pub fn workspace_bytes(&self) -> usize {
        self.scratch_at() + self.channels * self.scratch_bytes()
    }

    pub fn tuning(&self, reaches_buffers: bool) -> Tuning {
        Tuning {
            channels: self.channels,
            transfer_channels: self.transfer_channels,
            most_replicas: self.channels,
            message_bytes: self.simple_room,
            scratch_bytes: self.scratch_bytes(),
            ll_bytes: self.ll_room / 2,
            ll128_bytes: self.ll128_room / LINE_BYTES * LINE_DATA_BYTES,
            shortens_tiles: true,
            reaches_buffers,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Layout {
        pub fn tightest(ranks: usize, island: usize) -> Self {
            Self::fit(ranks, island - 1, MAX_CHANNELS, true, LEAST_SLOT)
        }

        pub fn usual(ranks: usize, island: usize) -> Self {
            Self::fit(ranks, island - 1, FAR_CHANNELS, false, usize::MAX)
        }
    }

    #[test]
    fn a_rank_holds_at_most_32_mib_and_one_alone_next_to_nothing() {
        for (ranks, channels) in
            (1..=MAX_ISLAND).chain([MAX_RANKS]).flat_map(|ranks| (2..=MAX_CHANNELS).map(move |it| (ranks, it)))
        {
            let most = ranks.min(MAX_ISLAND) - 1;
            for (neighbours, has_ll128) in [(most, false), (most, true), (most / 2, false), (0, false)] {
                let layout = Layout::fit(ranks, neighbours, channels, has_ll128, usize::MAX);
                let allocations = [layout.inbox_bytes(), layout.workspace_bytes()];
                assert!(allocations.iter().map(|bytes| bytes.next_multiple_of(PAGE_BYTES)).sum::<usize>() <= 32 << 20);
                assert!(ranks > 1 || allocations.iter().sum::<usize>() <= 64 << 10);
                assert!(layout.translations_at() / 4 <= u16::MAX.into());
                assert!(layout.channels >= 2 && layout.transfer_channels >= 1 && layout.slot_bytes() > 16 << 10);
            }
        }
    }

    #[test]
    fn memory_depends_on_the_island_and_not_on_the_communicator() {
        for island in [1, 8, MAX_ISLAND] {
            let [few, many] = [island + 1, MAX_RANKS].map(|ranks| Layout::usual(ranks, island));
            assert_eq!((few.inbox_bytes(), few.workspace_bytes()), (many.inbox_bytes(), many.workspace_bytes()));
        }
    }
}
