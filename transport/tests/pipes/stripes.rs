//! When a TCP pipe takes more sockets.

use std::fs::File;
use std::process::Command;
use std::sync::mpsc;
use std::{env, thread};

use anyccl_transport::{Dial, Error};

use crate::end::Waiting::Sleep;
use crate::end::finish;
use crate::kind::{handing_out, sockets, with_dials};
use crate::message::{self, MAX_BYTES};

/// How many further sockets the receiver has taken after messages of these sizes.
fn dialled(asked: [Option<usize>; 2], sizes: &[usize]) -> usize {
    let ((firsts, seconds), (tally, numbers)) = ((1..16).map(|_| sockets()).unzip(), mpsc::channel());
    let mut second = handing_out(seconds);
    let counting: Dial = Box::new(move |number| second(number).inspect(|_| tally.send(number).unwrap()));
    let [mut sender, mut receiver] = with_dials(asked, [handing_out(firsts), counting]);
    sender.will_send(&mut receiver, &message::of_sizes(30, sizes.iter().copied()));
    finish(&mut [&mut sender, &mut receiver], Sleep).unwrap();
    numbers.try_iter().count()
}

#[test]
fn only_long_messages_open_sockets_and_loopback_only_on_request() {
    let long = [1, 128 << 10, 5, MAX_BYTES - 1, MAX_BYTES];
    assert_eq!(dialled([Some(4), None], &[0, 8, (128 << 10) - 1]), 0);
    assert_eq!(dialled([None, None], &long), 0);
    assert_eq!(dialled([None, Some(4)], &long), 3);
    assert_eq!(dialled([Some(8), Some(2)], &long), 1);
    assert_eq!(dialled([Some(0), Some(8)], &long), 0);
    assert_eq!(dialled([Some(usize::MAX), None], &long), 15);
}

/// The test runs again in a process with a low limit.
#[test]
fn half_of_the_descriptors_are_left_alone() {
    const IS_LIMITED: &str = "ANYCCL_TEST_IS_LIMITED";
    if env::var_os(IS_LIMITED).is_none() {
        let mut again = Command::new("sh");
        again.args(["-c", "ulimit -n 200 && exec \"$0\" --exact $1"]).arg(env::current_exe().unwrap());
        let output = again.arg(thread::current().name().unwrap()).env(IS_LIMITED, "1").output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    }
    assert_eq!(dialled([Some(4); 2], &[MAX_BYTES]), 3);
    let _files: Vec<_> = (0..100).map(|_| File::open("/dev/null").unwrap()).collect();
    assert_eq!(dialled([Some(4); 2], &[MAX_BYTES]), 0);
}

#[test]
fn a_sender_that_gets_no_more_sockets_keeps_to_one() {
    let refusing = || -> Dial { Box::new(|_| Err(Error::Unavailable("too many open files".into()))) };
    let [mut sender, mut receiver] = with_dials([Some(4); 2], [refusing(), refusing()]);
    sender.will_send(&mut receiver, &message::of_sizes(31, [MAX_BYTES; 3]));
    finish(&mut [&mut sender, &mut receiver], Sleep).unwrap();
}
