use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use anyccl_core::device::{Control, Executor, Export, Placement, Row, Track, Work};
use anyccl_core::schedule::{Binding, Plan};
use anyccl_core::{DataType, Error, Peers, Reduction, Result, Scalar, SharedMemory, Team, Tuning, journal};
use anyccl_kernels::abi::{self, Family, Format, MAX_ISLAND, Probe, UNREACHABLE};
use bytemuck::Zeroable;

use crate::control::GpuControl;
use crate::driver::{Address, Coherence, Memory};
use crate::far::{FarLinks, FarUse};
use crate::import::Imported;
use crate::layout::{self, Layout};
use crate::memory::{Allocation, Pinned};
use crate::order::Order;
use crate::packing::Packer;
use crate::pool::Pool;
use crate::profile::Profiler;
use crate::program::{Code, Context, Program};
use crate::retire::{self, Entanglement, Retiring};
use crate::{Gpu, launch, lease, program};

/// Pinned in advance for the pages of long programs, where pinning later could hang.
const SPARE_PROGRAM_BYTES: usize = 256 << 10;

pub struct GpuExecutor {
    /// First, so that it waits for the kernels before their memory goes.
    pub(crate) order: Order,
    profiler: Option<Profiler>,
    /// `None` with one island.
    pub(crate) far: Option<FarLinks>,
    /// After the far links, which are in it.
    pool: Pool,
    pub(crate) gpu: Gpu,
    pub(crate) team: Team,
    /// How many of the team's ranks are on this GPU.
    pub(crate) sharing: usize,
    /// Whether its peers may work in its buffers.
    can_offer: bool,
    pub(crate) packer: Packer,
    placement: Placement,
    layout: Layout,
    control: Arc<GpuControl>,
    inbox: Address,
    /// Keeps this rank's inbox, and its mappings of the others.
    memory: Vec<Retiring<Box<dyn Send>>>,
    programs: Vec<Loaded>,
    used_program_words: usize,
    _entanglement: Option<Entanglement>,
    peers: Arc<Peers>,
}

struct Loaded {
    offset: u32,
    /// Of each variant.
    lanes: u8,
    variants: u8,
    lane_words: u16,
    far_use: Option<FarUse>,
}

impl GpuExecutor {
    pub(crate) fn new(gpu: Gpu, peers: &Arc<Peers>, placement: Placement) -> Result<(Self, Export)> {
        retire::free_what_is_safe();
        let (team, layout) = (&peers.team, Layout::new(&peers.team)?);
        let is_entangled = (0..team.ranks()).any(|peer| peer != team.rank && team.shares_process(peer));
        let entanglement = is_entangled.then(Entanglement::begin);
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
        let memory = vec![Retiring::new(memory, bytes, (layout.neighbours > 0).then(|| peers.roster()))];
        let control = Arc::new(GpuControl::new(gpu, team, layout)?);
        let far = control.bell.clone().map(|bell| FarLinks::new(gpu, peers, &control, bell, layout));
        let mut pool = Pool::new(gpu);
        // Pinning may wait for the device, where the kernel of such a rank may by then be waiting for this one.
        let is_close = |peer| team.shares_process(peer) && layout::share_a_gpu(team, team.rank, peer);
        if (0..team.ranks()).any(|peer| peer != team.rank && is_close(peer)) {
            pool.reserve(SPARE_PROGRAM_BYTES + far.as_ref().map_or(0, FarLinks::likely_bytes))?;
        }
        let sharing = layout::sharing(team, team.rank);
        let executor = Self {
            memory,
            order: Order::new(gpu, control.clone())?,
            profiler: peers
                .profile
                .clone()
                .map(|log| Profiler::start(gpu, log, team.config().first_count))
                .transpose()?,
            far,
            pool,
            gpu,
            team: team.clone(),
            sharing,
            can_offer: sharing == team.ranks() || gpu.properties().coarse_reach.covers(&team.islands, team.rank),
            packer: Packer::default(),
            placement,
            layout,
            control,
            inbox: export.address,
            programs: Vec::new(),
            used_program_words: 0,
            peers: peers.clone(),
            _entanglement: entanglement,
        };
        if team.config().first_count != 0 {
            executor.control.start_counting_at(team.config().first_count, executor.inbox)?;
        }
        Ok((executor, export))
    }

    /// Waits for the launches that are not in graphs, and until what they have sent is on its way.
    pub fn finish(&self) -> Result<()> {
        self.order.synchronize()?;
        self.far.iter().for_each(FarLinks::flush);
        Ok(())
    }

    pub fn is_in_graph(&self) -> bool {
        self.order.capture.is_some()
    }

