//! The flag protocols under every interleaving and reordering that the C++ memory model allows, within loom's bounds.

#[path = "../src/gate.rs"]
mod gate;
#[expect(dead_code, reason = "hints to the cache are no part of the protocol")]
#[path = "../src/link.rs"]
mod link;

mod sync {
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

    #[derive(Default)]
    pub struct Padded<T>(pub T);
}

/// A sleeper wakes by itself, so the doorbell is only a hint.
mod wait {
    pub struct Doorbell;

    impl Doorbell {
        pub fn ring(&self) {}
    }
}

use std::collections::HashMap;
use std::rc::Rc;

use anyccl_core::{Fault, FaultKind};
use link::{Arrival, DEPTH, Lines, Link};
use loom::cell::UnsafeCell;
use loom::thread;

/// A link's memory, with a cell that loom watches for each place where a message can be.
struct Wire {
    lines: Lines,
    cells: std::cell::RefCell<HashMap<*mut u8, Rc<UnsafeCell<u64>>>>,
}

struct End(Link, Rc<Wire>);

impl End {
    fn pair() -> [Self; 2] {
        let wire = Rc::new(Wire { lines: Lines::default(), cells: Default::default() });
        let slots = std::array::from_fn(|slot| std::ptr::without_provenance_mut(slot + 1));
        // SAFETY: the wire outlives its ends, and no slot is dereferenced.
        let link = |rank| unsafe { Link::new(rank, 1 - rank, &wire.lines, slots, &wait::Doorbell, 0) };
        [0, 1].map(|rank| Self(link(rank), wire.clone()))
    }

    fn cell(&self, place: *mut u8) -> Rc<UnsafeCell<u64>> {
        self.1.cells.borrow_mut().entry(place).or_default().clone()
    }

    fn await_room(&mut self, inline: bool) -> *mut u8 {
        loop {
            match self.0.room(inline) {
                Some(room) => return room,
                None => thread::yield_now(),
            }
        }
    }

    fn await_message(&self) -> *mut u8 {
        loop {
            match self.0.arrival(7) {
                Arrival::At(message) => return message,
                Arrival::NotYet => thread::yield_now(),
                Arrival::Mismatch => panic!("a torn stamp"),
            }
        }
    }

    fn send(&mut self, value: u64, inline: bool) {
        let room = self.await_room(inline);
        // SAFETY: loom fails the test if this races.
        self.cell(room).with_mut(|cell| unsafe { *cell = value });
        self.0.post(inline, 7);
    }

    fn receive(&mut self) -> u64 {
        // SAFETY: likewise.
        let value = self.cell(self.await_message()).with(|cell| unsafe { *cell });
        self.0.consume();
        value
    }

    /// Answers a message with its successor, in its own slot.
    fn turn(&mut self) {
        self.await_room(false);
        // SAFETY: likewise.
        self.cell(self.await_message()).with_mut(|cell| unsafe { *cell += 1 });
        self.0.consume();
        self.0.post(false, 7);
    }
}

fn model(scenario: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(scenario);
}

#[test]
fn a_full_fifo_is_reused_only_after_it_was_read() {
    for inline in [false, true] {
        model(move || {
            let [mut sender, mut receiver] = End::pair();
            (0..DEPTH as u64).for_each(|value| sender.send(value, inline));
            let sending = thread::spawn(move || (0..2).for_each(|value| sender.send(DEPTH as u64 + value, inline)));
            (0..2).for_each(|value| assert_eq!(receiver.receive(), value));
            sending.join().unwrap();
            (2..DEPTH as u64 + 2).for_each(|value| assert_eq!(receiver.receive(), value));
        });
    }
}

#[test]
fn slots_change_hands_without_a_race() {
    model(|| {
        let run = |(mut end, own): (End, u64)| {
            thread::spawn(move || {
                end.send(own, false);
                end.turn();
                assert_eq!(end.receive(), own + 1);
                end.send(own, own == 10);
                assert_eq!(end.receive(), 30 - own);
            })
        };
        let threads: Vec<_> = End::pair().into_iter().zip([10, 20]).map(run).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn a_rank_that_gives_up_is_alone_in_its_buffer() {
    [gate::Gate::raise, gate::Gate::bar].into_iter().for_each(gives_up_by);
}

fn gives_up_by(close: fn(&gate::Gate, Fault)) {
    loom::model(move || {
        let shared = Rc::new((gate::Gate::default(), UnsafeCell::new(0)));
        let theirs = shared.clone();
        let peer = thread::spawn(move || {
            // SAFETY: loom fails the test if this races.
            (0..2).take_while(|_| theirs.0.pass(|| theirs.1.with_mut(|cell| unsafe { *cell += 1 })).is_ok()).count()
        });
        close(&shared.0, Fault { kind: FaultKind::Aborted, rank: 0, peer: 0 });
        while shared.0.is_inside() {
            thread::yield_now();
        }
        // SAFETY: likewise.
        let touches = shared.1.with_mut(|cell| unsafe { *cell });
        assert_eq!(touches, peer.join().unwrap());
    });
}
