use std::thread;

use anyccl_vgpu::Vendor;

use crate::api::{INVALID_CONTEXT, INVALID_VALUE, LEGACY, POISON};
use crate::scenario::{on, on_each_vendor};

#[test]
fn host_code_cannot_touch_device_memory() {
    on_each_vendor().segfaults(|api| {
        let address = api.zeroed(8) as *const u64;
        // SAFETY: the address is aligned and belongs to no Rust allocation; the read traps.
        unsafe { address.read_volatile() };
    });
}

#[test]
fn device_memory_shared_memory_and_unsent_parameters_are_poisoned() {
    on(Vendor::Cuda).passes(|api| {
        assert_eq!(api.read(api.allocate(8).unwrap()), POISON);
        for kernel in ["read_shared", "store"] {
            let word = api.zeroed(8);
            api.run(kernel, 1, &[word]);
            assert_eq!(api.read(word), POISON);
        }
    });
}

#[test]
fn accesses_are_checked() {
    on_each_vendor().violates("out of bounds", |api| api.run("store", 1, &[api.zeroed(12) + 8, 1]));
    on_each_vendor().violates("out of bounds", |api| api.run("store", 1, &[api.zeroed(8) - 8, 1]));
    on_each_vendor().violates("misaligned", |api| api.run("store", 1, &[api.zeroed(16) + 4, 1]));
    on_each_vendor().violates("not pinned", |api| api.run("store", 1, &[vec![0u64].as_ptr() as u64, 1]));
    on_each_vendor().violates("is private", |api| api.run("store_private", 1, &[api.pinned(1).address, 1]));
    on(Vendor::Hip).violates("host address", |api| api.run("store", 1, &[api.pinned(1).host(), 1]));
    on_each_vendor().passes(|api| assert_eq!(api.copy(api.zeroed(8), api.zeroed(16), 16, LEGACY), Err(INVALID_VALUE)));
}

#[test]
fn freed_memory_stays_invalid() {
    on_each_vendor().violates("freed", |api| {
        let word = api.zeroed(8);
        api.free(word).unwrap();
        api.zeroed(8);
        api.run("store", 1, &[word, 1]);
    });
    on_each_vendor().violates("freed twice", |api| {
        let word = api.zeroed(8);
        api.free(word).and_then(|()| api.free(word)).unwrap();
    });
}

#[test]
fn a_running_peer_loses_freed_memory() {
    on_each_vendor().violates("freed", |api| {
        let (word, started) = (api.zeroed(8), api.pinned(1));
        api.select(1);
        api.enable_peer(0).unwrap();
        api.start("check_in", &[started.address, word], LEGACY);
        while started.get(0) == 0 {
            thread::yield_now();
        }
        api.free(word).unwrap();
        api.synchronize(LEGACY).unwrap();
    });
}

#[test]
fn memory_is_finite() {
    on_each_vendor().with(|gpu| gpu.memory_mib(1)).passes(|api| {
        let all = api.allocate(1 << 20).unwrap();
        assert_eq!(api.allocate(1), Err(2));
        api.free(all).unwrap();
        assert!(api.allocate(1).is_ok());
    });
}

#[test]
fn registered_ranges_do_not_overlap() {
    on_each_vendor().passes(|api| {
        let host = api.pinned(4).host();
        assert_eq!(api.register(host + 8, 8), Err(712));
        assert_eq!(api.unregister(host + 8), Err(713));
        assert_eq!(api.unregister(host), Ok(()));
        assert_eq!(api.unregister(host), Err(713));
        assert_eq!(api.register(api.zeroed(8), 8), Err(INVALID_VALUE));
    });
}

#[test]
fn peer_access_is_enabled_for_one_direction() {
    on_each_vendor().violates("needs peer access", |api| {
        let word = api.zeroed(8);
        api.enable_peer(1).unwrap();
        assert_eq!(api.enable_peer(1), Err(704));
        api.select(1);
        api.run("store", 1, &[word, 1]);
    });
    on_each_vendor().with(|gpu| gpu.without_peer_access()).passes(|api| assert_eq!(api.enable_peer(1), Err(217)));
}

#[test]
fn peer_writes_can_be_lost() {
    on_each_vendor().with(|gpu| gpu.losing_peer_writes()).passes(|api| {
        let (remote, host) = (api.zeroed(8), api.pinned(1));
        api.select(1);
        api.enable_peer(0).unwrap();
        let local = api.zeroed(8);
        [remote, local, host.address].into_iter().for_each(|word| api.run("store", 1, &[word, 1]));
        assert_eq!([api.read(remote), api.read(local), host.get(0)], [0, 1, 1]);
    });
}

#[test]
fn cuda_needs_a_current_context_and_hip_keeps_its_last_error() {
    on(Vendor::Cuda).passes(|api| {
        assert_eq!(thread::scope(|scope| scope.spawn(|| api.allocate(8)).join().unwrap()), Err(INVALID_CONTEXT));
    });
    on(Vendor::Hip).passes(|api| {
        api.unregister(8).unwrap_err();
        api.zeroed(8);
        assert_eq!([api.last_hip_error(), api.last_hip_error()], [Err(713), Ok(())]);
    });
}