    pub fn device_bytes(&self) -> usize {
        self.layout.workspace_bytes() + if self.placement == Placement::Device { self.layout.inbox_bytes() } else { 0 }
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
        // Its owner counts the bytes.
        self.memory.push(Retiring::new(memory, 0, None));
        Ok(address)
    }

    fn assemble(&mut self, plan: &Plan) -> Result<Program> {
        let list = program::list_bytes(plan, &self.layout).map(|bytes| self.pool.take(bytes)).transpose()?;
        let context = Context {
            rank: self.team.rank,
            islands: &self.team.islands,
            layout: &self.layout,
            far_links: &|peer| self.far.as_ref().map_or(0, |far| far.address(peer)),
            list: list.map_or(0, |list| list.address),
        };
        let code = Code::new(plan, &context)?;
        // The rest is kept for stubs.
        let room = (self.control.program_words().len() / 4 * 3).saturating_sub(self.used_program_words);
        let whole = code.whole().filter(|program| program.words.len() <= room);
        whole.map_or_else(|| code.paged(|page| self.pool.store(page)), Ok)
    }

    pub(crate) fn blocks(&self, work: &Work) -> usize {
        usize::from(self.programs[work.task.program].lanes) * work.task.replicas
    }

    pub(crate) fn needs_proxy(&self, work: &Work) -> bool {
        self.programs[work.task.program].far_use.is_some()
    }

    /// Makes the far links that a work is the first to use.
    pub(crate) fn connect_afar(&mut self, work: &Work) -> Result<()> {
        let blocks = self.blocks(work);
        let far = self.far.as_mut().zip(self.programs[work.task.program].far_use.as_mut());
        far.map_or(Ok(()), |(far, far_use)| far.connect(far_use, blocks, &mut self.pool))
    }

    /// The kernel's form of a work, not yet chained to others.
    pub(crate) fn encode(&self, work: &Work) -> abi::Work {
        let (task, program) = (&work.task, &self.programs[work.task.program]);
        let binding = |binding: Binding| abi::Binding {
            chunk_bytes: binding.chunk_bytes as u64,
            share_bytes: binding.share_bytes as u64,
        };
        let (ranks, data_type) = (self.team.ranks(), task.shape.data_type);
        let (family, format) = family_and_format(data_type);
        let (scalar, scalar_bytes) = match work.scalar {
            Scalar::Bits(_) if task.scaling == Reduction::Mean && data_type.is_integer() => {
                (u64::MAX / ranks as u64, 0)
            }
            Scalar::Bits(bits) => (bits, 0),
            Scalar::At(address) => (address as u64, data_type.bytes() as u8),
        };
        let transfer = |track: usize| (self.layout.sequences_at(track), self.layout.channels);
        let (sequences_at, first_channel) = match task.track {
            Track::Collectives => (offset_of!(abi::Workspace, sequences), 0),
            Track::Send(peer) => transfer(2 * peer),
            Track::Recv(peer) => transfer(2 * peer + 1),
        };
        abi::Work {
            workspace: self.control.workspace(),
            inbox: self.inbox,
            input: work.input as u64,
            output: work.output as u64,
            bytes: task.bytes as u64,
            staged: binding(task.staged),
            direct: binding(task.direct.unwrap_or_default()),
            scalar,
            fingerprint: task.fingerprint,
            program: program.offset,
            lane_words: program.lane_words,
            translations: work.translations.filter(|_| self.can_offer).unwrap_or([UNREACHABLE as u16; 2]),
            first_sequence: (sequences_at / size_of::<u32>()) as u16,
            first_channel: first_channel as u8,
            lanes: program.lanes,
            variants: program.variants,
            blocks: self.blocks(work) as u8,
            position: self.team.islands.position(self.team.rank) as u8,
            island: self.layout.island() as u8,
            family,
            format,
            reduction: reduction(task.reduction),
            scaling: reduction(task.scaling),
            scalar_bytes,
            track: journal::index_of(task.track) as u16,
            kinds: journal::kinds(task),
            tile_bytes: u32::try_from(task.tile_bytes).unwrap_or(u32::MAX),
            ..Zeroable::zeroed()
        }
    }
}

impl Executor for GpuExecutor {
    type Control = GpuControl;

    fn connect(&mut self, inboxes: Vec<(usize, Export)>, probe: u64) -> Result<()> {
        let position = self.team.islands.position(self.team.rank);
        let mut addresses = [0; MAX_ISLAND];
        addresses[position] = self.inbox;
        for (peer, export) in inboxes {
            addresses[self.team.islands.position(peer)] = self.map_inbox(peer, export)?;
        }
        self.control.describe_team(addresses, self.profiler.as_ref().map_or([0; 2], |it| it.logs))?;
        let word = |inbox: Address| if inbox == 0 { 0 } else { inbox + 8 * position as u64 };
        // SAFETY: each address is a word of an inbox that has just been mapped.
        unsafe { self.gpu.probe(&Probe { addresses: addresses.map(word), value: probe, clock: 0 }) }
    }

