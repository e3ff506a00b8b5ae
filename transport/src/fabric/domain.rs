//! Finds a provider and an adapter, and opens them.

use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicU64;
use std::{fmt, iter};

use anyccl_net::Selection;
use serde::{Deserialize, Serialize};

use super::abi::*;
use super::adapters::port_of;
use super::device::DeviceInterface;
use super::library::{Library, library, shortage_hint, string};
use super::object::{Info, Object};
use super::protocol::GRANT_BYTES;
use crate::opening::random;
use crate::{Error, Result};

const LEAST_MESSAGE_LIMIT: usize = 1 << 20;
const LEAST_TAG_BITS: u32 = 40;

/// What two ranks must have in common to talk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FabricKind {
    provider: String,
    protocol: (u32, u32),
    address_format: u32,
}

impl FabricKind {
    pub fn is_over_tcp(&self) -> bool {
        is_over_tcp(&self.provider)
    }
}

impl fmt::Display for FabricKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { provider, protocol: (protocol, version), address_format } = self;
        write!(formatter, "{provider} (protocol {protocol}.{version}, address format {address_format})")
    }
}

/// What is of use in an `fi_info`.
pub struct Limits {
    pub tag_mask: u64,
    pub posted_receives: usize,
    /// Whether a registration belongs to one endpoint.
    pub binds_registrations: bool,
    /// Whether a read names memory by its address, rather than its offset in a registration.
    pub reads_by_address: bool,
    /// Whether the provider is one over TCP that can write to [rings](super::ring), and has no thread that would.
    pub is_stream: bool,
    /// The most that it copies at once.
    pub injected_bytes: usize,
}

pub struct Domain {
    pub domain: Object<fid_domain>,
    pub fabric: Object<fid_fabric>,
    pub info: Info,
    pub kind: FabricKind,
    pub limits: Limits,
    adapter: String,
    /// The kind of device memory that it is for.
    pub interface: Option<DeviceInterface>,
    /// For providers that leave the keys of registrations to the application.
    pub next_key: AtomicU64,
}

struct Offer {
    info: *mut fi_info,
    adapter: String,
    kind: FabricKind,
    limits: Limits,
}

impl Offer {
    /// `None` if pipes cannot use it.
    ///
    /// # Safety
    /// `info` must be from `fi_getinfo`.
    unsafe fn read(info: &fi_info) -> Option<Self> {
        // SAFETY: the library fills in all of these.
        let (endpoint, domain, receiving, provider, name) = unsafe {
            let domain = &*info.domain_attr;
            (&*info.ep_attr, domain, &*info.rx_attr, string((*info.fabric_attr).prov_name), string(domain.name))
        };
        let tag_bits = endpoint.mem_tag_format.checked_ilog2().map_or(LEAST_TAG_BITS, |top| top + 1);
        // A registration that is bound to an endpoint would keep it from closing. Slingshot, which binds them, needs
        // none for messages and has a cache of its own.
        let binds_registrations = domain.mr_mode & FI_MR_ENDPOINT != 0;
        let is_usable = tag_bits >= LEAST_TAG_BITS
            && endpoint.max_msg_size >= LEAST_MESSAGE_LIMIT
            && !(binds_registrations && domain.mr_mode & FI_MR_LOCAL != 0)
            // Reliability in software over datagrams is slower than TCP.
            && !provider.ends_with("ofi_rxd");
        let is_stream = is_over_tcp(&provider)
            && info.caps & RING_CAPABILITIES == RING_CAPABILITIES
            && info.caps & FI_HMEM == 0
            && domain.mr_mode & (FI_MR_LOCAL | FI_MR_ENDPOINT) == 0
            && domain.data_progress == FI_PROGRESS_MANUAL
            && std::env::var_os("FI_OFI_RXM_DATA_AUTO_PROGRESS").is_none();
        // SAFETY: as above.
        let injected_bytes = unsafe { (*info.tx_attr).inject_size };
        is_usable.then(|| Self {
            info: std::ptr::from_ref(info).cast_mut(),
            // EFA names a domain after its device and its type of endpoint.
            adapter: name.trim_end_matches("-rdm").into(),
            kind: FabricKind {
                provider,
                protocol: (endpoint.protocol, endpoint.protocol_version),
                address_format: info.addr_format,
            },
            limits: Limits {
                tag_mask: u64::MAX >> (64 - tag_bits),
                posted_receives: receiving.size,
                binds_registrations,
                reads_by_address: domain.mr_mode & FI_MR_VIRT_ADDR != 0,
                is_stream,
                injected_bytes,
            },
        })
    }
}

/// Reads are for flushing device memory, through the endpoint's own address.
const DEVICE_CAPABILITIES: u64 = FI_HMEM | FI_RMA | FI_READ | FI_REMOTE_READ | FI_LOCAL_COMM;

const RING_CAPABILITIES: u64 = FI_RMA | FI_WRITE | FI_REMOTE_WRITE;

fn is_over_tcp(provider: &str) -> bool {
    matches!(provider.split(';').next(), Some("tcp" | "net"))
}

/// The best come first.
fn offers(list: &Info) -> impl Iterator<Item = Offer> {
    // SAFETY: the entries live as long as the list.
    unsafe { iter::successors(list.0.as_ref(), |info| info.next.as_ref()).filter_map(|info| Offer::read(info)) }
}

