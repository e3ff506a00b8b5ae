use std::thread;

use anyccl_vgpu::Vendor;

use crate::api::{Api, INVALID_HANDLE, LEGACY, NOT_READY, Result};
use crate::scenario::{on, on_each_vendor};

/// Whether work in `second` waits while a kernel spins in `first`. `between` runs after that kernel's launch.
fn holds_up(api: &Api, first: u64, second: u64, between: impl Fn(u64)) -> bool {
    let words = api.pinned(2);
    api.start("await", &[words.address], first);
    between(words.address);
    api.start("store", &[words.address + 8, 1], second);
    api.settle();
    let is_held = api.query(second) == Err(NOT_READY) && words.get(1) == 0;
    words.set(0, 1);
    api.synchronize(first).and(api.synchronize(second)).unwrap();
    assert_eq!(words.get(1), 1);
    is_held
}

#[test]
fn a_stream_is_asynchronous_and_in_order() {
    on_each_vendor().passes(|api| {
        let (first, second) = (api.stream(), api.stream());
        assert!(holds_up(api, first, first, drop));
        assert!(!holds_up(api, first, second, drop));
    });
}

#[test]
fn only_blocking_streams_take_turns_with_the_legacy_stream() {
    on_each_vendor().passes(|api| {
        let (blocking, independent) = (api.blocking_stream(), api.stream());
        assert!(holds_up(api, LEGACY, blocking, drop));
        assert!(holds_up(api, blocking, LEGACY, drop));
        assert!(!holds_up(api, LEGACY, independent, drop));
        assert!(!holds_up(api, independent, LEGACY, drop));
    });
}

#[test]
fn an_event_orders_two_streams() {
    on_each_vendor().passes(|api| {
        let (first, second) = (api.stream(), api.stream());
        assert!(holds_up(api, first, second, |_| api.wait(second, api.record(first).unwrap()).unwrap()));
    });
}

#[test]
fn streams_that_share_a_queue_hold_each_other_up() {
    on_each_vendor().with(|gpu| gpu.hardware_queues(1)).passes(|api| {
        let (first, second) = (api.stream(), api.stream());
        assert_eq!(holds_up(api, first, second, drop), api.vendor == Vendor::Hip);
        assert!(holds_up(api, first, second, |gate| api.start("await", &[gate], first)));
    });
}

#[test]
fn freeing_and_unregistering_wait_for_the_device() {
    on_each_vendor().passes(|api| {
        let (gate, unrelated_host, unrelated_device) = (&api.pinned(1), api.pinned(1), api.zeroed(8));
        api.start("await", &[gate.address], api.stream());
        thread::scope(|scope| {
            let spawn = |call: fn(&Api, u64) -> Result, address| {
                scope.spawn(move || {
                    api.select(0);
                    call(api, address).map(|()| gate.get(0))
                })
            };
            let calls = [spawn(Api::free, unrelated_device), spawn(Api::unregister, unrelated_host.host())];
            api.settle();
            gate.set(0, 1);
            assert_eq!(calls.map(|call| call.join().unwrap()), [Ok(1); 2]);
        });
    });
}

#[test]
fn handles_belong_to_one_device() {
    on_each_vendor().passes(|api| {
        let (kernel, stream) = (api.kernel("store"), api.stream());
        api.select(1);
        assert_eq!(api.launch(kernel, [1, 1], &[0], LEGACY), Err(INVALID_HANDLE));
        assert_eq!(api.launch(api.kernel("store"), [1, 1], &[0], stream), Err(INVALID_HANDLE));
        assert_eq!(api.record(stream), Err(INVALID_HANDLE));
    });
}

#[test]
fn a_destroyed_stream_is_caught() {
    on(Vendor::Cuda).violates("not a live stream", |api| {
        let stream = api.stream();
        api.destroy_stream(stream).and_then(|()| api.synchronize(stream)).unwrap();
    });
}
