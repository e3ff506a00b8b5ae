//! Mutants of what a peer says on the socket, from a pipe's opening on.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use anyccl_transport::{Error, Label, Pipe, Transport};

use crate::end::UNTOUCHED;
use crate::kind::{Kind, sockets};

const CAPACITY: usize = 300;

/// The pipe, and the socket on which the test plays its peer.
fn open(kind: Kind, transport: &Transport, is_lower: bool) -> (Box<dyn Pipe>, TcpStream) {
    let (near, far) = sockets();
    (transport.open(Box::new(near), &transport.card(), kind == Kind::SharedMemory, is_lower).unwrap(), far)
}

/// What an end says before it has heard anything, with two messages to send.
fn first_words(kind: Kind, transport: &Transport, is_lower: bool) -> Vec<u8> {
    let ((mut pipe, mut far), mut words) = (open(kind, transport, is_lower), vec![0; 4096]);
    for bytes in [5, 100] {
        // SAFETY: the data is static.
        unsafe { pipe.send(Label { fingerprint: 7, bytes }, [9u8; 100].as_ptr()) }.unwrap();
    }
    pipe.push().unwrap();
    let length = far.read(&mut words).unwrap();
    words[..length].to_vec()
}

/// Whether the pipe finds no fault but that its peer has gone.
fn takes(kind: Kind, transport: &Transport, is_lower: bool, words: &[u8]) -> bool {
    let (mut inbox, started) = ([UNTOUCHED; 2 * CAPACITY], Instant::now());
    let (mut pipe, mut far) = open(kind, transport, is_lower);
    far.write_all(words).and_then(|()| far.shutdown(Shutdown::Write)).unwrap();
    let error = loop {
        assert!(started.elapsed() < Duration::from_secs(60), "the pipe is stuck");
        // SAFETY: the inbox outlives the pipe.
        match unsafe { pipe.receive(inbox.as_mut_ptr(), CAPACITY, true) } {
            Ok(label) => assert!(label.is_none_or(|label| label.bytes as usize <= CAPACITY)),
            Err(error) => break error,
        }
    };
    drop(pipe);
    assert_eq!(inbox[CAPACITY..], [UNTOUCHED; CAPACITY]);
    matches!(error, Error::Closed)
}

#[test]
fn messages_over_tcp() {
    let transport = Kind::Tcp.transport();
    let messages = first_words(Kind::Tcp, &transport, true);
    anyccl_fuzz::fuzz(&[messages], 500, |words| takes(Kind::Tcp, &transport, false, words));
}

/// Nobody listens for the guest any more, so both ends are to fall back on TCP.
#[test]
fn openings_of_shared_memory() {
    let (kind, messages) = (Kind::SharedMemory, first_words(Kind::Tcp, &Kind::Tcp.transport(), true));
    let transport = kind.transport();
    for (is_host, opening) in [(false, first_words(kind, &transport, true)), (true, b"T".to_vec())] {
        anyccl_fuzz::fuzz(&[[opening, messages.clone()].concat()], 500, |words| {
            takes(kind, &transport, is_host, words)
        });
    }
}

/// The address stays this machine's own, since the provider would call it.
#[test]
fn greetings_of_libfabric() {
    const MARK_AND_TAG: usize = 16;

    let transport = Kind::Fabric.transport();
    let greeting = first_words(Kind::Fabric, &transport, true);
    anyccl_fuzz::fuzz(&[greeting[..MARK_AND_TAG].to_vec()], 40, |start| {
        let mut words = greeting.clone();
        words.iter_mut().zip(start).take(MARK_AND_TAG).for_each(|(byte, new)| *byte = *new);
        takes(Kind::Fabric, &transport, false, &words)
    });
}
