//! An endpoint that many pipes share, on any threads. Whichever of them reads a completion files it for its owner.

use std::cell::UnsafeCell;
use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags};

use super::abi::*;
use super::alarm::Alarm;
use super::device::DeviceInterface;
use super::domain::Domain;
use super::landing::Chunk;
use super::liaison::Herald;
use super::library::{check, failure};
use super::memory::Buffer;
use super::object::Object;
use super::protocol::{OPERATIONS, Operation, RECEIVES};
use crate::{Error, Result};

const MOST_SEATS: usize = 256;
const COMPLETIONS_AT_ONCE: usize = 16;
pub const MOST_ADDRESS_BYTES: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Idle,
    Posted,
    /// With a receive's length.
    Done(usize),
    Failed(c_int),
}

/// The endpoint's side of a pipe.
pub struct Occupant {
    pub statuses: [Status; OPERATIONS],
    /// Set while the pipe may be asleep.
    pub alarm: Option<Arc<Alarm>>,
    /// The registration of its device memory.
    pub region: Option<Object<fid_mr>>,
    /// The buffers of a dropped pipe, kept until the provider has done with them.
    pub left_behind: Option<Vec<Buffer>>,
    pub herald: Weak<Herald>,
}

impl Occupant {
    pub fn new() -> Self {
        let statuses = [Status::Idle; OPERATIONS];
        Self { statuses, alarm: None, region: None, left_behind: None, herald: Weak::new() }
    }

    fn wake(&mut self) {
        if let Some(alarm) = self.alarm.take() {
            alarm.ring();
        }
    }
}

pub struct State {
    /// `None` once it has been closed.
    handle: Option<Object<fid_ep>>,
    pub seats: Vec<Option<Occupant>>,
    /// They outlast their pipes, since nothing but the endpoint's end stops a peer's write.
    pub rings: Vec<Buffer>,
    /// Each with its seat.
    pub awaited_chunks: Vec<(usize, Chunk)>,
    peers: HashMap<Vec<u8>, u64>,
    binds_registrations: bool,
}

impl State {
    pub fn handle(&self) -> Result<*mut fid_ep> {
        let closed = || std::io::Error::other("libfabric: the endpoint was closed when another pipe failed");
        Ok(self.handle.as_ref().ok_or_else(closed)?.raw())
    }

    pub fn occupant(&mut self, seat: usize) -> &mut Occupant {
        self.seats[seat].as_mut().expect("a seat is kept while its pipe lives")
    }

    /// The only way to make every provider give up an operation.
    pub fn close(&mut self) {
        // Those that are bound to it would keep it open.
        if self.binds_registrations {
            self.seats.iter_mut().flatten().for_each(|occupant| occupant.region = None);
        }
        self.handle = None;
        self.wake_all();
    }

    /// After the provider has had a turn.
    fn file_landings(&mut self) {
        // SAFETY: the state is locked.
        for (seat, _) in self.awaited_chunks.extract_if(.., |(_, chunk)| unsafe { chunk.landed() }.is_some()) {
            let occupant = self.seats[seat].as_mut().expect("a pipe that is dropped awaits nothing");
            occupant.statuses[Operation::Landing.index()] = Status::Done(0);
            occupant.wake();
        }
    }

    fn wake_all(&mut self) {
        self.seats.iter_mut().flatten().for_each(Occupant::wake);
    }

    pub fn free_if_vacated(&mut self, seat: usize) {
        self.seats[seat]
            .take_if(|occupant| occupant.left_behind.is_some() && !occupant.statuses.contains(&Status::Posted));
    }
}

/// The fields are in the order in which they must close.
pub struct Endpoint {
    pub state: Mutex<State>,
    queue: Object<fid_cq>,
    addresses: Object<fid_av>,
    /// Room that the provider may use for each operation of each seat.
    contexts: Box<[UnsafeCell<fi_context2>]>,
    wait_file: Option<c_int>,
    pub address: Vec<u8>,
    pub domain: Arc<Domain>,
}

