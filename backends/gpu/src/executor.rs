use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use anyccl_core::device::{Executor, Export, Placement, Row, Work};
use anyccl_core::schedule::{Binding, Plan, Schedule};
use anyccl_core::{DataType, Error, Op, Result, Roster, SharedMemory, Team, Tuning};
use anyccl_kernels::abi::{self, MAX_RANKS, Probe, UNREACHABLE};
use bytemuck::Zeroable;

use crate::control::GpuControl;
use crate::driver::{Address, Coherence, Memory};
use crate::import::Imported;
use crate::launch::{self, Order};
use crate::layout::Layout;
use crate::memory::{Allocation, Pinned};
use crate::retire::{self, Entanglement, Retiring};
use crate::{Gpu, lease, program};

/// With no FIFO to fit, a tile only has to keep its offsets within 32 bits.
const UNBUFFERED_TILE_BYTES: usize = 1 << 30;

pub struct GpuExecutor {
    /// First, so that it waits for the kernels before their memory goes.
    pub(crate) order: Order,
    pub(crate) gpu: Gpu,
    pub(crate) team: Team,
    placement: Placement,
    layout: Layout,
    control: Arc<GpuControl>,
    inbox: Address,
    /// Keeps this rank's inbox, and its mappings of the others.
    memory: Vec<Retiring<Box<dyn Send>>>,
    programs: Vec<Loaded>,
    used_program_words: usize,
    _entanglement: Option<Entanglement>,
}

struct Loaded {
    offset: u32,
    lanes: u8,
    lane_words: u16,
    staged_tile_bytes: u32,
    direct_tile_bytes: u32,
}

impl GpuExecutor {
    pub(crate) fn new(gpu: Gpu, team: &Team, placement: Placement, roster: Roster) -> Result<(Self, Export)> {
        retire::free_what_is_safe();
        let entanglement = team.peers().any(|peer| team.shares_process(peer)).then(Entanglement::begin);
        let layout = Layout::new(team)?;
        let bytes = layout.inbox_bytes();
        let (memory, export): (Box<dyn Send>, _) = match placement {
            Placement::Device => {
                let memory = Allocation::with_coherence(gpu, bytes, Coherence::Fine)?;
                let (address, _entered) = (memory.address(), gpu.enter_aside()?);
                // SAFETY: it is a whole allocation.
                let handle = (!team.is_one_process()).then(|| unsafe { gpu.driver().ipc_export(address) });
                let token = handle.transpose()?.map(Vec::from).unwrap_or_default();
                (Box::new(memory), Export { address, bytes: bytes as u64, token, file: lease::grant(address)? })
            }
            Placement::Host => {
                let (memory, export) = SharedMemory::new(bytes)?;
                let memory = Pinned::new(gpu, memory)?;
                let address = memory.device_address;
                (Box::new(memory), Export { address, ..export })
            }
        };
        let executor = Self {
            memory: vec![Retiring::new(memory, bytes, Some(roster))],
            order: Order::new(gpu)?,
            gpu,
            team: team.clone(),
            placement,
            layout,
            control: Arc::new(GpuControl::new(gpu, team.rank, layout)?),
            inbox: export.address,
            programs: Vec::new(),
            used_program_words: 0,
            _entanglement: entanglement,
        };
        Ok((executor, export))
    }

    fn map_inbox(&mut self, peer: usize, export: Export) -> Result<Address> {
        let (gpu, bytes) = (self.gpu, self.layout.inbox_bytes());
        let (address, memory): (_, Box<dyn Send>) = match self.placement {
            Placement::Host => {
                let memory = Pinned::new(gpu, SharedMemory::import(&export, bytes)?)?;
                (memory.device_address, Box::new(memory))
            }
            Placement::Device if self.team.shares_process(peer) => {
                let _entered = gpu.enter_aside()?;
                return match gpu.driver().memory_at(export.address)? {
                    Memory::Device { ordinal, .. }
                        if ordinal == gpu.ordinal() || gpu.enable_peer_access(ordinal)? =>
                    {
                        Ok(export.address)
                    }
                    _ => Err(Error::Connection(format!("there is no peer access to the GPU of rank {peer}"))),
                };
            }
            Placement::Device => {
                let memory = Imported::new(gpu, export)?;
                (memory.address, Box::new(memory))
            }
        };
        self.memory.push(Retiring::new(memory, bytes, None));
        Ok(address)
    }

