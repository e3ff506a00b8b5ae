//! A rank's private memory: its workspace on the device, and its status and programs on the host.

use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use anyccl_core::device::Control;
use anyccl_core::{Fault, FaultKind, Result, SharedMemory, Team, journal};
use anyccl_kernels::abi::{self, InboxHead, LinkState, MAX_ISLAND, Mailbox, SLOTS, Status};
use bytemuck::Zeroable;

use crate::Gpu;
use crate::driver::Address;
use crate::layout::Layout;
use crate::memory::{Allocation, Pinned};
use crate::proxy::Bell;
use crate::retire::Retiring;

const _: () = assert!(
    FaultKind::Aborted as usize == abi::FAULT_ABORTED
        && FaultKind::Mismatch as usize == abi::FAULT_MISMATCH
        && FaultKind::PeerDeparted as usize == abi::FAULT_PEER_LEFT
        && FaultKind::Overlap as usize == abi::FAULT_OVERLAP
        && journal::WAITS == abi::JOURNAL_WAITS
        && journal::DEPTH == abi::JOURNAL_DEPTH
        && size_of::<Status>() <= abi::JOURNAL_AT
);

/// The pinned memory has the status, the journal, and then the programs.
fn programs_at(layout: &Layout) -> usize {
    abi::JOURNAL_AT + 8 * journal::words_for(layout.ranks)
}

/// Zeroed flags would pass for those of message 0, unless the messages that sweep them come first.
pub fn first_message_count(first_count: u32) -> u32 {
    first_count.min(u32::MAX - SLOTS as u32)
}

pub struct GpuControl {
    gpu: Gpu,
    rank: usize,
    layout: Layout,
    /// The ranks of the island, in order.
    members: Vec<usize>,
    /// `None` with one island.
    pub bell: Option<Arc<Bell>>,
    /// Kernels do not see these, since a far peer's data may be slower than the news that it has left.
    departed_afar: Box<[AtomicBool]>,
    workspace: Retiring<Allocation>,
    pinned: Retiring<Pinned>,
}

impl GpuControl {
    pub fn new(gpu: Gpu, team: &Team, layout: Layout) -> Result<Self> {
        let members = team.islands.around(team.rank).to_vec();
        let departed_afar = (0..team.ranks()).map(|_| AtomicBool::new(false)).collect();
        let bell = layout.has_far_peers().then(Bell::new).transpose()?.map(Arc::new);
        let pinned_bytes = (programs_at(&layout) + layout.program_bytes()).next_multiple_of(4096);
        let workspace = Retiring::new(Allocation::new(gpu, layout.workspace_bytes())?, layout.workspace_bytes(), None);
        let pinned = Retiring::new(Pinned::new(gpu, SharedMemory::new(pinned_bytes)?.0)?, pinned_bytes, None);
        Ok(Self { gpu, rank: team.rank, layout, members, bell, departed_afar, workspace, pinned })
    }

    pub fn workspace(&self) -> Address {
        self.workspace.address()
    }

    /// Tells the kernels where everything is.
    pub fn describe_team(&self, inboxes: [Address; MAX_ISLAND], logs: [Address; 2]) -> Result<()> {
        let programs = self.workspace() + self.layout.programs_at() as u64;
        let team = abi::Team {
            inboxes,
            members: std::array::from_fn(|position| self.members.get(position).map_or(0, |&rank| rank as u16)),
            status: self.pinned.device_address,
            program_mirror: (self.pinned.device_address + programs_at(&self.layout) as u64).wrapping_sub(programs),
            translations: self.workspace() + self.layout.translations_at() as u64,
            scratch: self.workspace() + self.layout.scratch_at() as u64,
            logs,
            logged: self.workspace() + offset_of!(abi::Workspace, logged) as u64,
            scratch_bytes: self.layout.scratch_bytes() as u32,
            channels: self.layout.channels as u32,
            fifos: self.layout.fifos_at() as u32,
            slot_bytes: self.layout.slot_bytes() as u32,
            ll_at: self.layout.simple_room as u32,
            ll128_at: (self.layout.simple_room + self.layout.ll_room) as u32,
            neighbours: self.layout.neighbours as u32,
            ranks: self.layout.ranks as u32,
        };
        self.write_workspace(offset_of!(abi::Workspace, team), bytemuck::bytes_of(&team))
    }