// SAFETY: only the provider touches the contexts.
unsafe impl Send for Endpoint {}
// SAFETY: as above.
unsafe impl Sync for Endpoint {}

impl Endpoint {
    pub fn open(domain: &Arc<Domain>) -> Result<Arc<Self>> {
        Self::open_with(domain, FI_WAIT_FD).or_else(|_| Self::open_with(domain, FI_WAIT_NONE)).map(Arc::new)
    }

    pub fn open_with(domain: &Arc<Domain>, wait_obj: c_int) -> Result<Self> {
        let seats = (domain.limits.posted_receives / RECEIVES).min(MOST_SEATS);
        // SAFETY: zeros are the attributes' defaults, each call has the arguments that its manual asks for, and the
        // objects close in the opposite order, before the domain.
        unsafe {
            let (parent, calls) = (domain.domain.raw(), &*(*domain.domain.raw()).ops);
            let mut attributes =
                fi_av_attr { r#type: (*(*domain.info.0).domain_attr).av_type, count: seats, ..zeroed() };
            let addresses = Object::open("fi_av_open", |av| (calls.av_open)(parent, &mut attributes, av, null_mut()))?;
            let mut attributes =
                fi_cq_attr { size: seats * OPERATIONS, format: FI_CQ_FORMAT_MSG, wait_obj, ..zeroed() };
            let queue = Object::open("fi_cq_open", |cq| (calls.cq_open)(parent, &mut attributes, cq, null_mut()))?;
            let handle = Object::open("fi_endpoint", |ep| (calls.endpoint)(parent, domain.info.0, ep, null_mut()))?;
            let bind = (*(*handle.fid()).ops).bind;
            check("fi_ep_bind", bind(handle.fid(), addresses.fid(), 0))?;
            check("fi_ep_bind", bind(handle.fid(), queue.fid(), FI_SEND | FI_RECV))?;
            if domain.interface == Some(DeviceInterface::Cuda) {
                // A copy by the driver could wait for the kernel that waits for it.
                let (set, no) = ((*(*handle.raw()).ops).setopt, std::ptr::from_ref(&false).cast());
                let status = set(handle.fid(), FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED, no, size_of::<bool>());
                check("FI_OPT_CUDA_API_PERMITTED", status)?;
            }
            handle.control("fi_enable", FI_ENABLE, null_mut())?;
            let mut wait_file: c_int = -1;
            if wait_obj == FI_WAIT_FD {
                queue.control("FI_GETWAIT", FI_GETWAIT, (&raw mut wait_file).cast())?;
            }
            let (mut address, mut bytes) = (vec![0; MOST_ADDRESS_BYTES], MOST_ADDRESS_BYTES);
            check("fi_getname", ((*(*handle.raw()).cm).getname)(handle.fid(), address.as_mut_ptr(), &mut bytes))?;
            address.truncate(bytes);
            let contexts = (0..seats * OPERATIONS).map(|_| zeroed()).collect();
            let state = State {
                handle: Some(handle),
                seats: (0..seats).map(|_| None).collect(),
                rings: Vec::new(),
                awaited_chunks: Vec::new(),
                peers: HashMap::new(),
                binds_registrations: domain.limits.binds_registrations,
            };
            let wait_file = (wait_file >= 0).then_some(wait_file);
            Ok(Self {
                state: Mutex::new(state),
                queue,
                addresses,
                contexts,
                wait_file,
                address,
                domain: domain.clone(),
            })
        }
    }

    /// The provider's number for a peer's address.
    pub fn resolve(&self, address: &[u8]) -> Result<u64> {
        // The provider takes the length from the contents, so they are followed by zeros.
        let mut padded = address.to_vec();
        padded.resize(2 * MOST_ADDRESS_BYTES, 0);
        let mut state = self.state.lock();
        if let Some(&peer) = state.peers.get(&padded) {
            return Ok(peer);
        }
        let (table, mut peer) = (self.addresses.raw(), FI_ADDR_UNSPEC);
        // SAFETY: there is one address, and room for its number.
        if unsafe { ((*(*table).ops).insert)(table, padded.as_ptr(), 1, &mut peer, 0, null_mut()) } != 1 {
            return Err(Error::invalid("an address that libfabric refuses"));
        }
        state.peers.insert(padded, peer);
        Ok(peer)
    }

    pub fn context(&self, seat: usize, operation: usize) -> *mut c_void {
        self.contexts[seat * OPERATIONS + operation].get().cast()
    }

    /// Lets the provider work, and files every completion that it has.
    pub fn progress(&self, state: &mut State) -> Result<()> {
        state.handle()?;
        self.read_completions(state).map(|()| state.file_landings())
    }

    fn read_completions(&self, state: &mut State) -> Result<()> {
        // SAFETY: the queue is open, zeros are valid entries, and each call has room for what it may write.
        unsafe {
            let (queue, calls) = (self.queue.raw(), &*(*self.queue.raw()).ops);
            let mut entries: [fi_cq_msg_entry; COMPLETIONS_AT_ONCE] = zeroed();
            loop {
                let count = (calls.read)(queue, entries.as_mut_ptr(), COMPLETIONS_AT_ONCE) as c_int;
                if count == -FI_EAVAIL {
                    // An entry is longer than the part that is declared, and has grown between versions.
                    let mut room: [fi_cq_err_entry; 4] = zeroed();
                    if (calls.readerr)(queue, room.as_mut_ptr(), 0) < 1 {
                        return Ok(());
                    }
                    self.file(state, room[0].op_context, Status::Failed(room[0].err.abs()));
                    continue;
                }
                if count < 0 && count != -FI_EAGAIN {
                    return Err(failure("fi_cq_read", -count));
                }
                let filled = &entries[..count.max(0) as usize];
                filled.iter().for_each(|entry| self.file(state, entry.op_context, Status::Done(entry.len)));
                if filled.len() < COMPLETIONS_AT_ONCE {
                    return Ok(());
                }
            }
        }
    }

    fn file(&self, state: &mut State, context: *mut c_void, status: Status) {
        // A failed grant has no context, which gives no seat.
        let index = context.addr().wrapping_sub(self.contexts.as_ptr().addr()) / size_of::<fi_context2>();
        if let Some(Some(occupant)) = state.seats.get_mut(index / OPERATIONS) {
            occupant.statuses[index % OPERATIONS] = status;
            occupant.wake();
            state.free_if_vacated(index / OPERATIONS);
        }
    }

    /// For a thread that owns no pipe. An error is left for the owners to find.
    pub fn tend(&self, announces: bool) {
        let Some(mut state) = self.state.try_lock() else { return };
        let _ = self.progress(&mut state);
        let occupants = state.seats.iter().flatten().filter(|_| announces);
        let heralds: Vec<_> = occupants.filter_map(|occupant| occupant.herald.upgrade()).collect();
        drop(state);
        heralds.iter().for_each(|herald| herald.announce());
    }

    pub fn poll_file(&self) -> Option<PollFd<'_>> {
        // SAFETY: the file is the queue's, which lives as long as this.
        self.wait_file.map(|file| PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(file) }, PollFlags::IN))
    }

    /// Makes the file readable at the provider's next event. False if the provider has work now.
    pub fn arm(&self, state: &mut State) -> bool {
        let (fabric, mut queue) = (self.domain.fabric.raw(), self.queue.fid());
        // SAFETY: that is one queue, and it has a wait object.
        let is_armed = self.wait_file.is_none() || unsafe { ((*(*fabric).ops).trywait)(fabric, &mut queue, 1) } == 0;
        state.file_landings();
        if !is_armed {
            // The attempt may have taken an event that other sleepers wait for.
            state.wake_all();
        }
        is_armed
    }
}
