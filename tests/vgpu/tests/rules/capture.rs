use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use anyccl_vgpu::Vendor;

use crate::api::{Api, LEGACY};
use crate::scenario::{on, on_each_vendor};

const GLOBAL: u32 = 0;
const THREAD_LOCAL: u32 = 1;
const RELAXED: u32 = 2;

const UNSUPPORTED: u32 = 900;
const INVALIDATED: u32 = 901;
const MERGE: u32 = 902;
const UNMATCHED: u32 = 903;
const UNJOINED: u32 = 904;
const ISOLATION: u32 = 905;
const IMPLICIT: u32 = 906;
const CAPTURED_EVENT: u32 = 907;
const WRONG_THREAD: u32 = 908;

fn capturing(api: &Api, mode: u32) -> u64 {
    let stream = api.stream();
    api.begin_capture(stream, mode).unwrap();
    stream
}

fn fork(api: &Api, from: u64) -> u64 {
    let branch = api.stream();
    api.wait(branch, api.record(from).unwrap()).unwrap();
    branch
}

fn on_another_thread<T: Send>(api: &Api, call: impl FnOnce() -> T + Send) -> T {
    let select_and_call = || {
        api.select(0);
        call()
    };
    thread::scope(|scope| scope.spawn(select_and_call).join().unwrap())
}

#[test]
fn a_graph_runs_only_when_replayed_and_keeps_its_parameters() {
    on_each_vendor().passes(|api| {
        let (add, word, stream) = (api.kernel("add"), api.zeroed(8), capturing(api, GLOBAL));
        api.launch(add, [1, 1], &[word, 1], stream).unwrap();
        api.launch(add, [1, 1], &[word, 10], stream).unwrap();
        let graph = api.end_capture(stream).unwrap();
        assert_eq!(api.read(word), 0);
        (0..3).for_each(|_| api.replay(graph, LEGACY).unwrap());
        assert_eq!(api.read(word), 33);
    });
}

#[test]
fn joined_branches_share_an_id_and_run_side_by_side() {
    on_each_vendor().passes(|api| {
        let (wait, store, word) = (api.kernel("await"), api.kernel("store"), api.zeroed(8));
        let (origin, other) = (capturing(api, GLOBAL), capturing(api, RELAXED));
        let branch = fork(api, origin);
        assert_eq!(api.capture_id(branch), api.capture_id(origin));
        assert_ne!(api.capture_id(other), api.capture_id(origin));
        api.launch(wait, [1, 1], &[word], origin).unwrap();
        api.launch(store, [1, 1], &[word, 1], branch).unwrap();
        api.wait(origin, api.record(branch).unwrap()).unwrap();
        let graph = api.end_capture(origin).unwrap();
        assert_eq!(api.capture_id(branch), Ok(None));
        api.replay(graph, LEGACY).unwrap();
        assert_eq!(api.read(word), 1);
    });
}

#[test]
fn each_replay_calls_a_host_function_in_stream_order() {
    extern "C" fn gather(words: u64) {
        // SAFETY: they are the two pinned words below.
        let [latest, digits] = unsafe { &*(words as *const [AtomicU64; 2]) };
        digits.store(10 * digits.load(SeqCst) + latest.load(SeqCst), SeqCst);
    }
    on_each_vendor().passes(|api| {
        let (store, words, stream) = (api.kernel("store"), api.pinned(2), capturing(api, GLOBAL));
        api.launch(store, [1, 1], &[words.address, 1], stream).unwrap();
        api.call_on_host(gather, words.host(), stream).unwrap();
        api.launch(store, [1, 1], &[words.address, 2], stream).unwrap();
        let graph = api.end_capture(stream).unwrap();
        (0..3).for_each(|_| api.replay(graph, stream).unwrap());
        api.synchronize(stream).unwrap();
        assert_eq!(words.get(1), 111);
    });
}

#[test]
fn a_capture_ends_joined_where_it_began() {
    on_each_vendor().passes(|api| {
        let (store, origin) = (api.kernel("store"), capturing(api, GLOBAL));
        api.launch(store, [1, 1], &[0], fork(api, origin)).unwrap();
        assert_eq!(api.end_capture(origin), Err(UNJOINED));
        assert_eq!(api.end_capture(fork(api, capturing(api, RELAXED))), Err(UNMATCHED));
        let stream = capturing(api, THREAD_LOCAL);
        assert_eq!(on_another_thread(api, || api.end_capture(stream)), Err(WRONG_THREAD));
        assert_eq!(api.begin_capture(LEGACY, GLOBAL), Err(UNSUPPORTED));
    });
}

#[test]
fn hip_cannot_end_a_capture_whose_forks_form_a_circle() {
    let waits_for_itself = |api: &Api| {
        let origin = capturing(api, GLOBAL);
        let branch = fork(api, origin);
        api.wait(branch, api.record(branch).unwrap()).unwrap();
        api.end_capture(origin).unwrap();
    };
    on(Vendor::Cuda).passes(waits_for_itself);
    on(Vendor::Hip).violates("in a circle", waits_for_itself);
}

#[test]
fn hip_allows_no_event_in_the_named_legacy_stream() {
    on(Vendor::Hip).violates("hipStreamLegacy", |api| _ = api.record(1));
}

#[test]
fn a_refusal_invalidates_the_capture() {
    on_each_vendor().passes(|api| {
        let refuses = |code, call: &dyn Fn(u64) -> Result<(), u32>| {
            let stream = api.blocking_stream();
            api.begin_capture(stream, RELAXED).unwrap();
            assert_eq!(call(stream), Err(code));
            assert_eq!(api.launch(api.kernel("store"), [1, 1], &[0], stream), Err(INVALIDATED));
            assert_eq!(api.end_capture(stream), Err(INVALIDATED));
        };
        refuses(UNSUPPORTED, &|stream| api.synchronize(stream));
        refuses(UNSUPPORTED, &|stream| api.query(stream));
        refuses(CAPTURED_EVENT, &|stream| api.synchronize_event(api.record(stream)?));
        refuses(ISOLATION, &|stream| api.wait(stream, api.record(api.stream())?));
        refuses(MERGE, &|stream| api.wait(stream, api.record(capturing(api, RELAXED))?));
        refuses(IMPLICIT, &|_| api.record(LEGACY).map(drop));
    });
}

#[test]
fn the_modes_decide_who_may_allocate() {
    on_each_vendor().passes(|api| {
        let allowed = |capture_mode, thread_mode| {
            let allocates = || {
                api.set_capture_mode(thread_mode);
                api.allocate(8).is_ok()
            };
            let stream = capturing(api, capture_mode);
            let by = [allocates(), on_another_thread(api, allocates)];
            assert_eq!(api.end_capture(stream).is_ok(), by == [true; 2]);
            by
        };
        assert_eq!(allowed(GLOBAL, GLOBAL), [false, false]);
        assert_eq!(allowed(GLOBAL, THREAD_LOCAL), [false, true]);
        assert_eq!(allowed(GLOBAL, RELAXED), [true, true]);
        assert_eq!(allowed(THREAD_LOCAL, GLOBAL), [false, true]);
        assert_eq!(allowed(RELAXED, GLOBAL), [true, true]);
    });
}
