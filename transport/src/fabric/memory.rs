//! Memory that is registered with the adapter.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{MmapMut, MmapRaw};

use super::abi::*;
use super::domain::Domain;
use super::object::Object;
use crate::Result;

/// Far more than can be in use at once, so only idle registrations are evicted.
const CACHED_REGISTRATIONS: usize = 64;

/// Bytes within a registration, and its descriptor.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: *mut u8,
    pub bytes: usize,
    pub descriptor: *mut c_void,
}

struct Registration {
    addresses: Range<usize>,
    region: Option<Object<fid_mr>>,
    _domain: Arc<Domain>,
}

impl Registration {
    /// # Safety
    /// The addresses must stay mapped while this lives.
    unsafe fn new(domain: &Arc<Domain>, addresses: Range<usize>, access: u64) -> Result<Self> {
        let (start, bytes, key) =
            (addresses.start as *const u8, addresses.len(), domain.next_key.fetch_add(1, Relaxed));
        // SAFETY: the domain is kept open, and the caller keeps the memory mapped.
        let region = (!domain.limits.binds_registrations).then(|| unsafe {
            let register = (*(*domain.domain.raw()).mr).reg;
            Object::open("fi_mr_reg", |region| {
                register(domain.domain.fid(), start, bytes, access, 0, key, 0, region, null_mut())
            })
        });
        Ok(Self { addresses, region: region.transpose()?, _domain: domain.clone() })
    }

    fn span(&self, start: *mut u8, bytes: usize) -> Option<Span> {
        // SAFETY: the region is open.
        let descriptor = self.region.as_ref().map_or(null_mut(), |region| unsafe { (*region.raw()).mem_desc });
        let is_within = self.addresses.start <= start as usize && start as usize + bytes <= self.addresses.end;
        is_within.then_some(Span { start, bytes, descriptor })
    }
}

/// Registered memory of a pipe's own.
pub struct Buffer {
    registration: Registration,
    memory: MmapRaw,
}

impl Buffer {
    pub fn new(domain: &Arc<Domain>, bytes: usize) -> Result<Self> {
        // A flush reads into it.
        Self::with_access(domain, bytes, FI_SEND | FI_RECV | if domain.interface.is_some() { FI_READ } else { 0 })
    }

    pub fn with_access(domain: &Arc<Domain>, bytes: usize, access: u64) -> Result<Self> {
        let memory = MmapRaw::from(MmapMut::map_anon(bytes)?);
        let start = memory.as_ptr() as usize;
        // SAFETY: the order of the fields unmaps the memory last.
        let registration = unsafe { Registration::new(domain, start..start + bytes, access) }?;
        Ok(Self { registration, memory })
    }

    /// By which a peer names it.
    pub fn key(&self) -> u64 {
        // SAFETY: the region is open.
        self.registration.region.as_ref().map_or(0, |region| unsafe { (*region.raw()).key })
    }

    pub fn span(&self, offset: usize, bytes: usize) -> Option<Span> {
        self.registration.span(self.memory.as_mut_ptr().wrapping_add(offset), bytes)
    }
}

/// Registrations of the caller's memory for one kind of access, the latest used first.
pub struct Cache {
    access: u64,
    registrations: VecDeque<Registration>,
}

impl Cache {
    pub fn new(access: u64) -> Self {
        Self { access, registrations: VecDeque::new() }
    }

    /// # Safety
    /// The pages of these bytes must stay mapped until the cache is cleared.
    pub unsafe fn span(&mut self, domain: &Arc<Domain>, start: *mut u8, bytes: usize) -> Result<Span> {
        let cached = self.registrations.iter().position(|registration| registration.span(start, bytes).is_some());
        let registration = match cached.and_then(|index| self.registrations.remove(index)) {
            Some(registration) => registration,
            None => {
                self.registrations.truncate(CACHED_REGISTRATIONS - 1);
                let (address, page) = (start as usize, rustix::param::page_size());
                let pages = address / page * page..(address + bytes).next_multiple_of(page);
                // SAFETY: passed on from the caller.
                unsafe { Registration::new(domain, pages, self.access) }?
            }
        };
        let span = registration.span(start, bytes).expect("the registration covers the bytes");
        self.registrations.push_front(registration);
        Ok(span)
    }

    pub fn clear(&mut self) {
        self.registrations.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fabric::tests::on_loopback;

    #[test]
    fn memory_is_registered_once_and_the_least_recently_used_goes() {
        let (domain, page) = (on_loopback().domain, rustix::param::page_size());
        let memory = MmapRaw::from(MmapMut::map_anon(2 * CACHED_REGISTRATIONS * page).unwrap());
        let mut cache = Cache::new(FI_SEND);
        let mut is_new = |offset| {
            let key = domain.next_key.load(Relaxed);
            // SAFETY: the memory outlives the cache.
            unsafe { cache.span(&domain, memory.as_mut_ptr().add(offset), 100) }.unwrap();
            domain.next_key.load(Relaxed) > key
        };
        assert!(is_new(8));
        for index in 1..2 * CACHED_REGISTRATIONS {
            assert!(is_new(index * page) && !is_new(index));
        }
        assert!(is_new(page));
    }
}
