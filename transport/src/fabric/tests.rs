//! What the common suite cannot reach: a peer that breaks the protocol, and the life of endpoints.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{Timespec, poll};
use rustix::net::{self, AddressFamily, SocketType};

use super::abi::FI_WAIT_NONE;
use super::endpoint::MOST_ADDRESS_BYTES;
use super::handshake::{GREETING_BYTES, greeting, read_greeting};
use super::protocol::Operation::{self, ReceiveGrant, SendBody, SendHead};
use super::protocol::{GRANT_BYTES, Grant};
use super::ring::Ring;
use super::stall::SHORTEST_LIMIT;
use super::*;
use crate::opening::OpeningPipe;
use crate::{Label, Pipe};

const PATIENCE: Duration = Duration::from_secs(120);
const LONG: Label = Label { fingerprint: 0, bytes: 10_000 };

pub fn on_loopback() -> Fabric {
    with_limit(None)
}

fn with_limit(limit: Option<Duration>) -> Fabric {
    Fabric::open(&["tcp"], Some(&"=lo".parse().unwrap()), None, 0, Terms { limit, ..Terms::default() }).unwrap()
}

fn current_endpoint(fabric: &Fabric) -> Arc<Endpoint> {
    fabric.endpoints.lock().last().unwrap().clone()
}

fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        assert!(start.elapsed() < PATIENCE, "the pipe is stuck");
        match attempt() {
            Some(outcome) => return outcome,
            None => std::thread::yield_now(),
        }
    }
}

/// A pipe whose peer is a bare seat, through which a test sends what it likes.
struct Rig {
    pipe: OpeningPipe,
    peer: Seat,
    inbox: Vec<u8>,
    ring: Option<Ring>,
    _socket: UnixStream,
}

impl Rig {
    fn new(fabric: &Fabric) -> Self {
        Self::with_rings(fabric, false)
    }

    fn with_rings(fabric: &Fabric, has_rings: bool) -> Self {
        let ((near, mut far), mut heard) = (UnixStream::pair().unwrap(), [0; GREETING_BYTES]);
        let pipe = OpeningPipe::new(fabric.start(Box::new(near), false).unwrap());
        let mut peer = on_loopback().take_seat().unwrap();
        let ring = has_rings.then(|| peer.open_ring().unwrap().0);
        far.read_exact(&mut heard).and(far.write_all(&greeting(&peer, false, ring))).unwrap();
        far.write_all(b"P").unwrap();
        let theirs = read_greeting(&peer, &heard).unwrap();
        peer.peer = theirs.peer;
        let mut rig = Self { pipe, peer, inbox: vec![0; 2 * LONG.bytes as usize], ring: theirs.ring, _socket: far };
        // SAFETY: the slot is the seat's own.
        assert!(unsafe { rig.peer.post(ReceiveGrant, rig.peer.slot(ReceiveGrant, GRANT_BYTES)) }.unwrap());
        until(|| rig.receive().ok().and(rig.peer.send_grant(Grant(theirs.peer.1)).unwrap().then_some(())));
        until(|| rig.receive().ok().and(rig.peer.complete(ReceiveGrant).unwrap()));
        rig
    }

    fn receive(&mut self) -> Result<Option<Label>> {
        self.peer.progress().unwrap();
        // SAFETY: the inbox outlives the pipe.
        unsafe { self.pipe.receive(self.inbox.as_mut_ptr(), self.inbox.len(), true) }
    }

    /// Sends a head of `bytes` with this label, and perhaps a body.
    fn send(&mut self, label: Label, head_bytes: usize, body_bytes: Option<usize>) {
        let head = self.peer.slot(SendHead(0), head_bytes);
        // SAFETY: the slot is idle, and longer than a label.
        unsafe { head.start.cast::<[u8; Label::BYTES]>().write(label.to_bytes()) };
        let body = body_bytes.map(|bytes| self.peer.bounce_buffer(bytes).unwrap());
        // SAFETY: the body's memory is the seat's own, and is idle.
        body.inspect(|body| unsafe { body.start.write_bytes(1, body.bytes) });
        for (operation, span) in [(SendHead(0), head)].into_iter().chain(body.map(|body| (SendBody(0), body))) {
            until(|| {
                let _ = self.receive();
                // SAFETY: the memory is the seat's own, and is not touched again.
                unsafe { self.peer.post(operation, span) }.unwrap().then_some(())
            });
        }
    }
}

