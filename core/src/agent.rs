//! What a rank does for its peers while its own thread is elsewhere.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyccl_net::Handler;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::device::{Control, Device, Export, Mapping};
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with the address of the mapping.
    Map {
        table: u16,
        export: Export,
    },
    Unmap {
        table: u16,
    },
    /// Answered with the inbox.
    Inbox,
    /// Likewise, once the asker's is mapped: it may write there and leave before this rank first looks.
    SwapInboxes(Export),
    /// Answered with the profiler's clock, as the address.
    Clock,
}

pub type Answer = std::result::Result<Export, String>;

#[derive(Default)]
pub struct Inboxes {
    pub own: Option<Export>,
    /// By rank.
    pub swapped: HashMap<usize, Arc<dyn Mapping>>,
}

impl Inboxes {
    pub fn own(&self) -> Result<Export> {
        self.own.as_ref().ok_or_else(|| Error::Connection("the rank has no inbox to share".into()))?.duplicate()
    }

    /// If both ends ask at once, the first mapping stays.
    pub fn adopt(&mut self, device: &impl Device, peer: usize, inbox: Export) -> Result<Arc<dyn Mapping>> {
        if self.own.as_ref().is_none_or(|own| own.bytes != inbox.bytes) {
            return Err(Error::Connection(format!("the inbox of rank {peer} is not of the size agreed")));
        }
        let mapping = device.import(inbox)?;
        Ok(self.swapped.entry(peer).or_insert(mapping).clone())
    }
}

/// The peers' buffers, by rank and table.
type Mappings = HashMap<(usize, u16), Arc<dyn Mapping>>;

pub struct Agent<D, C> {
    device: D,
    control: Arc<C>,
    inboxes: Arc<Mutex<Inboxes>>,
    mappings: Mutex<Mappings>,
}

impl<D: Device, C: Control> Agent<D, C> {
    pub fn new(device: D, control: Arc<C>, inboxes: Arc<Mutex<Inboxes>>) -> Self {
        Self { device, control, inboxes, mappings: Mutex::default() }
    }

    fn answer(&self, peer: usize, body: &[u8], file: Option<OwnedFd>) -> Result<Export> {
        match postcard::from_bytes(body).map_err(anyccl_net::Error::from)? {
            Request::Map { table, export } => {
                let mapping = self.device.import(Export { file, ..export })?;
                let address = mapping.address();
                self.mappings.lock().insert((peer, table), mapping);
                Ok(Export { address, ..Export::default() })
            }
            Request::Unmap { table } => {
                let mapping = self.mappings.lock().remove(&(peer, table));
                self.control.await_outside_peers();
                drop(mapping);
                Ok(Export::default())
            }
            Request::Inbox => self.inboxes.lock().own(),
            Request::Clock => Ok(Export { address: crate::profile::now(), ..Export::default() }),
            Request::SwapInboxes(theirs) => {
                let mut inboxes = self.inboxes.lock();
                inboxes.adopt(&self.device, peer, Export { file, ..theirs })?;
                inboxes.own()
            }
        }
    }
}

impl<D: Device, C: Control> Handler for Agent<D, C> {
    fn departed(&self, peer: usize) {
        self.control.peer_departed(peer);
    }

    fn request(&self, peer: usize, body: &[u8], file: Option<OwnedFd>) -> (Vec<u8>, Option<OwnedFd>) {
        let mut answer: Answer = self.answer(peer, body, file).map_err(|error| error.to_string());
        let file = answer.as_mut().ok().and_then(|export| export.file.take());
        (postcard::to_stdvec(&answer).unwrap_or_default(), file)
    }
}
