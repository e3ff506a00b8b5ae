//! Which peers can work in a GPU's ordinary memory while its own kernels run.

use anyccl_core::Islands;
use anyccl_core::topology::LinkKind;

/// Between the running kernels of which devices fences make ordinary device memory coherent.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    OneDevice,
    /// Those that the vendor's own links join, but not PCIe.
    Linked,
    All,
}

impl Reach {
    /// Whether it includes the rank's island, which has other GPUs too.
    pub(crate) fn covers(self, islands: &Islands, rank: usize) -> bool {
        let is_linked = |&peer: &usize| {
            islands.place(rank).zip(islands.place(peer)).is_some_and(|(own, theirs)| {
                own.machine
                    .route(own.gpu, theirs.gpu)
                    .iter()
                    .all(|&link| own.machine.links()[link].kind != LinkKind::Pci)
            })
        };
        match self {
            Self::OneDevice => false,
            Self::Linked => islands.around(rank).iter().all(is_linked),
            Self::All => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use anyccl_core::topology::{GpuModel, Machine};

    use super::*;

    #[test]
    fn only_known_links_count() {
        let on = |model| {
            let machine = Arc::new(Machine::typical(GpuModel::named(model).unwrap()));
            Islands::new([0; 4]).placed(|rank| Some((machine.clone(), machine.gpus()[rank])))
        };
        let covered = [on("MI250X"), on("MI210"), Islands::new([0; 4])].map(|it| Reach::Linked.covers(&it, 1));
        assert_eq!(covered, [true, false, false]);
    }
}
