//! The sizes of a rank's inbox and workspace, whose order `anyccl_kernels::abi` describes. The same on all ranks.

use anyccl_core::device::TRANSLATION_TABLES;
use anyccl_core::{Error, Protocol, Result, Team, Tuning};
use anyccl_kernels::abi::{self, Counters, InboxHead, MAX_CHANNELS, Mailbox, SLOTS, Workspace};

/// Ranks that share a GPU are launched together, a row each.
const MOST_RANKS_PER_GPU: usize = 32;
const _: () = assert!(MOST_RANKS_PER_GPU <= abi::MAX_WORKS);

const FIFO_BUDGET: usize = 24 << 20;
const LEAST_SLOT_PAIR: usize = 24 << 10;
const MOST_SIMPLE_SLOT: usize = 256 << 10;
const MOST_LL_SLOT: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub ranks: usize,
    pub channels: usize,
    pub simple_slot_bytes: usize,
    pub ll_slot_bytes: usize,
}

impl Layout {
    pub fn new(team: &Team) -> Result<Self> {
        let cards = || team.members.iter().map(|member| &member.card);
        // Enough blocks to fill the links between GPUs; ranks that share one are bound by its memory and need more.
        let mut channels = MAX_CHANNELS;
        for card in cards() {
            let sharing = cards().filter(|other| other.identity == card.identity).count();
            let multiprocessors = card.processors.iter().map(|word| word.count_ones() as usize).sum::<usize>();
            let most = MOST_RANKS_PER_GPU.min(multiprocessors);
            if sharing > most {
                return Err(Error::InvalidUsage(format!("{sharing} ranks share one GPU, which can hold {most}")));
            }
            let enough = if sharing > 1 || team.ranks() == 1 { MAX_CHANNELS } else { MAX_CHANNELS / 2 };
            channels = channels.min(multiprocessors / sharing).min(enough);
        }
        let per_channel = FIFO_BUDGET / ((team.ranks() - 1).max(1) * SLOTS);
        let channels = channels.min(per_channel / LEAST_SLOT_PAIR);
        let pair = per_channel / channels / 4096 * 4096;
        let ll_slot_bytes = (pair / 3 / 4096 * 4096).min(MOST_LL_SLOT);
        let simple_slot_bytes = (pair - ll_slot_bytes).min(MOST_SIMPLE_SLOT);
        Ok(Self { ranks: team.ranks(), channels, simple_slot_bytes, ll_slot_bytes })
    }

    /// What one message carries. Half of an LL slot is flags.
    pub fn tile_bytes(&self, protocol: Protocol) -> usize {
        match protocol {
            Protocol::Simple => self.simple_slot_bytes,
            Protocol::Ll => self.ll_slot_bytes / 2,
        }
    }

    pub fn fifos_at(&self) -> usize {
        (size_of::<InboxHead>() + self.channels * self.ranks * size_of::<Mailbox>()).next_multiple_of(4096)
    }

    pub fn inbox_bytes(&self) -> usize {
        self.fifos_at() + (self.ranks - 1) * self.channels * SLOTS * (self.simple_slot_bytes + self.ll_slot_bytes)
    }

    pub fn translations_at(&self) -> usize {
        size_of::<Workspace>() + self.channels * self.ranks * size_of::<Counters>()
    }

    pub fn programs_at(&self) -> usize {
        (self.translations_at() + TRANSLATION_TABLES * self.ranks * 8).next_multiple_of(128)
    }

    /// Both the length of programs and the number of roots grow with the ranks.
    pub fn program_bytes(&self) -> usize {
        (32 << 10) + self.ranks * self.ranks * 1024
    }

    pub fn workspace_bytes(&self) -> usize {
        self.programs_at() + self.program_bytes()
    }

    pub fn tuning(&self, buffers_reachable: bool) -> Tuning {
        let peers = self.ranks.max(2) - 1;
        // One pass of all blocks over their LL slots: beyond it, the flags cost more than a fence.
        let ll_up_to = (self.channels * self.tile_bytes(Protocol::Ll)).min(128 << 10);
        Tuning {
            one_shot_up_to: (256 << 10) / peers,
            ll_up_to: if self.ranks == 1 { 0 } else { ll_up_to },
            direct_from: buffers_reachable.then_some(ll_up_to + 1),
            channels: self.channels,
            ll_replica_bytes: 2 << 10,
            simple_replica_bytes: 16 << 10,
        }
    }
}
