//! Between healthy ends. `End` checks the order, label and data of each message.

use std::thread;
use std::time::Duration;

use rustix::event::{Timespec, poll};
use rustix::net::{RecvFlags, recv};

use crate::end::Waiting::{Sleep, Spin};
use crate::end::{End, finish, finish_apart};
use crate::kind::{Kind, sockets};
use crate::message::{self, MAX_BYTES, Random};

fn plan_exchange(first: &mut End, second: &mut End, stream: u64, count: usize) {
    first.will_send(second, &message::mixed(2 * stream, count));
    second.will_send(first, &message::mixed(2 * stream + 1, count));
}

/// A pair whose handshake is over.
pub fn acquainted(kind: Kind, first_is_lower: bool) -> (End, End) {
    let (mut first, mut second) = kind.pair(first_is_lower);
    plan_exchange(&mut first, &mut second, 0, 1);
    finish(&mut [&mut first, &mut second], Sleep).unwrap();
    (first, second)
}

pub fn every_size_arrives(kind: Kind) {
    let (mut sender, mut receiver) = kind.pair(true);
    let sizes = (0..=20).flat_map(|power| [-9, -8, -1, 0, 1].map(|step| (1usize << power).saturating_add_signed(step)));
    let labels = message::of_sizes(1, sizes.filter(|&bytes| bytes <= MAX_BYTES));
    for lasts in [true, false] {
        receiver.lasts = lasts;
        for &label in &labels {
            receiver.capacity = label.bytes as usize;
            sender.will_send(&mut receiver, &[label]);
            finish(&mut [&mut sender, &mut receiver], Spin).unwrap();
        }
    }
}

pub fn both_directions_flow_at_once(kind: Kind) {
    let (mut first, mut second) = kind.pair(true);
    second.lasts = false;
    for waiting in [Spin, Sleep] {
        plan_exchange(&mut first, &mut second, 2, 300);
        finish_apart([&mut first, &mut second], waiting);
    }
}

pub fn send_now_is_done_with_its_data(kind: Kind) {
    let (mut first, mut second) = kind.pair(true);
    (first.uses_send_now, second.uses_send_now) = (true, true);
    first.will_send(&mut second, &message::of_sizes(3, [MAX_BYTES; 12]));
    plan_exchange(&mut first, &mut second, 3, 200);
    first.run_until_stuck().unwrap();
    finish_apart([&mut first, &mut second], Sleep);
}

pub fn lent_data_is_copied_only_for_a_fabric(kind: Kind) {
    let (mut sender, mut receiver) = kind.pair(true);
    sender.lends = true;
    sender.will_send(&mut receiver, &message::of_sizes(16, [MAX_BYTES; 12]));
    sender.will_send(&mut receiver, &message::mixed(16, 50));
    sender.run_until_stuck().unwrap();
    finish(&mut [&mut sender, &mut receiver], Sleep).unwrap();
    assert!(kind == Kind::Fabric || sender.slots.iter().flatten().all(|&byte| byte == 0));
}

/// Shared memory has smaller rings then.
pub fn a_rank_may_have_many_pipes(kind: Kind) {
    let (busy, idle) = (kind.transport(), kind.transport());
    (0..if kind == Kind::Fabric { 0 } else { 128 }).for_each(|_| drop(kind.open_on(&busy, sockets().0, true)));
    for busy_is_lower in [true, false] {
        let (near, far) = sockets();
        let (mut near, mut far) = (kind.open_on(&busy, near, busy_is_lower), kind.open_on(&idle, far, !busy_is_lower));
        plan_exchange(&mut near, &mut far, 17, 60);
        finish(&mut [&mut near, &mut far], Sleep).unwrap();
        near.will_send(&mut far, &message::of_sizes(17, [16 << 10]));
        near.run_until_stuck().unwrap();
        assert!(kind != Kind::SharedMemory || near.unfinished == 1);
    }
}

pub fn one_thread_drives_both_ends(kind: Kind) {
    for waiting in [Spin, Sleep] {
        let (mut first, mut second) = kind.pair(waiting == Spin);
        plan_exchange(&mut first, &mut second, 4, 200);
        finish(&mut [&mut first, &mut second], waiting).unwrap();
    }
}

