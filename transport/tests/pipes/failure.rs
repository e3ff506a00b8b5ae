//! With a peer that leaves or misbehaves.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, Stdio};
use std::{env, thread};

use anyccl_transport::{Error, Result};

use crate::delivery::acquainted;
use crate::end::Waiting::{Sleep, Spin};
use crate::end::{End, UNTOUCHED, finish};
use crate::kind::{Kind, sockets};
use crate::message::{self, MAX_BYTES, Random};

#[track_caller]
fn assert_closed(outcome: Result<()>) {
    assert!(matches!(outcome, Err(Error::Closed)), "{outcome:?}");
}

/// Gives the end more to send than any buffer holds.
fn flood(end: &mut End) {
    end.to_send.extend(message::of_sizes(20, [MAX_BYTES; 64]));
}

pub fn a_message_that_is_too_long_is_refused(kind: Kind) {
    for (sent, room) in [(1, 0), (100, 99), (MAX_BYTES, 8), (MAX_BYTES, MAX_BYTES - 1)] {
        let (mut sender, mut receiver) = kind.pair(true);
        receiver.capacity = room;
        sender.will_send(&mut receiver, &message::of_sizes(21, [sent]));
        let outcome = finish(&mut [&mut sender, &mut receiver], Sleep);
        assert!(matches!(outcome, Err(Error::TooLong { bytes, capacity }) if (bytes, capacity) == (sent, room)));
        assert!(receiver.inbox[room..].iter().all(|&byte| byte == UNTOUCHED));
    }
}

pub fn finished_sends_outlive_their_pipe(kind: Kind) {
    for (stream, last) in [0, 100, 20_000, 100_000, MAX_BYTES].into_iter().enumerate() {
        let (mut sender, mut receiver) = kind.pair(stream % 2 == 0);
        sender.will_send(&mut receiver, &message::mixed(stream as u64, stream * 3));
        sender.will_send(&mut receiver, &message::of_sizes(22, [last; 2]));
        // The receiver does no more than it must for the sends to finish.
        while !sender.is_done() {
            if !sender.step().unwrap() {
                receiver.step().unwrap();
            }
        }
        drop(sender);
        receiver.finish(Sleep).unwrap();
        receiver.to_receive.extend(message::mixed(22, 1));
        assert_closed(receiver.finish(Sleep));
    }
}

pub fn sends_finish_though_the_receiver_then_leaves(kind: Kind) {
    for bytes in [0, 100, 20_000, MAX_BYTES] {
        let (mut sender, mut receiver) = kind.pair(true);
        sender.will_send(&mut receiver, &message::of_sizes(23, [bytes; 5]));
        while !receiver.is_done() {
            if !receiver.step().unwrap() {
                sender.step().unwrap();
            }
        }
        drop(receiver);
        sender.finish(Sleep).unwrap();
    }
}

pub fn a_dropped_peer_closes_the_pipe(kind: Kind) {
    for (is_sending, waiting) in [(true, Spin), (true, Sleep), (false, Spin), (false, Sleep)] {
        let (mut end, peer) = acquainted(kind, is_sending);
        if is_sending {
            flood(&mut end);
        } else {
            end.to_receive.extend(message::mixed(24, 1));
        }
        end.run_until_stuck().unwrap();
        let end = thread::spawn(move || end.finish(waiting));
        drop(peer);
        assert_closed(end.join().unwrap());
    }
}

pub fn a_peer_that_never_opens_closes_the_pipe(kind: Kind) {
    for is_lower in [true, false] {
        let mut end = kind.open(sockets().0, is_lower);
        end.to_receive.extend(message::mixed(25, 1));
        assert_closed(end.finish(Sleep));
    }
}

/// The peer is this same test in a child process, whose standard input is the socket.
pub fn a_killed_peer_closes_the_pipe(kind: Kind) {
    const IS_PEER: &str = "ANYCCL_TEST_IS_PEER";
    let labels = message::mixed(26, 100_000);
    if env::var_os(IS_PEER).is_some() {
        let mut end = kind.open(TcpStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap()), false);
        (end.to_send, end.to_receive) = (labels.clone().into(), labels.into());
        return end.finish(Sleep).unwrap();
    }
    for waiting in [Spin, Sleep] {
        let (near, far) = sockets();
        let mut peer = Command::new(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap()])
            .env(IS_PEER, "1")
            .stdin(OwnedFd::from(far))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let (mut end, (before, after)) = (kind.open(near, true), labels.split_at(30));
        (end.to_send, end.to_receive) = (before.to_vec().into(), before.to_vec().into());
        let outcome = end.finish(waiting);
        peer.kill().and(peer.wait()).unwrap();
        outcome.unwrap();
        (end.to_send, end.to_receive) = (after.to_vec().into(), after.to_vec().into());
        assert_closed(end.finish(waiting));
    }
}

pub fn a_dropped_pipe_leaves_memory_alone(kind: Kind) {
    for (steps, is_sending) in (1..5).flat_map(|steps| [(steps, true), (steps, false)]) {
        // The transport outlives the pipe, and a sibling keeps it moving.
        let (transport, (near, far), (sibling, other)) = (kind.transport(), sockets(), sockets());
        let (mut sibling, _other) = (kind.open_on(&transport, sibling, true), kind.open(other, false));
        sibling.to_receive.extend(message::mixed(27, 1));
        let (mut leaver, mut peer) = (kind.open_on(&transport, near, true), kind.open(far, false));
        let (sender, receiver) = if is_sending { (&mut leaver, &mut peer) } else { (&mut peer, &mut leaver) };
        sender.will_send(receiver, &message::of_sizes(27, [1]));
        finish(&mut [sender, receiver], Spin).unwrap();
        sender.will_send(receiver, &message::of_sizes(27, [MAX_BYTES; 64]));
        for _ in 0..steps {
            sender.step().and(receiver.step()).unwrap();
        }
        drop(leaver.pipe);
        // The peer would notice this in a message.
        leaver.slots.iter_mut().chain([&mut leaver.inbox]).for_each(|memory| memory.fill(UNTOUCHED));
        assert_closed(loop {
            let _ = sibling.step();
            if let Err(error) = peer.step() {
                break Err(error);
            }
        });
        assert!(leaver.inbox.iter().all(|&byte| byte == UNTOUCHED));
    }
}

pub fn garbage_on_the_socket_is_an_error(kind: Kind) {
    let (mut random, transport) = (Random::new(28), kind.transport());
    for round in 0..20 {
        let (near, mut far) = sockets();
        let mut end = kind.open_on(&transport, near, round % 2 == 0);
        // With its top bit set, every byte makes a length that is too great.
        let garbage: Vec<u8> = (0..random.below(1000)).map(|_| random.below(256) as u8 | 0x80).collect();
        far.write_all(&garbage).and(far.shutdown(Shutdown::Write)).unwrap();
        end.to_receive.extend(message::mixed(28, 1));
        assert!(end.finish(Sleep).is_err());
        assert!(end.inbox.iter().all(|&byte| byte == UNTOUCHED));
    }
}
