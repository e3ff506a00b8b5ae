//! Buffers that the peers in other processes have mapped, so that direct schedules can use them.

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::agent::Request;
use crate::device::{Control, Device, Located, TRANSLATION_TABLES};
use crate::{Peers, Result};

pub struct Registry {
    pub peers: Arc<Peers>,
    one_process: bool,
    /// Whether any call would use a mapping of a buffer.
    shares_buffers: bool,
    /// By translation table. A range is empty while its table is being set up or taken down.
    ranges: Mutex<Vec<Option<Range<usize>>>>,
    releasing_since: Mutex<Instant>,
}

impl Registry {
    pub fn new(peers: Arc<Peers>, is_direct: bool) -> Self {
        let one_process = peers.team.is_one_process();
        // Table 0 stays taken: it serves ranks of one process, whose addresses need no translation.
        Self {
            one_process,
            shares_buffers: is_direct && !one_process,
            peers,
            ranges: Mutex::new(vec![Some(0..0)]),
            releasing_since: Mutex::new(Instant::now()),
        }
    }

    /// The table by which all peers reach a buffer.
    #[inline]
    pub fn translation(&self, buffer: Located, bytes: usize) -> Option<u16> {
        if self.one_process {
            return buffer.shared_in_process.then_some(0);
        }
        let holds = |range: &Range<usize>| range.start <= buffer.address && buffer.address + bytes <= range.end;
        self.ranges.lock().iter().position(|range| range.as_ref().is_some_and(holds)).map(|table| table as u16)
    }

    /// Zero copy is an optimisation, so a buffer that cannot have it is no error.
    pub fn register(
        self: &Arc<Self>,
        device: &impl Device,
        control: &impl Control,
        address: usize,
        bytes: usize,
    ) -> Result<Registration> {
        let export = if self.shares_buffers { device.export(address, bytes)? } else { None };
        let Some(mut export) = export else { return Ok(Registration(None)) };
        let Some(table) = self.reserve_table() else {
            log::warn!("more than {} buffers are registered; further ones are copied", TRANSLATION_TABLES - 1);
            return Ok(Registration(None));
        };
        let registration = Registration(Some((Arc::downgrade(self), table)));

        let (base, file) = (export.address, export.file.take());
        let request = Request::Map { table, export };
        let mut offsets = vec![0; self.peers.team.ranks()];
        for peer in self.distant_peers() {
            match self.peers.ask(peer, &request, file.as_ref().map(AsFd::as_fd)) {
                Ok(mapped) => offsets[peer] = mapped.address.wrapping_sub(base),
                Err(error) => {
                    log::info!(
                        "rank {peer} cannot map a buffer of rank {}, which is copied: {error}",
                        self.peers.team.rank
                    );
                    return Ok(Registration(None));
                }
            }
        }
        control.set_translation(table, &offsets)?;
        self.ranges.lock()[usize::from(table)] = Some(address..address + bytes);
        Ok(registration)
    }

    fn reserve_table(&self) -> Option<u16> {
        let mut ranges = self.ranges.lock();
        let table = ranges.iter().position(Option::is_none).unwrap_or(ranges.len());
        if table == ranges.len() && table < TRANSLATION_TABLES {
            ranges.push(None);
        }
        *ranges.get_mut(table)? = Some(0..0);
        Some(table as u16)
    }

    fn release_table(&self, table: u16) {
        self.ranges.lock()[usize::from(table)] = Some(0..0);
        for peer in self.distant_peers() {
            // A peer that has gone has no mapping left.
            let _ = self.peers.ask_unless(peer, &Request::Unmap { table }, None, &|| self.has_lost_patience());
        }
        self.ranges.lock()[usize::from(table)] = None;
    }

    /// A rank that has stopped does not wait long for peers, which may be frozen.
    fn has_lost_patience(&self) -> bool {
        const PATIENCE: Duration = Duration::from_millis(500);

        let has_stopped = || self.peers.mesh.departure(self.peers.team.rank).is_some();
        let since = *self.releasing_since.lock();
        since.elapsed() > PATIENCE && has_stopped()
    }

    fn distant_peers(&self) -> impl Iterator<Item = usize> {
        self.peers.team.neighbours().filter(|&peer| !self.peers.team.shares_process(peer))
    }
}

impl Drop for Registry {
    /// A GPU buffer must not be freed while a peer has it mapped, and it may be freed as soon as this returns.
    fn drop(&mut self) {
        *self.releasing_since.get_mut() = Instant::now();
        let ranges = self.ranges.lock().clone();
        (1..ranges.len()).filter(|&table| ranges[table].is_some()).for_each(|table| self.release_table(table as u16));
    }
}

/// Keeps a buffer mapped by a communicator's peers. Drop it before the buffer is freed, and while no call uses that.
pub struct Registration(Option<(Weak<Registry>, u16)>);

impl Registration {
    /// Whether dropping it would do anything.
    pub fn is_live(&self) -> bool {
        self.0.as_ref().is_some_and(|(registry, _)| registry.strong_count() > 0)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some((registry, table)) = &self.0
            && let Some(registry) = registry.upgrade()
        {
            *registry.releasing_since.lock() = Instant::now();
            registry.release_table(*table);
        }
    }
}