#[test]
fn lengths_that_differ_from_the_label_are_refused() {
    let (fabric, short) = (on_loopback(), Label { fingerprint: 0, bytes: 100 });
    for (label, head, body) in [
        (short, 4, None),
        (short, 107, None),
        (short, 109, None),
        (LONG, 9, None),
        (LONG, 8, Some(9_999)),
        (LONG, 8, Some(10_001)),
    ] {
        let mut rig = Rig::new(&fabric);
        rig.send(label, head, body);
        let outcome = until(|| rig.receive().transpose());
        assert!(matches!(outcome, Err(Error::Io(_))), "{outcome:?}");
        assert!(rig.inbox[label.bytes as usize..].iter().all(|&byte| byte == 0));
    }
}

#[test]
fn a_grant_for_unsent_messages_is_refused() {
    static DATA: [u8; LONG.bytes as usize] = [0; _];
    let mut rig = Rig::new(&on_loopback());
    // SAFETY: the data is static.
    unsafe { rig.pipe.send(LONG, DATA.as_ptr()) }.unwrap();
    until(|| rig.peer.send_grant(Grant(u64::MAX)).unwrap().then_some(()).or_else(|| rig.receive().ok().and(None)));
    let error = until(|| rig.peer.progress().and(rig.pipe.push()).err());
    assert!(matches!(error, Error::Io(error) if error.kind() == ErrorKind::InvalidData));
}

#[test]
fn pipes_share_an_endpoint_until_it_is_full() {
    let fabric = on_loopback();
    let first = current_endpoint(&fabric);
    let capacity = first.state.lock().seats.len();
    for _ in 0..2 * capacity {
        drop(fabric.start(Box::new(UnixStream::pair().unwrap().0), false).unwrap());
    }
    let seats: Vec<_> = (0..=capacity).map(|_| fabric.take_seat().unwrap()).collect();
    assert_eq!(seats.iter().position(|seat| !Arc::ptr_eq(&seat.endpoint, &first)), Some(capacity));
}

#[test]
fn a_closed_endpoint_fails_its_pipes_and_is_replaced() {
    let fabric = on_loopback();
    let mut old = Rig::new(&fabric);
    current_endpoint(&fabric).state.lock().close();
    assert!(matches!(old.receive(), Err(Error::Io(_))));
    let mut new = Rig::new(&fabric);
    new.send(LONG, Label::BYTES, Some(LONG.bytes as usize));
    assert_eq!(until(|| new.receive().unwrap()), LONG);
}

#[test]
fn a_pipe_naps_if_the_provider_has_no_file_to_poll() {
    let fabric = on_loopback();
    fabric.endpoints.lock().push(Arc::new(Endpoint::open_with(&fabric.domain, FI_WAIT_NONE).unwrap()));
    let mut rig = Rig::new(&fabric);
    assert_eq!(rig.receive().unwrap(), None);
    let mut files = Vec::new();
    assert!(rig.pipe.prepare_to_sleep(true, &mut files));
    assert_eq!(poll(&mut files, Some(&Timespec::try_from(PATIENCE).unwrap())), Ok(1));
    rig.send(LONG, Label::BYTES, Some(LONG.bytes as usize));
    assert_eq!(until(|| rig.receive().unwrap()), LONG);
}

