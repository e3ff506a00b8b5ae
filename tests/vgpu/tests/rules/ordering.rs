//! A flag may overtake its data unless both a barrier and a fence lie between.

use crate::api::{Api, LEGACY};
use crate::scenario::on_each_vendor;

const MAILBOX_WORDS: u64 = 2 + 128;

/// Device 0 consumes what `producer` writes.
fn sees_stale_data(api: &Api, mailbox: u64, producer: u64, [barrier, fence]: [u64; 2]) -> bool {
    let stale = api.zeroed(8);
    api.launch(api.kernel("consume"), [1, 128], &[mailbox, stale], LEGACY).unwrap();
    api.select(producer);
    let stream = api.stream();
    api.launch(api.kernel("produce"), [1, 128], &[mailbox, barrier, fence], stream).unwrap();
    api.synchronize(stream).and_then(|()| api.destroy_stream(stream)).unwrap();
    api.select(0);
    api.read(stale) == 1
}

fn check(api: &Api, producer: u64, mailbox: impl Fn() -> u64) {
    let stale = [[1, 1], [1, 0], [0, 1]].map(|steps| sees_stale_data(api, mailbox(), producer, steps));
    assert_eq!(stale, [false, true, true]);
}

#[test]
fn between_devices() {
    on_each_vendor().passes(|api| {
        api.select(1);
        api.enable_peer(0).unwrap();
        api.select(0);
        check(api, 1, || api.zeroed(8 * MAILBOX_WORDS));
    });
}

#[test]
fn between_blocks_of_one_device() {
    on_each_vendor().passes(|api| check(api, 0, || api.zeroed(8 * MAILBOX_WORDS)));
}

#[test]
fn through_pinned_memory() {
    on_each_vendor().passes(|api| check(api, 1, || api.pinned(MAILBOX_WORDS).address));
}
