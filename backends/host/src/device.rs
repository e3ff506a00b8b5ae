use std::sync::Arc;

use anyccl_core::device::{Card, Device, Export, Located, Mapping, Placement};
use anyccl_core::model::Figures;
use anyccl_core::{Peers, Result, SharedMemory};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::executor::HostExecutor;
use crate::{allocation, figures};

/// The CPU that a rank's calls are made on.
#[derive(Clone, Copy, Debug)]
pub struct Host;

impl Device for Host {
    type Executor = HostExecutor;

    const CONNECTS_ON_FIRST_USE: bool = true;

    fn card(&self) -> Card {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let word = |word: usize| (0..64).map(|bit| u64::from(allowed.is_set(64 * word + bit)) << bit).sum();
        // Every rank holds every card.
        let words = (0..CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).map_or(0, |last| last / 64 + 1);
        Card {
            backend: "host".into(),
            architecture: None,
            identity: [0; 16],
            bus: None,
            processors: (0..words).map(word).collect(),
        }
    }

    fn figures(&self) -> Figures {
        figures::FIGURES
    }

    fn hardware(&self) -> String {
        figures::hardware()
    }

    fn placements(&self) -> &'static [Placement] {
        &[Placement::Host]
    }

    fn executor(&self, peers: &Arc<Peers>, _: Placement) -> Result<(HostExecutor, Export)> {
        HostExecutor::new(peers)
    }

    #[inline]
    fn locate(&self, address: usize, _: usize) -> Result<Located> {
        Ok(Located { address, shared_in_process: true })
    }

    fn export(&self, address: usize, bytes: usize) -> Result<Option<Export>> {
        allocation::export(address, bytes)
    }

    fn import(&self, export: Export) -> Result<Arc<dyn Mapping>> {
        Ok(Arc::new(SharedMemory::import(&export, export.bytes as usize)?))
    }
}
