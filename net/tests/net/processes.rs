//! Ranks and creators of ids that fork, exit or are killed.

use std::io::{Read, Write};
use std::thread;

use anyccl_net::{Error, UniqueId};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::support::*;

/// Dropping it kills it.
pub struct Child(Pid);

impl Child {
    /// The child lingers after `work`, and keeps what that returns.
    pub fn fork<T>(work: impl FnOnce() -> T) -> Self {
        // SAFETY: in an isolated test the only other threads are ours, whose locks the child does not take.
        match Pid::from_raw(unsafe { libc::fork() }) {
            Some(child) => Self(child),
            None => {
                let _kept = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
                thread::sleep(PATIENT);
                std::process::abort()
            }
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.0, signal).unwrap();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        waitpid(Some(self.0), WaitOptions::empty()).unwrap();
    }
}

/// An id, and its creator, which then does `work`.
fn id_from_child<T>(work: impl FnOnce(UniqueId) -> T) -> (UniqueId, Child) {
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    let child = Child::fork(|| {
        let id = new_id();
        writer.write_all(&id.to_bytes()).unwrap();
        work(id)
    });
    let mut bytes = [0; UniqueId::BYTES];
    reader.read_exact(&mut bytes).unwrap();
    (UniqueId::from_bytes(&bytes).unwrap(), child)
}

#[test]
fn one_host_needs_no_living_creator() {
    isolated(|| {
        for signal in [Signal::KILL, Signal::STOP] {
            let (id, creator) = id_from_child(drop);
            creator.signal(signal);
            let sizes = on_each(4, |rank| {
                thread::sleep(if rank == 0 { BRIEF / 4 } else { Default::default() });
                join(id, rank, 4, &loopback(), PATIENT).unwrap().exchange(&()).unwrap().len()
            });
            assert_eq!(sizes, [4; 4]);
        }
    });
}

#[test]
fn the_death_of_creator_and_rank_0_reaches_all() {
    isolated(|| {
        // The child must not count on the directory that it inherits.
        new_id();
        let (id, first) = id_from_child(|id| join(id, 0, 24, &on_host(0), PATIENT).unwrap());
        let ranks_of_child = || on_each(12, |index| join(id, 1 + index, 24, &on_host(1), PATIENT).unwrap());
        let many = Child::fork(ranks_of_child);
        let meshes = on_each(11, |index| join(id, 13 + index, 24, &on_host(index % 3), PATIENT).unwrap());
        let departures: Vec<_> = meshes.iter().map(serve_echo).collect();
        drop(first);
        departures.iter().for_each(|departures| assert_eq!(hear(departures, 1), [0]));
        // Some of these have no neighbour that survives.
        drop(many);
        departures.iter().for_each(|departures| assert_eq!(hear(departures, 12), (1..13).collect::<Vec<_>>()));
    });
}

#[test]
fn a_death_ends_a_join_that_waits_for_another_rank() {
    isolated(|| {
        let id = new_id();
        let victim = Child::fork(|| join(id, 2, 4, &on_host(1), PATIENT));
        thread::scope(|scope| {
            let errors = scope.spawn(|| on_each(2, |rank| join(id, rank, 4, &on_host(rank), PATIENT).err()));
            thread::sleep(2 * BRIEF);
            drop(victim);
            assert!(errors.join().unwrap().iter().all(|error| matches!(error, Some(Error::Died(2)))));
        });
    });
}

#[test]
fn a_forked_child_keeps_no_socket_open() {
    isolated(|| {
        let mut meshes = connected(2, 1);
        let (departures, roster) = (serve_echo(&meshes[0]), meshes[0].roster());
        let socket = meshes[1].socket(0, 0).unwrap();
        let _child = Child::fork(|| ());
        drop((socket, meshes.pop()));
        assert_eq!(hear(&departures, 1), [1]);
        assert_eq!(stream(meshes[0].socket(1, 0).unwrap()).read(&mut [0]).unwrap(), 0);
        eventually("the peer has left", || roster.all_peers_left());
    });
}