    /// Makes it seem that every link has carried so many messages, and every track so many calls.
    pub fn start_counting_at(&self, count: u32, inbox: Address) -> Result<()> {
        let sequences = abi::Workspace::zeroed().sequences.map(|_| count.wrapping_mul(2));
        self.write_workspace(offset_of!(abi::Workspace, sequences), bytemuck::cast_slice(&sequences))?;
        let transfers = self.layout.sequences_at(0)..self.layout.translations_at();
        self.write_workspace(transfers.start, bytemuck::cast_slice(&vec![sequences[0]; transfers.len() / 4]))?;
        let count = first_message_count(count);
        let states = vec![LinkState { sent: count, received: count }; self.layout.links()];
        self.write_workspace(size_of::<abi::Workspace>(), bytemuck::cast_slice(&states))?;
        let mailboxes = vec![Mailbox { credit: count, ..Zeroable::zeroed() }; self.layout.links()];
        let to = inbox + size_of::<InboxHead>() as u64;
        // SAFETY: the inbox has these mailboxes there, and no peer knows of it yet.
        unsafe { self.gpu.copy(to, mailboxes.as_ptr() as Address, size_of_val(&*mailboxes)) }
    }

    /// The originals of the programs, which kernels fetch when they first need them.
    pub fn program_words(&self) -> &[AtomicU64] {
        self.pinned_words(programs_at(&self.layout), self.layout.program_bytes() / 8)
    }

    fn pinned_words(&self, at: usize, words: usize) -> &[AtomicU64] {
        assert!(at.is_multiple_of(8) && at + 8 * words <= programs_at(&self.layout) + self.layout.program_bytes());
        // SAFETY: they are aligned and within the pinned memory, and kernels access them atomically too.
        unsafe { std::slice::from_raw_parts(self.pinned.pointer().add(at).cast(), words) }
    }

    pub fn has_departed_afar(&self, peer: usize) -> bool {
        self.departed_afar[peer].load(Acquire)
    }

    /// See [`Status::ended`].
    pub fn ended_blocks(&self) -> u32 {
        // SAFETY: as for the fault.
        unsafe { AtomicU32::from_ptr(self.pinned.pointer().add(offset_of!(Status, ended)).cast()) }.load(Acquire)
    }

    /// Ends the waits of replays that outlast this rank.
    pub fn leave(&self) {
        self.raise(Fault { kind: FaultKind::PeerDeparted, rank: self.rank, peer: self.rank });
    }

    #[cold]
    fn alert_proxy(&self) {
        self.bell.iter().for_each(|bell| bell.ring());
    }

    fn write_workspace(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        assert!(offset + bytes.len() <= self.layout.programs_at());
        // SAFETY: it lies within the workspace, in a part that no kernel reads until a later call names it.
        unsafe { self.gpu.copy(self.workspace() + offset as u64, bytes.as_ptr() as Address, bytes.len()) }
    }

    fn fault_word(&self) -> &AtomicU32 {
        // SAFETY: the pinned memory starts with a status, whose words kernels access atomically too.
        unsafe { AtomicU32::from_ptr(self.pinned.pointer().add(offset_of!(Status, fault)).cast()) }
    }

    fn departed(&self) -> &AtomicU64 {
        // SAFETY: as for the fault.
        unsafe { AtomicU64::from_ptr(self.pinned.pointer().add(offset_of!(Status, departed)).cast()) }
    }
}

impl Control for GpuControl {
    fn abort(&self) {
        self.raise(Fault { kind: FaultKind::Aborted, rank: self.rank, peer: self.rank });
    }

    fn raise(&self, fault: Fault) {
        let _ = self.fault_word().compare_exchange(0, fault.to_word(), SeqCst, Relaxed);
        self.alert_proxy();
    }

    fn journal(&self) -> &[AtomicU64] {
        self.pinned_words(abi::JOURNAL_AT, journal::words_for(self.layout.ranks))
    }

    fn peer_departed(&self, peer: usize) {
        if let Ok(position) = self.members.binary_search(&peer) {
            self.departed().fetch_or(1 << position, Release);
        } else {
            self.departed_afar[peer].store(true, Release);
            self.alert_proxy();
        }
    }

    fn fault(&self) -> Option<Fault> {
        // The proxy, which tells the other islands, sleeps through the fault of a kernel that has no far links.
        Fault::from_word(self.fault_word().load(Acquire)).inspect(|_| self.alert_proxy())
    }

    fn set_translation(&self, table: u16, offsets: &[u64]) -> Result<()> {
        let offset = self.layout.translations_at() + usize::from(table) * self.layout.island() * 8;
        self.write_workspace(offset, bytemuck::cast_slice(offsets))
    }
}
