//! NVIDIA's GPUs and their NVLink and C2C links, from its management library.

use std::error::Error;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::Path;

use libloading::Library;

use crate::{BusId, Cable, FarEnd, Gpu};

type Device = *mut c_void;
/// Zero is success.
type Status = c_int;
type LinkQuery<T> = unsafe extern "C" fn(Device, c_uint, *mut T) -> Status;

/// Twice Blackwell's. Asking for a link that a GPU lacks is refused.
const MOST_LINKS: c_uint = 36;

// `nvmlIntNvLinkDeviceType_t`
const TO_GPU: c_uint = 0;
const TO_CPU: c_uint = 1;

// `NVML_FI_DEV_C2C_LINK_COUNT` and `NVML_FI_DEV_C2C_LINK_GET_MAX_BW`
const C2C_LINKS: c_uint = 170;
const C2C_MEGABYTES: c_uint = 172;

/// `nvmlPciInfo_t`
#[repr(C)]
#[derive(Default)]
struct PciInfo {
    short_text: [c_char; 16],
    domain: c_uint,
    bus: c_uint,
    device: c_uint,
    ids: [c_uint; 2],
    text: [c_char; 32],
}

/// `nvmlFieldValue_t`, for a field whose value is an `unsigned int`.
#[repr(C)]
#[derive(Default)]
struct Field {
    id: c_uint,
    scope: c_uint,
    times: [i64; 2],
    kind: c_uint,
    status: Status,
    value: [c_uint; 2],
}

/// All of these exist from driver 470.
struct Nvml {
    device_at: unsafe extern "C" fn(*const c_char, *mut Device) -> Status,
    capability: unsafe extern "C" fn(Device, *mut c_int, *mut c_int) -> Status,
    fields: unsafe extern "C" fn(Device, c_int, *mut Field) -> Status,
    is_active: LinkQuery<c_uint>,
    far_kind: LinkQuery<c_uint>,
    far_address: LinkQuery<PciInfo>,
}

/// Those that a container may not use are left out.
pub fn gpus(library: &Path, buses: &[BusId]) -> Result<Vec<(BusId, Gpu)>, Box<dyn Error>> {
    // SAFETY: the types are those of `nvml.h`. The library counts its users, so others in the process are not upset.
    unsafe {
        // It may leave threads behind, so it stays loaded.
        let library = std::mem::ManuallyDrop::new(Library::new(library)?);
        let nvml = Nvml {
            device_at: *library.get("nvmlDeviceGetHandleByPciBusId_v2")?,
            capability: *library.get("nvmlDeviceGetCudaComputeCapability")?,
            fields: *library.get("nvmlDeviceGetFieldValues")?,
            is_active: *library.get("nvmlDeviceGetNvLinkState")?,
            far_kind: *library.get("nvmlDeviceGetNvLinkRemoteDeviceType")?,
            far_address: *library.get("nvmlDeviceGetNvLinkRemotePciInfo_v2")?,
        };
        let start: unsafe extern "C" fn() -> Status = *library.get("nvmlInit_v2")?;
        let stop: unsafe extern "C" fn() -> Status = *library.get("nvmlShutdown")?;
        if let status @ 1.. = start() {
            return Err(format!("NVML does not start (error {status})").into());
        }
        let gpus = buses.iter().filter_map(|&bus| Some((bus, nvml.gpu(bus)?))).collect();
        stop();
        Ok(gpus)
    }
}

impl Nvml {
    fn gpu(&self, bus: BusId) -> Option<Gpu> {
        let (address, mut device, mut major, mut minor) = (format!("{bus}\0"), std::ptr::null_mut(), 0, 0);
        // SAFETY: the address ends in a zero, and the calls only fill in their results.
        let is_there = unsafe {
            (self.device_at)(address.as_ptr().cast(), &mut device) == 0
                && (self.capability)(device, &mut major, &mut minor) == 0
        };
        is_there.then(|| {
            let mut cables = Vec::<Cable>::from_iter(self.c2c(device));
            for to in (0..MOST_LINKS).filter_map(|link| self.far_end(device, link)) {
                match cables.iter_mut().find(|cable| cable.to == to) {
                    Some(cable) => cable.count += 1,
                    None => cables.push(Cable { to, count: 1 }),
                }
            }
            Gpu { architecture: format!("sm_{major}{minor}"), cables }
        })
    }

    fn far_end(&self, device: Device, link: c_uint) -> Option<FarEnd> {
        ask(self.is_active, device, link).filter(|&is_active| is_active == 1)?;
        let address = || {
            let PciInfo { domain, bus, device, .. } = ask(self.far_address, device, link)?;
            Some(BusId { domain, bus: bus.try_into().ok()?, device: device.try_into().ok()?, function: 0 })
        };
        // A virtual machine does not see the switches, and may not be told what a link leads to.
        Some(match ask(self.far_kind, device, link) {
            Some(TO_GPU) | None => address().map_or(FarEnd::Switch, FarEnd::Gpu),
            Some(TO_CPU) => FarEnd::Cpu,
            Some(_) => FarEnd::Switch,
        })
    }

    fn c2c(&self, device: Device) -> Option<Cable> {
        let mut fields = [C2C_LINKS, C2C_MEGABYTES].map(|id| Field { id, ..Field::default() });
        // SAFETY: it fills in as many fields as it is told.
        let status = unsafe { (self.fields)(device, 2, fields.as_mut_ptr()) };
        let is_known = |field: &Field| status == 0 && field.status == 0 && field.value[0] > 0;
        let [count, megabytes] = fields.map(|field| is_known(&field).then_some(field.value[0]));
        Some(Cable { to: FarEnd::C2c(megabytes?), count: count? })
    }
}

fn ask<T: Default>(query: LinkQuery<T>, device: Device, link: c_uint) -> Option<T> {
    let mut answer = T::default();
    // SAFETY: the device is the library's, and the call only fills in its result.
    (unsafe { query(device, link, &mut answer) } == 0).then_some(answer)
}
