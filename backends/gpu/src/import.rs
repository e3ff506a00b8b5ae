//! Other processes' device memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyccl_core::device::{Export, Mapping};
use anyccl_core::{Error, Result};
use parking_lot::{Condvar, Mutex};

use crate::Gpu;
use crate::driver::{Address, IpcHandle};

/// How long to wait for an unmapping that something depends on.
const LONG_WAIT: Duration = Duration::from_secs(1);
/// Enough for an idle device, so that no thread is left in the driver when the process exits.
const SHORT_WAIT: Duration = Duration::from_millis(20);

type Key = ([u8; 16], IpcHandle);

/// A device can open a handle only once at a time, so its users are counted. One without users is being closed.
static IMPORTS: Mutex<BTreeMap<Key, (Address, usize)>> = Mutex::new(BTreeMap::new());
static CLOSED: Condvar = Condvar::new();

/// Dropping it may wait for the whole device.
pub struct Imported {
    gpu: Gpu,
    key: Key,
    pub address: Address,
    lease: Option<OwnedFd>,
}

impl Imported {
    pub fn new(gpu: Gpu, export: Export) -> Result<Self> {
        let handle = IpcHandle::try_from(export.token);
        let handle = handle.map_err(|_| Error::Connection("a peer's memory cannot be shared".into()))?;
        let (key, _entered) = ((gpu.properties().uuid, handle), gpu.enter_aside()?);
        let mut imports = IMPORTS.lock();
        CLOSED.wait_while_for(&mut imports, |imports| matches!(imports.get(&key), Some((_, 0))), LONG_WAIT);
        let (address, users) = match imports.entry(key) {
            Entry::Occupied(entry) if entry.get().1 == 0 => {
                return Err(Error::Connection("an earlier mapping of a peer's memory is still being closed".into()));
            }
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert((gpu.driver().ipc_open(&handle)?, 0)),
        };
        *users += 1;
        Ok(Self { gpu, key, address: *address, lease: export.file })
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        let is_last = IMPORTS.lock().get_mut(&self.key).is_some_and(|(_, users)| {
            *users -= 1;
            *users == 0
        });
        if is_last {
            // SAFETY: this was its last user.
            self.gpu.release("a peer's memory", |driver| unsafe { driver.ipc_close(self.address) });
            IMPORTS.lock().remove(&self.key);
            CLOSED.notify_all();
        }
    }
}

/// A peer's registered buffer. The peer waits while this is dropped, and a kernel here may be waiting for the peer,
/// so another thread does the unmapping.
pub struct PeerBuffer(Option<Imported>);

impl From<Imported> for PeerBuffer {
    fn from(imported: Imported) -> Self {
        Self(Some(imported))
    }
}

impl Mapping for PeerBuffer {
    fn address(&self) -> u64 {
        self.0.as_ref().map_or(0, |imported| imported.address)
    }
}

impl Drop for PeerBuffer {
    fn drop(&mut self) {
        let Some(imported) = self.0.take() else { return };
        let (is_leased, (unfinished, finished)) = (imported.lease.is_some(), mpsc::channel::<()>());
        // Where there is no thread to be had, both are dropped here.
        let work = (imported, unfinished);
        let _ = thread::Builder::new().name("anyccl-unmap".into()).spawn(move || drop(work));
        let outcome = finished.recv_timeout(if is_leased { SHORT_WAIT } else { LONG_WAIT });
        if !is_leased && outcome == Err(RecvTimeoutError::Timeout) {
            log::warn!("a peer's deregistered buffer stays mapped until this rank's GPU is idle");
        }
    }
}
