//! The communicators behind a process group, and which of them a call takes.
//!
//! All ranks begin on their CPUs. If any has a GPU, each collective starts with a vote, until one in which some rank's
//! arrays are on a GPU. The ranks then join a second communicator, each on the device of its arrays. If all of them are
//! GPUs, arrays of the host stay with the first. Otherwise every collective takes the second, since a CPU rank cannot
//! know where its peers' arrays are.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Array, ElementType, Patience, Prepared, Request, Side};
use crate::raw::Collective;
use crate::{Communicator, Config, Device, Error, Result};

struct Settled {
    communicator: Communicator,
    is_gpu: Vec<bool>,
    is_mixed: bool,
}

pub struct Devices {
    pub host: Communicator,
    pub gpu_config: Config,
    has_gpu: Vec<bool>,
    any_has_gpu: bool,
    settled: OnceLock<Settled>,
    /// For transfers between GPUs, by peer.
    pub pairs: Mutex<BTreeMap<usize, Arc<Communicator>>>,
    /// For transfers between CPUs. The mailbox owns it.
    post: Weak<anyccl_host::Communicator>,
}

impl Devices {
    pub fn new(
        host: Communicator,
        post: Weak<anyccl_host::Communicator>,
        gpu_limit: Option<Duration>,
        patience: &Patience<'_>,
    ) -> Result<Self> {
        let has_gpu = vote(&host, gpu_limit.is_some(), patience)?;
        let any_has_gpu = has_gpu.contains(&true);
        let mut gpu_config = host.config().clone();
        gpu_config.call_timeout = gpu_config.call_timeout.or(gpu_limit);
        // Pairs of ranks make ids of their own.
        gpu_config.network.root = None;
        Ok(Self { host, gpu_config, has_gpu, any_has_gpu, settled: OnceLock::new(), pairs: Mutex::default(), post })
    }

    /// The communicator for a collective whose arrays are on `device`. Only one thread at a time may ask.
    #[inline]
    pub fn choose(&self, device: Device, patience: &Patience<'_>) -> Result<&Communicator> {
        if !self.any_has_gpu && device == Device::HOST {
            Ok(&self.host)
        } else {
            self.choose_among_gpus(device, patience)
        }
    }

    fn choose_among_gpus(&self, device: Device, patience: &Patience<'_>) -> Result<&Communicator> {
        if device != Device::HOST && !self.has_gpu[self.host.rank()] {
            return Err(Error::InvalidUsage(format!("this rank has joined without a GPU, and cannot use {device}")));
        }
        if self.settled.get().is_none() {
            let is_gpu = vote(&self.host, device != Device::HOST, patience)?;
            if is_gpu.contains(&true) {
                let communicator =
                    sibling(&self.host, device, &self.gpu_config, patience).inspect_err(|_| self.abort())?;
                self.settled.get_or_init(|| Settled { communicator, is_mixed: is_gpu.contains(&false), is_gpu });
            }
        }
        match self.settled.get() {
            Some(settled) if device != Device::HOST => settled.on(device),
            Some(settled) if settled.is_mixed => Ok(&settled.communicator),
            _ => Ok(&self.host),
        }
    }

    /// The communicator for arrays on a GPU, if its calls need no place among those on the host's.
    pub fn gpus_alone(&self, device: Device) -> Option<Result<&Communicator>> {
        self.settled.get().filter(|settled| !settled.is_mixed).map(|settled| settled.on(device))
    }

    /// As far as is known: until the vote, whether it has one.
    pub fn is_on_gpu(&self, rank: usize) -> bool {
        self.settled.get().map_or(&self.has_gpu, |settled| &settled.is_gpu).get(rank) == Some(&true)
    }

    pub fn status(&self) -> Result<()> {
        self.host.status()?;
        self.settled.get().map_or(Ok(()), |settled| settled.communicator.status())?;
        self.pairs.lock().values().try_for_each(|pair| pair.status())
    }

    pub fn finish(&self, patience: &Patience<'_>) -> Result<()> {
        let pairs: Vec<_> = self.pairs.lock().values().cloned().collect();
        let settled = self.settled.get().map(|settled| &settled.communicator);
        let on_gpus: Vec<_> = pairs.iter().map(|pair| &**pair).chain(settled).collect();
        if on_gpus.is_empty() { Ok(()) } else { patience.finish(&on_gpus) }
    }

    pub fn abort(&self) {
        self.host.abort();
        self.settled.get().inspect(|settled| settled.communicator.abort());
        self.pairs.lock().values().for_each(|pair| pair.abort());
        self.post.upgrade().inspect(|post| post.core.abort());
    }
}

impl Settled {
    fn on(&self, device: Device) -> Result<&Communicator> {
        let own = self.communicator.device();
        if own != device {
            let cause =
                format!("this rank is on {own}, as in the group's first call with a GPU, and cannot use {device}");
            return Err(Error::InvalidUsage(cause));
        }
        Ok(&self.communicator)
    }
}

/// Another communicator of the same ranks.
pub fn sibling(host: &Communicator, device: Device, config: &Config, patience: &Patience<'_>) -> Result<Communicator> {
    let join = || {
        let seat = host.seat_in_split(Some(0), 0, || patience.is_spent())?.ok_or(Error::Aborted)?;
        Communicator::join(device, seat, config, || patience.is_spent())
    };
    patience.explain(join())
}

/// All ranks' answers.
fn vote(host: &Communicator, answer: bool, patience: &Patience<'_>) -> Result<Vec<bool>> {
    let (answer, mut answers) = ([u8::from(answer)], vec![0u8; host.ranks()]);
    let side = |address, len| Side::Whole(Array::dense(address, len, ElementType::Bool));
    let (input, output) = (side(answer.as_ptr() as usize, 1), side(answers.as_mut_ptr() as usize, answers.len()));
    let mut prepared = Prepared::new(host.rank(), host.ranks(), false);
    prepared.add(&mut Request::new(Collective::AllGather, input, output))?;
    // SAFETY: both arrays outlive it.
    unsafe { prepared.run(host, patience) }?;
    Ok(answers.into_iter().map(|answer| answer != 0).collect())
}