#[test]
fn a_chunk_counts_only_with_its_own_seal() {
    let mut rig = Rig::with_rings(&on_loopback(), true);
    let (ring, label) = (rig.ring.unwrap(), Label { fingerprint: 5, bytes: 8 });
    // The first is of the next chunk, as after a loss.
    for (seal, expected) in [(ring.secret.wrapping_add(1), None), (ring.secret, Some(label))] {
        let chunk = [label.to_bytes(), [7; 8], seal.to_le_bytes()];
        let range = [(chunk.as_ptr().cast(), size_of_val(&chunk))];
        // SAFETY: the chunk is left alone until the write has completed.
        let is_posted = unsafe {
            rig.peer.write(Operation::Write(0), &range, (ring.address, ring.key), super::abi::FI_TRANSMIT_COMPLETE)
        };
        assert!(is_posted.unwrap());
        let mut found = None;
        until(|| {
            found = found.or(rig.receive().unwrap());
            rig.peer.complete(Operation::Write(0)).unwrap()
        });
        assert_eq!(found, expected);
    }
}

/// Two ends, of which the second is told of the first what `tamper` makes of its greeting, and likewise the first if
/// it is `mutual`.
fn misinformed(may_fall_back: bool, mutual: bool, tamper: impl Fn(&mut [u8])) -> [OpeningPipe; 2] {
    let (first, second) = UnixStream::pair().unwrap();
    let mut taps = [&first, &second].map(|socket| socket.try_clone().unwrap());
    let start =
        |socket| OpeningPipe::new(with_limit(Some(SHORTEST_LIMIT)).start(Box::new(socket), may_fall_back).unwrap());
    let ends = [first, second].map(start);
    for reader in 0..=usize::from(mutual) {
        let mut greeting = [0; GREETING_BYTES];
        taps[1 - reader].read_exact(&mut greeting).unwrap();
        tamper(&mut greeting);
        taps[reader].write_all(&greeting).unwrap();
    }
    ends
}

/// What each end makes of a byte from the other.
fn swap_bytes(mut ends: [OpeningPipe; 2]) -> [Result<u8>; 2] {
    let (label, mut bytes, mut outcomes) = (Label { fingerprint: 0, bytes: 1 }, [0; 2], [None, None]);
    // SAFETY: the data is static.
    ends.iter_mut().for_each(|end| unsafe { end.send(label, &7) }.unwrap());
    until(|| {
        std::thread::sleep(Duration::from_millis(1));
        for ((end, byte), outcome) in ends.iter_mut().zip(&mut bytes).zip(&mut outcomes) {
            if outcome.is_none() {
                // SAFETY: the byte outlives the last call.
                let label = end.push().and_then(|_| unsafe { end.receive(byte, 1, false) });
                *outcome = label.map(|label| label.map(|_| *byte)).transpose();
            }
        }
        outcomes.iter().all(Option::is_some).then_some(())
    });
    outcomes.map(Option::unwrap)
}

#[test]
fn a_fabric_that_fails_its_trial_gives_way_to_tcp_or_is_an_error() {
    // It is bound and does not listen, so its port refuses.
    let refusing = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::bind(&refusing, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = SocketAddrV4::try_from(net::getsockname(&refusing).unwrap()).unwrap().port().to_be_bytes();
    let refuse = |greeting: &mut [u8]| greeting[GREETING_BYTES - MOST_ADDRESS_BYTES + 2..][..2].copy_from_slice(&port);
    // What is sent to another tag is never heard of again.
    let lose = |greeting: &mut [u8]| greeting[9] ^= 1;
    let check = |may_fall_back, is_refused| {
        for outcome in
            swap_bytes(misinformed(may_fall_back, is_refused, |it| if is_refused { refuse(it) } else { lose(it) }))
        {
            let is_explained = |error: &Error| !may_fall_back && error.to_string().contains("no trial message");
            assert!(outcome.as_ref().map_or_else(is_explained, |&byte| may_fall_back && byte == 7), "{outcome:?}");
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|case| drop(scope.spawn(move || check(case & 1 == 0, case & 2 == 0)))));
}

#[test]
fn a_late_peer_does_not_fail_the_trial() {
    let [mut early, late] = misinformed(false, false, |_| {});
    let started = Instant::now();
    while started.elapsed() < SHORTEST_LIMIT * 3 / 2 {
        early.push().unwrap();
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(swap_bytes([early, late]).map(Result::unwrap), [7; 2]);
}