pub fn an_absent_receiver_holds_the_sender_back(kind: Kind) {
    for (bytes, count) in [(MAX_BYTES, 64), (8000, 6000)] {
        let (mut sender, mut receiver) = acquainted(kind, true);
        sender.will_send(&mut receiver, &message::of_sizes(5, vec![bytes; count]));
        sender.run_until_stuck().unwrap();
        assert!(sender.unfinished > 0 && !sender.to_send.is_empty());
        finish_apart([&mut sender, &mut receiver], Sleep);
    }
}

pub fn a_slow_receiver_gets_everything(kind: Kind) {
    let ((mut sender, mut receiver), labels) = (kind.pair(false), message::mixed(6, 150));
    sender.to_send.extend(&labels);
    let sender = thread::spawn(move || sender.finish(Sleep));
    let mut random = Random::new(6);
    for label in labels {
        thread::sleep(Duration::from_micros(random.below(2000) as u64));
        receiver.to_receive.push_back(label);
        receiver.finish(Sleep).unwrap();
    }
    sender.join().unwrap().unwrap();
}

pub fn one_end_may_open_long_before_the_other(kind: Kind) {
    for early_is_lower in [true, false] {
        let (early, late) = sockets();
        let (there, back) = (message::mixed(7, 20), message::mixed(8, 20));
        let mut early = kind.open(early, early_is_lower);
        (early.to_send, early.to_receive) = (there.clone().into(), back.clone().into());
        early.run_until_stuck().unwrap();
        assert_eq!(early.to_receive.len(), back.len());
        let early = thread::spawn(move || early.finish(Sleep));
        thread::sleep(Duration::from_millis(100));
        let mut late = kind.open(late, !early_is_lower);
        (late.to_send, late.to_receive) = (back.into(), there.into());
        late.finish(Sleep).unwrap();
        early.join().unwrap().unwrap();
    }
}

/// With one message under way at a time, no later one makes up for a missed wake-up.
pub fn sleepers_are_always_woken(kind: Kind) {
    let ((first, second), labels) = (kind.pair(true), &message::mixed(9, 2000));
    thread::scope(|scope| {
        for (turn, mut end) in [first, second].into_iter().enumerate() {
            scope.spawn(move || {
                for (index, &label) in labels.iter().enumerate() {
                    if index % 2 == turn { &mut end.to_send } else { &mut end.to_receive }.push_back(label);
                    end.finish(Sleep).unwrap();
                }
            });
        }
    });
}

pub fn an_idle_pipe_can_be_slept_on(kind: Kind) {
    let (mut end, _peer) = acquainted(kind, true);
    end.to_receive.extend(message::mixed(10, 1));
    let sleeps = |_| {
        end.step().unwrap();
        let mut files = Vec::new();
        end.pipe.prepare_to_sleep(true, &mut files) && poll(&mut files, Some(&Timespec::default())) == Ok(0)
    };
    assert!((0..1000).any(sleeps));
}

pub fn threads_share_a_transport(kind: Kind) {
    let (hub, others) = (kind.transport(), [kind.transport(), kind.transport()]);
    let mut ends = Vec::new();
    for index in 0..4 {
        let (near, far) = sockets();
        let (mut near, mut far) = (kind.open_on(&hub, near, true), kind.open_on(&others[index % 2], far, false));
        plan_exchange(&mut near, &mut far, 11 + index as u64, 150);
        ends.extend([near, far]);
    }
    thread::scope(|scope| {
        for mut end in ends {
            // An end that is dropped must not disturb those that are still busy.
            scope.spawn(move || end.finish(Sleep).unwrap());
        }
    });
}

pub fn only_tcp_puts_messages_on_the_socket(kind: Kind) {
    let (near, far) = sockets();
    let tap = far.try_clone().unwrap();
    let (mut sender, mut receiver) = (kind.open(near, true), kind.open(far, false));
    plan_exchange(&mut sender, &mut receiver, 15, 1);
    finish(&mut [&mut sender, &mut receiver], Spin).unwrap();
    sender.will_send(&mut receiver, &message::of_sizes(15, [100]));
    sender.run_until_stuck().unwrap();
    let is_tcp = matches!(kind, Kind::Tcp | Kind::Striped);
    let flags = if is_tcp { RecvFlags::PEEK } else { RecvFlags::PEEK | RecvFlags::DONTWAIT };
    assert_eq!(recv(&tap, &mut [0], flags).is_ok(), is_tcp);
    finish(&mut [&mut sender, &mut receiver], Spin).unwrap();
}