    /// The kernel's form of a work, not yet chained to others.
    pub(crate) fn encode(&self, work: &Work) -> abi::Work {
        let (task, program) = (&work.task, &self.programs[work.task.program]);
        let binding = |binding: Binding| abi::Binding {
            chunk_bytes: binding.chunk_bytes as u64,
            share_bytes: binding.share_bytes as u64,
        };
        abi::Work {
            workspace: self.control.workspace(),
            inbox: self.inbox,
            input: work.input as u64,
            output: work.output as u64,
            bytes: task.bytes as u64,
            staged: binding(task.staged),
            direct: binding(task.direct.unwrap_or_default()),
            staged_tile_bytes: program.staged_tile_bytes,
            direct_tile_bytes: program.direct_tile_bytes,
            fingerprint: task.fingerprint,
            program: program.offset,
            lane_words: program.lane_words,
            translations: work.translations.unwrap_or([UNREACHABLE as u16; 2]),
            lanes: program.lanes,
            blocks: program.lanes * task.replicas as u8,
            rank: self.team.rank as u8,
            ranks: self.team.ranks() as u8,
            data_type: data_type(task.shape.data_type),
            reduction: reduction(task.shape.op),
            ..Zeroable::zeroed()
        }
    }
}

impl Executor for GpuExecutor {
    type Control = GpuControl;

    fn connect(&mut self, inboxes: Vec<Export>, probe: u64) -> Result<()> {
        let rank = self.team.rank;
        let mut addresses = [0; MAX_RANKS];
        for (peer, export) in inboxes.into_iter().enumerate() {
            addresses[peer] = if peer == rank { self.inbox } else { self.map_inbox(peer, export)? };
        }
        self.control.describe_team(addresses)?;
        let word = |inbox: Address| if inbox == 0 { 0 } else { inbox + 8 * rank as u64 };
        let (probe, loaded) = (Probe { addresses: addresses.map(word), value: probe }, self.gpu.loaded()?);
        // SAFETY: each address is a word of an inbox that has just been mapped.
        self.gpu.finish(|driver, stream| unsafe {
            driver.launch(loaded.probe, [1, 1], loaded.threads, bytemuck::bytes_of(&probe), size_of::<Probe>(), stream)
        })
    }

    fn probes(&self) -> Result<Vec<u64>> {
        let mut probes = vec![0u64; self.team.ranks()];
        // SAFETY: an inbox starts with a word for each rank, and all probes have ended.
        unsafe { self.gpu.copy(probes.as_mut_ptr() as Address, self.inbox, size_of_val(&*probes)) }?;
        Ok(probes)
    }

    fn tuning(&self) -> Tuning {
        self.layout.tuning(self.placement == Placement::Device)
    }

    fn control(&self) -> Arc<GpuControl> {
        self.control.clone()
    }

    fn load(&mut self, plan: &Plan) -> Result<usize> {
        let program = program::encode(plan, self.team.rank)?;
        let room = self.control.program_words()[self.used_program_words..].get(..program.words.len());
        let room = room.ok_or_else(|| Error::InvalidUsage("the communicator has no room for more schedules".into()))?;
        room.iter().zip(&program.words).for_each(|(place, &word)| place.store(word, Release));
        let tile_bytes = |schedule: &Schedule| {
            (if schedule.uses_fifos() { self.layout.tile_bytes(schedule.protocol) } else { UNBUFFERED_TILE_BYTES })
                as u32
        };
        self.programs.push(Loaded {
            offset: (self.layout.programs_at() + 8 * self.used_program_words) as u32,
            lanes: plan.staged.lanes.len() as u8,
            lane_words: program.lane_words as u16,
            staged_tile_bytes: tile_bytes(&plan.staged),
            direct_tile_bytes: plan.direct.as_ref().map_or(0, tile_bytes),
        });
        self.used_program_words += program.words.len();
        Ok(self.programs.len() - 1)
    }

    unsafe fn launch(rows: &mut [Row<'_, Self>]) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { launch::launch(rows) }
    }
}

fn data_type(data_type: DataType) -> abi::DataType {
    match data_type {
        DataType::I32 => abi::DataType::I32,
        DataType::I64 => abi::DataType::I64,
        DataType::F16 => abi::DataType::F16,
        DataType::F32 => abi::DataType::F32,
        DataType::F64 => abi::DataType::F64,
        DataType::Bf16 => abi::DataType::Bf16,
    }
}

fn reduction(op: Op) -> abi::Reduction {
    match op {
        Op::Sum => abi::Reduction::Sum,
        Op::Prod => abi::Reduction::Prod,
        Op::Max => abi::Reduction::Max,
        Op::Min => abi::Reduction::Min,
    }
}
