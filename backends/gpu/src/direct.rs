//! Device memory that the adapter reads and writes: the slots of far links' long messages.

use anyccl_core::{Error, Peers, Result};
use anyccl_kernels::abi::SLOTS;
use anyccl_transport::{DEPTH, DeviceEnd, DeviceFabric, DeviceSlots};

use crate::Gpu;
use crate::driver::{Address, Coherence};
use crate::memory::Allocation;
use crate::retire::Retiring;

const _: () = assert!(SLOTS == DEPTH);

/// It must outlive the pipes that use its slots.
pub struct Direct {
    fabric: DeviceFabric,
    gpu: Gpu,
    slot_bytes: usize,
    memory: Vec<Retiring<Allocation>>,
    /// Room for a link's slots.
    vacancies: Vec<Address>,
}

impl Direct {
    /// `None` unless a peer is reached through a provider that offers device memory, and known data gets through.
    pub fn try_out(gpu: Gpu, peers: &Peers, slot_bytes: usize) -> Option<Self> {
        let attempt = || -> Result<_> {
            let _entered = gpu.enter_aside()?;
            let Some(fabric) = peers.device_fabric(gpu.driver().fabric_interface())? else { return Ok(None) };
            let mut direct = Self { fabric, gpu, slot_bytes, memory: Vec::new(), vacancies: Vec::new() };
            direct.probe().map(|()| Some(direct))
        };
        let rank = peers.team.rank;
        let direct = attempt().inspect_err(|error| fall_back(rank, error)).ok()??;
        log::info!("rank {rank}: the adapter works straight in GPU memory");
        Some(direct)
    }

    pub fn reserve(&mut self, links: usize) -> Result<()> {
        let (lacking, link_bytes) = (links.saturating_sub(self.vacancies.len()), 2 * SLOTS * self.slot_bytes);
        if lacking > 0 {
            let memory = Allocation::unzeroed(self.gpu, lacking * link_bytes, Coherence::Fine)?;
            self.vacancies.extend((memory.address()..).step_by(link_bytes).take(lacking));
            self.memory.push(Retiring::new(memory, lacking * link_bytes, None));
        }
        Ok(())
    }

    /// The end of a link whose next message each way is `message`, and the address of its slots.
    ///
    /// # Safety
    /// As for [`DeviceFabric::register`], with slots that live as long as this.
    pub unsafe fn register(&mut self, message: u32) -> Result<(DeviceEnd, Address)> {
        let (slots, _entered) = (self.take(message)?, self.gpu.enter_aside()?);
        // SAFETY: passed on from the caller.
        let end = unsafe { self.fabric.register(slots) }.inspect_err(|_| self.vacancies.push(slots.address as Address));
        Ok((end.map_err(|error| Error::Connection(error.to_string()))?, slots.address as Address))
    }

    fn take(&mut self, message: u32) -> Result<DeviceSlots> {
        self.reserve(1)?;
        let (address, first) = (self.vacancies.pop().expect("there is room") as usize, message as usize % SLOTS);
        Ok(DeviceSlots { ordinal: self.gpu.ordinal(), address, slot_bytes: self.slot_bytes, first })
    }

    fn probe(&mut self) -> Result<()> {
        let (slots, bytes) = (self.take(0)?, self.slot_bytes);
        let (inbound, outbound) = (slots.address as Address, (slots.address + SLOTS * bytes) as Address);
        let pattern = |period| (0..bytes).map(|at| (at % period) as u8).collect::<Vec<_>>();
        let (to_device, from_device, mut written) = (pattern(251), pattern(241), vec![0u8; bytes]);
        // SAFETY: the slots are new and that long, and the pipes that `swap` makes end with it.
        let read = unsafe {
            // An earlier probe may have left the right data there.
            for slot in [inbound, outbound] {
                self.gpu.copy(slot, from_device.as_ptr() as Address, bytes)?;
            }
            let read = self.fabric.swap(slots, &to_device).map_err(|error| Error::Connection(error.to_string()))?;
            self.gpu.copy(written.as_mut_ptr() as Address, inbound, bytes)?;
            read
        };
        self.vacancies.push(inbound);
        match (written == to_device, read == from_device) {
            (true, true) => Ok(()),
            (false, _) => Err(Error::Connection("what it wrote there was lost".into())),
            (_, false) => Err(Error::Connection("what it read there was wrong".into())),
        }
    }
}

pub fn fall_back(rank: usize, error: &Error) {
    log::warn!("rank {rank}: the adapter cannot use GPU memory, falling back to pinned memory: {error}");
}
