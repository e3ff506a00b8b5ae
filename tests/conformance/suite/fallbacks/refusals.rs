//! One of two processes is refused some system calls. It works, or that one gets an error that says why, and the other
//! does not hang.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use anyccl::{Communicator, Config, Device, Op, Operation, Seat, UniqueId};
use anyhow::{Result, ensure};
use itertools::iproduct;

use crate::platform::{Child, Platform};
use crate::support::*;

run_on!([cpu]: shared_memory_or_threads_are_refused);
run_on!([cpu, gpus]: copies_between_processes_may_be_forbidden);

/// What two ranks reach each other through.
#[derive(Clone, Copy, Debug)]
enum Link {
    Island,
    /// Between a GPU and a CPU.
    SharedMemory,
    Network(&'static str),
}

impl Link {
    fn all(platform: Platform) -> impl Iterator<Item = Self> + Clone {
        let pipe = (!platform.is_cpu()).then_some(Self::SharedMemory);
        [Self::Island, Self::Network("socket"), Self::Network("libfabric:tcp")].into_iter().chain(pipe)
    }

    fn setup(self, platform: Platform, rank: usize) -> (Device, Config) {
        let config = if let Self::Network(transport) = self { on_host(over(transport), rank) } else { loopback() };
        (if matches!(self, Self::SharedMemory) && rank == 1 { Device::HOST } else { platform.device(rank) }, config)
    }
}

/// A communicator's whole life. A wrong result panics.
fn live(seat: Seat, (device, config): (Device, Config), give_up: impl Fn() -> bool) -> anyccl::Result<()> {
    let communicator = Communicator::join(device, seat, &config, give_up)?;
    let mut buffer = communicator.buffer::<i32>(9000)?;
    buffer.write(0, &[3; 9000])?;
    communicator.run(sum(&mut buffer))?;
    assert_all(&buffer, 6);
    Ok(())
}

/// Two processes, one of which is the victim.
struct Pair {
    platform: Platform,
    /// Once it has been used, it needs nothing more.
    control: Communicator,
    peer: Option<Child>,
}

impl Pair {
    fn new(platform: Platform) -> Result<Self> {
        let (control, peer) = with_peer_process_as(|_| Ok((Device::HOST, loopback())))?;
        Ok(Self { platform, control, peer })
    }

    /// `deprive` runs the life of the rank `victim`. Returns whether that has worked; if not, its error has some of
    /// the `words`.
    fn attempt(
        &self,
        link: Link,
        victim: usize,
        words: &[&str],
        deprive: impl FnOnce(&(dyn Fn() -> anyccl::Result<()> + Sync)) -> anyccl::Result<()>,
    ) -> Result<bool> {
        let (rank, mut id) = (self.control.rank(), UniqueId::local()?.to_bytes());
        self.control.run(Operation::broadcast_in_place(&mut id[..], 1 - victim))?;
        let (seat, is_over) = (Seat::new(UniqueId::from_bytes(&id)?, rank, 2)?, AtomicBool::new(false));
        let setup = link.setup(self.platform, rank);
        let own_life = || live(seat, setup.clone(), || is_over.load(SeqCst));
        let mut failures = [0u8];
        thread::scope(|scope| {
            let other = (rank != victim).then(|| scope.spawn(own_life));
            if let Some(Err(error)) = (rank == victim).then(|| deprive(&own_life)) {
                let error = error.to_string();
                ensure!(words.iter().any(|words| error.contains(words)), "over {link:?}, rank {rank} got: {error}");
                failures = [1];
            }
            let told = self.control.run(Operation::all_reduce_in_place(&mut failures[..], Op::Sum));
            // A rank that has failed before it could call anyone is waited for.
            is_over.store(true, SeqCst);
            let outcome = other.map_or(Ok(()), |other| other.join().unwrap());
            told.and(if failures == [0] { outcome } else { Ok(()) })?;
            Ok(failures == [0])
        })
    }

    fn finish(self) -> Result<()> {
        self.peer.map_or(Ok(()), Child::passes)
    }
}

/// Runs `life` on a thread in which, and in whose offspring, these system calls fail.
fn refusing<R: Send>(calls: &[libc::c_long], errno: i32, life: impl Fn() -> R + Sync) -> R {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let refusal = |&call: &_| {
        [
            step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        ]
    };
    let load_number = step(libc::BPF_LD | libc::BPF_ABS, 0, 0);
    let allow = step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW);
    let steps: Vec<_> = [load_number].into_iter().chain(calls.iter().flat_map(refusal)).chain([allow]).collect();
    let confined = |()| {
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_ptr().cast_mut() };
        rustix::thread::set_no_new_privs(true).unwrap();
        // SAFETY: the kernel copies the program.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) }, 0);
        life()
    };
    side_by_side([()], confined).remove(0)
}

fn copies_between_processes_may_be_forbidden(platform: Platform) -> Result<()> {
    let calls = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev, libc::SYS_ptrace, libc::SYS_pidfd_getfd];
    let pair = Pair::new(platform)?;
    for (link, victim) in iproduct!(Link::all(platform), 0..2) {
        assert!(pair.attempt(link, victim, &[], |life| refusing(&calls, libc::EPERM, life))?);
    }
    pair.finish()
}

fn shared_memory_or_threads_are_refused(platform: Platform) -> Result<()> {
    let refusals = [
        (&[libc::SYS_memfd_create][..], libc::ENOMEM, "Cannot allocate memory"),
        (&[libc::SYS_ftruncate], libc::ENOSPC, "No space left"),
        (&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN, "Resource temporarily unavailable"),
    ];
    let pair = Pair::new(platform)?;
    for ((calls, errno, words), link, victim) in iproduct!(refusals, Link::all(platform).take(2), 0..2) {
        assert!(!pair.attempt(link, victim, &[words], |life| refusing(calls, errno, life))?);
    }
    pair.finish()
}
