//! A barrier holds every rank until the last has come.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use anyccl::raw::Collective;
use anyccl::{Algorithm, Operation};
use anyhow::Result;

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]: no_rank_passes_early);

fn no_rank_passes_early(platform: Platform) -> Result<()> {
    let ranks = if platform.is_cpu() { 5 } else { 3 };
    for &algorithm in Algorithm::of(Collective::Barrier) {
        let (mut config, arrivals) = (loopback(), AtomicUsize::new(0));
        config.algorithms = algorithm.into();
        on_each(&communicators(platform, ranks, &config)?, |rank| {
            for latecomer in 0..ranks {
                if rank.rank() == latecomer {
                    let_others_wait();
                }
                arrivals.fetch_add(1, SeqCst);
                rank.run(Operation::barrier())?;
                assert!(arrivals.load(SeqCst) >= (latecomer + 1) * ranks, "{algorithm} did not wait for {latecomer}");
            }
            Ok(())
        })?;
    }
    Ok(())
}
