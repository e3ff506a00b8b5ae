use std::thread;

use anyccl_vgpu::Vendor;

use crate::api::{INVALID_VALUE, LEGACY};
use crate::scenario::{on, on_each_vendor};

#[test]
fn all_threads_run_in_random_order() {
    on_each_vendor().with(|gpu| gpu.max_threads(512)).passes(|api| {
        let order = api.pinned(512);
        api.run("take_numbers", 512, &[order.address, api.zeroed(4)]);
        let mut threads: Vec<_> = (0..512).map(|index| order.get(index)).collect();
        assert!(!threads.is_sorted());
        threads.sort();
        assert!(threads.into_iter().eq(0..512));
    });
}

#[test]
fn a_block_has_a_limit() {
    on_each_vendor()
        .passes(|api| assert_eq!(api.launch(api.kernel("store"), [1, 129], &[0], LEGACY), Err(INVALID_VALUE)));
}

#[test]
fn a_missing_barrier_shows_in_shared_memory() {
    on_each_vendor().passes(|api| {
        for has_barrier in [1, 0] {
            let missed = api.zeroed(8);
            api.run("neighbours", 128, &[missed, has_barrier]);
            assert_eq!(api.read(missed), 1 - has_barrier);
        }
    });
}

#[test]
fn divergence_is_caught() {
    on_each_vendor().violates("divergent barrier", |api| api.run("skip_barrier", 128, &[0]));
    on_each_vendor().violates("divergent barrier", |api| api.run("split_barrier", 128, &[0]));
    on_each_vendor().violates("divergent warp vote", |api| api.run("skip_vote", 128, &[0]));
}

#[test]
fn a_vote_spans_one_warp() {
    on_each_vendor().passes(|api| {
        let (votes, warp_size) = (api.pinned(128), if api.vendor == Vendor::Hip { 64 } else { 32 });
        api.run("vote", 128, &[votes.address]);
        assert!((0..128).all(|thread| votes.get(thread) == u64::from(thread < warp_size)));
    });
}

#[test]
fn a_hard_coded_warp_size_is_caught() {
    on(Vendor::Cuda).passes(|api| api.run("assume_warp_32", 128, &[0]));
    on(Vendor::Hip).violates("differs within a warp", |api| api.run("assume_warp_32", 128, &[0]));
}

#[test]
fn only_so_many_blocks_are_resident() {
    on_each_vendor().with(|gpu| gpu.multiprocessors(2)).passes(|api| {
        let (marks, gate) = (api.pinned(6), api.pinned(1));
        let started = || (0..6).map(|block| marks.get(block)).sum::<u64>();
        api.launch(api.kernel("check_in"), [6, 1], &[marks.address, gate.address], LEGACY).unwrap();
        while started() < 4 {
            thread::yield_now();
        }
        api.settle();
        assert_eq!(started(), 4);
        gate.set(0, 1);
        api.synchronize(LEGACY).unwrap();
        assert_eq!(started(), 6);
    });
}
