//! The flag protocols under every interleaving and reordering that the C++ memory model allows, within loom's bounds.

#[path = "../src/cache.rs"]
mod cache;
#[path = "../src/gate.rs"]
mod gate;
#[expect(dead_code, reason = "hints to the cache are no part of the protocol")]
#[path = "../src/link.rs"]
mod link;
#[path = "../src/queue.rs"]
mod queue;
#[path = "../src/slots.rs"]
mod slots;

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
use link::{Arrival, DEPTH, Lines, Link, Size};
use loom::cell::UnsafeCell;
use loom::thread;
use queue::Belt;

/// Seven messages of one word fill it, and none longer is queued.
const LAP: usize = 16;
const INLINE: Size = Size::Inline(16);
const SHORT: Size = Size::Bytes(8);

/// A link's memory, with a cell that loom watches for each place where a message can be.
struct Wire {
    lines: Lines,
    belts: [[sync::AtomicU64; Belt::words_for(LAP)]; 2],
    cells: std::cell::RefCell<HashMap<*mut u8, Rc<UnsafeCell<u64>>>>,
}

struct End(Link, Rc<Wire>);

impl End {
    fn pair() -> [Self; 2] {
        let wire = Rc::new(Wire { lines: Lines::default(), belts: Default::default(), cells: Default::default() });
        let slots = std::array::from_fn(|slot| std::ptr::without_provenance_mut(slot + 1));
        // SAFETY: the wire outlives its ends, and no message is dereferenced.
        let link = |rank| unsafe {
            let belts = [0, 1].map(|end| Belt::new(wire.belts[end].as_ptr(), LAP, &wire.lines.freed[end].0));
            Link::new(rank, 1 - rank, &wire.lines, slots, belts, &wait::Doorbell, 0)
        };
        [0, 1].map(|rank| Self(link(rank), wire.clone()))
    }

    fn cell(&self, place: *mut u8) -> Rc<UnsafeCell<u64>> {
        self.1.cells.borrow_mut().entry(place).or_default().clone()
    }

    fn await_room(&mut self, size: Size) -> *mut u8 {
        loop {
            match self.0.room(size) {
                Some(room) => return room,
                None => thread::yield_now(),
            }
        }
    }

    fn next_cell(&mut self) -> Rc<UnsafeCell<u64>> {
        loop {
            match self.0.arrival(7) {
                Arrival::At(message) => return self.cell(message),
                Arrival::NotYet | Arrival::Partly(..) => thread::yield_now(),
                Arrival::Mismatch => panic!("a torn stamp"),
            }
        }
    }

    fn send(&mut self, value: u64, size: Size) {
        let room = self.await_room(size);
        // SAFETY: loom fails the test if this races.
        self.cell(room).with_mut(|cell| unsafe { *cell = value });
        self.0.post(7);
    }

    fn receive(&mut self) -> u64 {
        // SAFETY: likewise.
        let value = self.next_cell().with(|cell| unsafe { *cell });
        self.0.consume();
        value
    }

    /// Answers a message with its successor, in its own slot.
    fn turn(&mut self) {
        self.await_room(Size::Slot);
        // SAFETY: likewise.
        self.next_cell().with_mut(|cell| unsafe { *cell += 1 });
        assert!(self.0.answer_in_place());
        self.0.consume();
        self.0.post(7);
    }
}

fn model(scenario: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(scenario);
}

#[test]
fn a_full_fifo_is_reused_only_after_it_was_read() {
    for size in [Size::Slot, INLINE] {
        model(move || {
            let [mut sender, mut receiver] = End::pair();
            (0..DEPTH as u64).for_each(|value| sender.send(value, size));
            let sending = thread::spawn(move || (0..2).for_each(|value| sender.send(DEPTH as u64 + value, size)));
            (0..2).for_each(|value| assert_eq!(receiver.receive(), value));
            sending.join().unwrap();
            (2..DEPTH as u64 + 2).for_each(|value| assert_eq!(receiver.receive(), value));
        });
    }
}

#[test]
fn a_full_queue_is_reused_only_after_it_was_read() {
    model(|| {
        let [mut sender, mut receiver] = End::pair();
        // Two go by notice.
        (0..9).for_each(|value| sender.send(value, SHORT));
        (0..2).for_each(|value| assert_eq!(receiver.receive(), value));
        let sending = thread::spawn(move || (9..11).for_each(|value| sender.send(value, SHORT)));
        (2..4).for_each(|value| assert_eq!(receiver.receive(), value));
        sending.join().unwrap();
        (4..11).for_each(|value| assert_eq!(receiver.receive(), value));
    });
}

#[test]
fn entries_and_notices_arrive_in_the_order_of_sending() {
    model(|| {
        let [mut sender, mut receiver] = End::pair();
        (0..2).for_each(|value| sender.send(value, SHORT));
        (0..2).for_each(|value| assert_eq!(receiver.receive(), value));
        let sizes = (2..).zip([SHORT, Size::Slot, SHORT]);
        let sending = thread::spawn(move || sizes.for_each(|(value, size)| sender.send(value, size)));
        (2..5).for_each(|value| assert_eq!(receiver.receive(), value));
        sending.join().unwrap();
    });
}

#[test]
fn an_early_message_is_read_only_as_far_as_it_is_written() {
    model(|| {
        let [mut sender, mut receiver] = End::pair();
        let pieces = Rc::new([(); 3].map(|()| UnsafeCell::new(0)));
        let theirs = pieces.clone();
        let sending = thread::spawn(move || {
            // SAFETY: loom fails the test if this races.
            let write = |piece: usize| theirs[piece].with_mut(|cell| unsafe { *cell = 1 });
            sender.await_room(Size::Slot);
            write(0);
            sender.0.post_early(7, 1);
            write(1);
            sender.0.extend(2);
            write(2);
            sender.0.finish();
        });
        let mut written = 0;
        while written < pieces.len() {
            written = match receiver.0.arrival(7) {
                Arrival::At(_) => pieces.len(),
                Arrival::Partly(_, written) => written,
                _ => 0,
            };
            // SAFETY: likewise.
            assert!(pieces[..written].iter().all(|piece| piece.with(|cell| unsafe { *cell }) == 1));
            thread::yield_now();
        }
        sending.join().unwrap();
    });
}

#[test]
fn slots_change_hands_without_a_race() {
    model(|| {
        let run = |(mut end, own): (End, u64)| {
            thread::spawn(move || {
                end.send(own, Size::Slot);
                end.turn();
                assert_eq!(end.receive(), own + 1);
                end.send(own, if own == 10 { INLINE } else { Size::Slot });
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