    fn probes(&self) -> Result<Vec<u64>> {
        let mut probes = [0u64; MAX_ISLAND];
        // SAFETY: an inbox starts with a word for each position, and all probes have ended.
        unsafe { self.gpu.copy(probes.as_mut_ptr() as Address, self.inbox, size_of_val(&probes)) }?;
        let probe_of = |peer| if self.team.shares_island(peer) { probes[self.team.islands.position(peer)] } else { 0 };
        Ok((0..self.team.ranks()).map(probe_of).collect())
    }

    fn tuning(&self) -> Tuning {
        self.layout.tuning(self.placement == Placement::Device)
    }

    fn agree(&mut self, tuning: &Tuning) {
        self.layout.agree(tuning);
    }

    fn control(&self) -> Arc<GpuControl> {
        self.control.clone()
    }

    fn load(&mut self, plan: &Plan, is_transfer: bool) -> Result<usize> {
        let load = |far: &mut FarLinks| far.load(&plan.staged, is_transfer, &mut self.pool);
        let far_use = self.far.as_mut().map_or(Ok(None), load)?;
        let program = self.assemble(plan);
        // The other ranks may be in the call already.
        let give_up = |error: &Error| {
            log::error!("rank {}: {error}", self.team.rank);
            self.control.abort();
            self.peers.withdraw();
        };
        let program = program.inspect_err(give_up)?;
        let room = self.control.program_words()[self.used_program_words..].get(..program.words.len());
        let room = room.ok_or_else(|| Error::InvalidUsage("the communicator has no room for more schedules".into()));
        let room = room.inspect_err(give_up)?;
        room.iter().zip(&program.words).for_each(|(place, &word)| place.store(word, Release));
        self.programs.push(Loaded {
            offset: (self.layout.programs_at() + 8 * self.used_program_words) as u32,
            lanes: plan.staged.lanes.len() as u8,
            variants: 1,
            lane_words: program.lane_words as u16,
            far_use,
        });
        self.used_program_words += program.words.len();
        Ok(self.programs.len() - 1)
    }

    /// As one program with the lanes of all, which the blocks take in turn.
    fn load_variants(&mut self, plans: &[Plan]) -> Result<usize> {
        let mut joined = plans[0].clone();
        for plan in &plans[1..] {
            joined.staged.lanes.extend_from_slice(&plan.staged.lanes);
            if let Some((joined, direct)) = joined.direct.as_mut().zip(plan.direct.as_ref()) {
                joined.lanes.extend_from_slice(&direct.lanes);
            }
        }
        let number = self.load(&joined, false)?;
        let program = &mut self.programs[number];
        (program.lanes, program.variants) = (plans[0].staged.lanes.len() as u8, plans.len() as u8);
        Ok(number)
    }

    unsafe fn launch(rows: &mut [Row<'_, Self>]) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { launch::launch(rows) }
    }
}

fn family_and_format(data_type: DataType) -> (Family, Format) {
    match data_type {
        DataType::I8 => (Family::Int8, Format::Signed),
        DataType::U8 => (Family::Int8, Format::Unsigned),
        DataType::I32 => (Family::Int32, Format::Signed),
        DataType::U32 => (Family::Int32, Format::Unsigned),
        DataType::I64 => (Family::Int64, Format::Signed),
        DataType::U64 => (Family::Int64, Format::Unsigned),
        DataType::F16 => (Family::F16, Format::Signed),
        DataType::F32 => (Family::F32, Format::Signed),
        DataType::F64 => (Family::F64, Format::Signed),
        DataType::Bf16 => (Family::Bf16, Format::Signed),
        DataType::E4M3 => (Family::Fp8, Format::E4M3),
        DataType::E5M2 => (Family::Fp8, Format::E5M2),
        DataType::E4M3Fnuz => (Family::Fp8, Format::E4M3Fnuz),
        DataType::E5M2Fnuz => (Family::Fp8, Format::E5M2Fnuz),
    }
}

fn reduction(reduction: Reduction) -> abi::Reduction {
    match reduction {
        Reduction::Sum => abi::Reduction::Sum,
        Reduction::Prod => abi::Reduction::Prod,
        Reduction::Max => abi::Reduction::Max,
        Reduction::Min => abi::Reduction::Min,
        Reduction::Mean => abi::Reduction::Mean,
        Reduction::Scale => abi::Reduction::Scale,
    }
}
