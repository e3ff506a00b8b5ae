//! What the common suite cannot reach: a peer that breaks the protocol, and the life of endpoints.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{Timespec, poll};

use super::abi::FI_WAIT_NONE;
use super::handshake::{GREETING_BYTES, greeting, read_greeting};
use super::protocol::Grant;
use super::protocol::Operation::{SendBody, SendHead};
use super::*;
use crate::opening::OpeningPipe;
use crate::{Label, Pipe};

const PATIENCE: Duration = Duration::from_secs(120);
const LONG: Label = Label { fingerprint: 0, bytes: 10_000 };

pub fn on_loopback() -> Fabric {
    Fabric::open(&["tcp"], Some(&"=lo".parse().unwrap()), None, 0).unwrap()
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
    _socket: UnixStream,
}

impl Rig {
    fn new(fabric: &Fabric) -> Self {
        let ((near, mut far), mut heard) = (UnixStream::pair().unwrap(), [0; GREETING_BYTES]);
        let pipe = OpeningPipe::new(fabric.start(Box::new(near)).unwrap());
        let mut peer = on_loopback().take_seat().unwrap();
        far.read_exact(&mut heard).and(far.write_all(&greeting(&peer))).unwrap();
        peer.peer = read_greeting(&peer, &heard).unwrap();
        Self { pipe, peer, inbox: vec![0; 2 * LONG.bytes as usize], _socket: far }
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
    let first = fabric.endpoint.lock().clone();
    let capacity = first.state.lock().seats.len();
    for _ in 0..2 * capacity {
        drop(fabric.start(Box::new(UnixStream::pair().unwrap().0)).unwrap());
    }
    let seats: Vec<_> = (0..=capacity).map(|_| fabric.take_seat().unwrap()).collect();
    assert_eq!(seats.iter().position(|seat| !Arc::ptr_eq(&seat.endpoint, &first)), Some(capacity));
}

#[test]
fn a_closed_endpoint_fails_its_pipes_and_is_replaced() {
    let fabric = on_loopback();
    let mut old = Rig::new(&fabric);
    fabric.endpoint.lock().state.lock().close();
    assert!(matches!(old.receive(), Err(Error::Io(_))));
    let mut new = Rig::new(&fabric);
    new.send(LONG, Label::BYTES, Some(LONG.bytes as usize));
    assert_eq!(until(|| new.receive().unwrap()), LONG);
}

#[test]
fn a_pipe_naps_if_the_provider_has_no_file_to_poll() {
    let fabric = on_loopback();
    *fabric.endpoint.lock() = Arc::new(Endpoint::open_with(&fabric.domain, FI_WAIT_NONE).unwrap());
    let mut rig = Rig::new(&fabric);
    assert_eq!(rig.receive().unwrap(), None);
    let mut files = Vec::new();
    assert!(rig.pipe.prepare_to_sleep(true, &mut files));
    assert_eq!(poll(&mut files, Some(&Timespec::try_from(PATIENCE).unwrap())), Ok(1));
    rig.send(LONG, Label::BYTES, Some(LONG.bytes as usize));
    assert_eq!(until(|| rig.receive().unwrap()), LONG);
}
