//! Pipes whose long messages go straight between the adapter and a GPU's memory.

use std::ffi::c_void;
use std::io::{self, ErrorKind};
use std::mem::zeroed;
use std::os::unix::net::UnixStream;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::abi::*;
use super::endpoint::Endpoint;
use super::handshake::Terms;
use super::memory::Span;
use super::object::Object;
use super::protocol::SHORT_BYTES;
use super::seat::Seat;
use super::{Fabric, handshake};
use crate::opening::OpeningPipe;
use crate::{DEPTH, Error, Label, Pipe, Result, Socket};

const TRIAL_TIME: Duration = Duration::from_secs(20);

/// What has allocated the memory, as libfabric knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceInterface {
    Cuda,
    Rocr,
}

/// [`DEPTH`] inbound slots in device memory, followed by as many outbound ones. The host never touches them.
#[derive(Clone, Copy, Debug)]
pub struct DeviceSlots {
    pub ordinal: u32,
    pub address: usize,
    pub slot_bytes: usize,
    /// The slot of the first message in each direction. Every message, short or long, moves on to the next.
    pub first: usize,
}

/// One rank's access to its adapter, for device memory.
pub struct DeviceFabric(pub(crate) Arc<Fabric>);

impl Fabric {
    /// `None` if the provider does not offer device memory.
    pub fn for_devices(&self, interface: DeviceInterface) -> Result<Option<DeviceFabric>> {
        let fabric = self.domain.for_devices(interface)?.map(|domain| Self::on(domain, self.terms)).transpose()?;
        Ok(fabric.map(|fabric| DeviceFabric(Arc::new(fabric))))
    }
}

impl DeviceFabric {
    /// A message of up to this length is short.
    pub const SHORT_BYTES: usize = SHORT_BYTES;

    /// Registers the slots for one pipe.
    ///
    /// # Safety
    /// They must stay allocated while the result and its pipe live, and each be left alone as the memory of its message
    /// would.
    pub unsafe fn register(&self, slots: DeviceSlots) -> Result<DeviceEnd> {
        let mut seat = self.0.take_seat()?;
        // SAFETY: passed on from the caller.
        unsafe { seat.keep_bodies_in(slots) }.map(|()| DeviceEnd(seat, self.0.terms))
    }

    /// Through the adapter, swaps a slot's worth with host memory: `host` goes to the first inbound slot, and what the
    /// first outbound one has is returned.
    ///
    /// # Safety
    /// The slots must be allocated and unused.
    pub unsafe fn swap(&self, slots: DeviceSlots, host: &[u8]) -> Result<Vec<u8>> {
        assert!(host.len() > SHORT_BYTES && host.len() == slots.slot_bytes);
        let (label, start) = (Label { fingerprint: 0, bytes: host.len() as u32 }, Instant::now());
        let (mut arrived, mut unused, (near, far)) = (vec![0; host.len()], [0; SHORT_BYTES], UnixStream::pair()?);
        // SAFETY: the caller vouches for the slots, and the pipes are dropped before all the memory that they use.
        unsafe {
            let mut ends: [(Box<dyn Pipe>, _, _); 2] = [
                (self.register(slots)?.open(Box::new(near))?, unused.as_mut_ptr(), false),
                (Box::new(OpeningPipe::new(self.0.start(Box::new(far), false)?)), arrived.as_mut_ptr(), false),
            ];
            ends.iter_mut().try_for_each(|(pipe, ..)| pipe.send(label, host.as_ptr()))?;
            loop {
                let mut is_done = true;
                for (pipe, into, has_received) in &mut ends {
                    *has_received = *has_received || pipe.receive(*into, host.len(), false)?.is_some();
                    is_done &= pipe.push()? == 0 && *has_received;
                }
                match is_done {
                    true => break,
                    false if start.elapsed() > TRIAL_TIME => return Err(io::Error::from(ErrorKind::TimedOut).into()),
                    false => std::thread::yield_now(),
                }
            }
        }
        Ok(arrived)
    }
}

/// A pipe's end that lacks only its socket.
pub struct DeviceEnd(Seat, Terms);

impl DeviceEnd {
    /// The peer's end is any pipe through libfabric. At this end, the memory that sends and receives are given holds
    /// only short messages, and need be no longer. A long one is in its slot, where running kernels see it once it has
    /// been received. Only [`Pipe::send`] sends.
    pub fn open(self, socket: Socket) -> Result<Box<dyn Pipe>> {
        Ok(Box::new(OpeningPipe::new(handshake::start(socket, self.0, self.1)?)))
    }
}

/// What a seat needs to use its slots.
pub struct Registered {
    slots: DeviceSlots,
    descriptor: *mut c_void,
    pub key: u64,
    /// What reads count from.
    origin: usize,
    /// The endpoint's number for itself.
    pub own_address: u64,
}

// SAFETY: the descriptor is the provider's, whose domain is safe for any thread.
unsafe impl Send for Registered {}

impl Registered {
    /// It must still be [named by](Self::named_by) the region.
    ///
    /// # Safety
    /// The slots must stay allocated while the region lives, and the endpoint's domain stay open.
    pub unsafe fn new(endpoint: &Endpoint, slots: DeviceSlots) -> Result<(Self, Object<fid_mr>)> {
        let domain = &endpoint.domain;
        let range =
            libc::iovec { iov_base: without_provenance_mut(slots.address), iov_len: 2 * DEPTH * slots.slot_bytes };
        let (iface, device) = match domain.interface {
            Some(DeviceInterface::Cuda) => (FI_HMEM_CUDA, slots.ordinal.into()),
            _ => (FI_HMEM_ROCR, 0),
        };
        // SAFETY: zeros are the attributes' defaults, and the caller vouches for the rest.
        let region = unsafe {
            // They have grown between versions.
            let mut room: [fi_mr_attr; 2] = zeroed();
            let (access, requested_key) = (FI_SEND | FI_RECV | FI_REMOTE_READ, domain.next_key.fetch_add(1, Relaxed));
            room[0] = fi_mr_attr { mr_iov: &range, iov_count: 1, access, requested_key, iface, device, ..zeroed() };
            let register = (*(*domain.domain.raw()).mr).regattr;
            Object::open("fi_mr_regattr", |region| register(domain.domain.fid(), room.as_ptr(), 0, region))?
        };
        let origin = if domain.limits.reads_by_address { 0 } else { slots.address };
        let own_address = endpoint.resolve(&endpoint.address)?;
        Ok((Self { slots, descriptor: null_mut(), key: 0, origin, own_address }, region))
    }

    /// A region that must be bound has its key only after that.
    pub fn named_by(self, region: &Object<fid_mr>) -> Self {
        // SAFETY: the region is open.
        let region = unsafe { &*region.raw() };
        Self { descriptor: region.mem_desc, key: region.key, ..self }
    }

    pub fn span(&self, is_inbound: bool, number: u64, bytes: usize) -> Result<Span> {
        let DeviceSlots { address, slot_bytes, first, .. } = self.slots;
        if bytes > slot_bytes {
            return Err(Error::TooLong { bytes, capacity: slot_bytes });
        }
        let slot = if is_inbound { 0 } else { DEPTH } + (first + number as usize) % DEPTH;
        Ok(Span { start: without_provenance_mut(address + slot * slot_bytes), bytes, descriptor: self.descriptor })
    }

    /// How a read names this address.
    pub fn name_of(&self, address: usize) -> u64 {
        (address - self.origin) as u64
    }
}