/// The list is empty if the provider has nothing.
fn ask(library: &'static Library, provider: &str, is_for_devices: bool) -> Info {
    let may_have_rings = is_over_tcp(provider) && !is_for_devices;
    let mut found = Info(null_mut(), library);
    // SAFETY: with no original, it allocates an empty description with all its parts.
    let hints = Info(unsafe { (library.dupinfo)(null()) }, library);
    // SAFETY: as above. The name is from `malloc`, since it is freed with the hints.
    unsafe {
        if let (Some(hints), Ok(provider)) = (hints.0.as_mut(), CString::new(provider)) {
            hints.caps = FI_TAGGED | FI_SEND | FI_RECV | FI_REMOTE_COMM;
            hints.mode = FI_CONTEXT | FI_CONTEXT2;
            (*hints.ep_attr).r#type = FI_EP_RDM;
            // A provider offers no more than it is asked for, or with zero all that it has.
            (*hints.tx_attr).inject_size = if may_have_rings { 0 } else { GRANT_BYTES };
            let domain = &mut *hints.domain_attr;
            domain.threading = FI_THREAD_SAFE;
            domain.resource_mgmt = FI_RM_ENABLED;
            domain.mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
            if may_have_rings {
                hints.caps |= RING_CAPABILITIES;
                (domain.control_progress, domain.data_progress) = (FI_PROGRESS_MANUAL, FI_PROGRESS_MANUAL);
            }
            if is_for_devices {
                hints.caps |= DEVICE_CAPABILITIES;
                domain.mr_mode |= FI_MR_HMEM;
            }
            (*hints.fabric_attr).prov_name = libc::strdup(provider.as_ptr());
            (library.getinfo)(library.version, null(), null(), 0, hints, &mut found.0);
        }
    }
    found
}

impl Domain {
    pub fn open(providers: &[&str], filter: Option<&Selection>, nearest: Option<&str>, turn: usize) -> Result<Self> {
        let library = library()?;
        let mut refused = Vec::new();
        for provider in providers {
            let list = ask(library, provider, false);
            // Each adapter's first offer of the best kind is kept.
            let mut allowed = Vec::<Offer>::new();
            for offer in offers(&list) {
                if filter.is_some_and(|filter| !filter.admits(&offer.adapter, Some(port_of(&offer.adapter)))) {
                    refused.extend((!refused.contains(&offer.adapter)).then_some(offer.adapter));
                } else if allowed.iter().all(|kept| kept.kind == offer.kind && kept.adapter != offer.adapter) {
                    allowed.push(offer);
                }
            }
            if !allowed.is_empty() {
                allowed.sort_by(|first, second| first.adapter.cmp(&second.adapter));
                let nearest = allowed.iter().position(|offer| Some(offer.adapter.as_str()) == nearest);
                // SAFETY: the list is still there.
                return unsafe {
                    Self::accept(library, allowed.swap_remove(nearest.unwrap_or(turn % allowed.len())), None)
                };
            }
        }
        Err(Error::Unavailable(if refused.is_empty() {
            format!("libfabric finds no adapter for {}{}", providers.join(", "), shortage_hint())
        } else {
            format!("NCCL_IB_HCA allows none of {}", refused.join(", "))
        }))
    }

    /// A second domain on the same adapter, which talks to the same peers. `None` if the provider offers none.
    pub fn for_devices(&self, interface: DeviceInterface) -> Result<Option<Self>> {
        // It agrees to make no CUDA calls, yet copies all but the longest messages with `cudaMemcpy`.
        if interface == DeviceInterface::Cuda && self.kind.provider.ends_with("ofi_rxm") {
            return Ok(None);
        }
        let library = library()?;
        let list = ask(library, &self.kind.provider, true);
        let is_alike = |offer: &Offer| {
            (&offer.adapter, &offer.kind, offer.limits.tag_mask) == (&self.adapter, &self.kind, self.limits.tag_mask)
        };
        let offer = offers(&list).find(is_alike);
        // SAFETY: the list is still there.
        offer.map(|offer| unsafe { Self::accept(library, offer, Some(interface)) }).transpose()
    }

    /// # Safety
    /// The offer's list must still be there.
    unsafe fn accept(library: &'static Library, offer: Offer, interface: Option<DeviceInterface>) -> Result<Self> {
        log::info!("libfabric: provider {} on {}", offer.kind.provider, offer.adapter);
        // SAFETY: the copy is checked, and the order of `Domain`'s fields closes the domain before the fabric.
        unsafe {
            let info = Info((library.dupinfo)(offer.info), library);
            let attributes = info.0.as_ref().ok_or(rustix::io::Errno::NOMEM)?.fabric_attr;
            let fabric = Object::open("fi_fabric", |fabric| (library.fabric)(attributes, fabric, null_mut()))?;
            let open_domain = (*(*fabric.raw()).ops).domain;
            let domain = Object::open("fi_domain", |domain| open_domain(fabric.raw(), info.0, domain, null_mut()))?;
            let Offer { adapter, kind, limits, .. } = offer;
            // Over TCP, a key is all that keeps strangers out of registered memory.
            let first_key = if kind.is_over_tcp() { u64::from_le_bytes(random()?) >> 1 } else { 1 };
            Ok(Self { domain, fabric, info, kind, limits, adapter, interface, next_key: AtomicU64::new(first_key) })
        }
    }
}
