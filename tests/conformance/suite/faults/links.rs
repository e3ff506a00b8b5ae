//! Links that fail while both their ranks are well.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::fd::{BorrowedFd, RawFd};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyccl::{Communicator, Error, Operation};
use anyhow::{Result, ensure};
use rustix::net::{AddressFamily, sockopt};

use super::job::*;
use crate::platform::{Child, Platform, this_test};
use crate::support::*;

run_on!([cpu, gpu]: a_cut_data_connection_is_an_error);
run_on!([cpu]: shared_memory_that_loses_writes_gives_way_to_tcp);

fn tcp_sockets() -> BTreeSet<RawFd> {
    let open = fs::read_dir("/proc/self/fd").unwrap().filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok());
    // SAFETY: to ask about one that has just been closed does no harm.
    let is_tcp =
        |&file: &RawFd| sockopt::socket_domain(unsafe { BorrowedFd::borrow_raw(file) }) == Ok(AddressFamily::INET);
    open.filter(is_tcp).collect()
}

/// From now on the kernel drops each packet that comes for it, as a firewall would.
fn cut(socket: RawFd) {
    let mut drop_all = libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: 0 };
    let filter = libc::sock_fprog { len: 1, filter: &raw mut drop_all };
    let (value, bytes) = ((&raw const filter).cast(), size_of_val(&filter) as _);
    // SAFETY: the option is of this type, and the kernel copies it.
    unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, bytes) };
}

#[derive(Clone, Copy, Debug)]
enum Traffic {
    /// Both ends have data that is never acknowledged.
    BothWays,
    /// The sender has finished, and is in no call.
    OneWay,
}

fn a_cut_data_connection_is_an_error(platform: Platform) -> Result<()> {
    on_every_route(platform, &[Traffic::BothWays, Traffic::OneWay], |mut job, traffic| {
        if job.config.network.transport.is_none() {
            return Ok(());
        }
        job.config.heartbeat_timeout = Duration::from_secs(1);
        let part = |rank: &Communicator| match (traffic, rank.rank()) {
            (Traffic::BothWays, _) => sum_of(rank, 10),
            (Traffic::OneWay, 0) => rank.run(Operation::send(&filled(rank, 0, 1).unwrap(), 1)),
            (Traffic::OneWay, _) => rank.run(Operation::recv(&mut filled(rank, 0, 1).unwrap(), 0)),
        };
        let (ranks, of_control) = (job.ranks::<2>()?, tcp_sockets());
        on_each(&ranks, |rank| Ok(part(rank)?))?;
        // Over libfabric the pipe's own socket, which has keepalive probes, stays whole.
        // SAFETY: as above.
        let is_probed = |&socket: &RawFd| sockopt::socket_keepalive(unsafe { BorrowedFd::borrow_raw(socket) });
        (&tcp_sockets() - &of_control)
            .into_iter()
            .filter(|it| is_probed(it) == Ok(!job.uses_libfabric()))
            .for_each(cut);
        let started = Instant::now();
        let [first, second] = side_by_side(&ranks, |rank| part(rank).err()).try_into().unwrap();
        assert!(first.is_some() || matches!(traffic, Traffic::OneWay));
        for error in first.into_iter().chain([second.unwrap()]) {
            let text = error.to_string();
            let has_cause = ["for 2s", "timed out"].iter().any(|cause| text.contains(cause));
            assert!(
                matches!(error, Error::Connection(_)) && text.contains("the link from rank") && has_cause,
                "{text}"
            );
        }
        job.show_time("the error", started);
        Ok(())
    })
}

/// As in a sandbox that only pretends to share memory.
const UNSHARING_MMAP: &str = "
    #include <sys/mman.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    void* mmap64(void* at, size_t bytes, int access, int flags, int file, off_t offset) {
      return (void*)syscall(SYS_mmap, at, bytes, access, flags & MAP_SHARED ? flags ^ MAP_SHARED ^ MAP_PRIVATE : flags, file, offset);
    }";

fn shared_memory_that_loses_writes_gives_way_to_tcp(platform: Platform) -> Result<()> {
    const UNSHARED: &str = "ANYCCL_TEST_UNSHARED";

    if env::var_os(UNSHARED).is_some() {
        let log = Log::start()?;
        assert_usable(&pair(platform, &loopback())?)?;
        assert!(log.text().contains("written to shared memory is lost"), "{}", log.text());
        return Ok(());
    }
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let library = folder.path().join("unshare.so");
    let mut compiler = Command::new("cc");
    let mut compiler =
        compiler.args(["-shared", "-fPIC", "-xc", "-", "-o"]).arg(&library).stdin(Stdio::piped()).spawn()?;
    compiler.stdin.take().unwrap().write_all(UNSHARING_MMAP.as_bytes())?;
    ensure!(compiler.wait()?.success(), "the C compiler has failed");
    let mut command = this_test();
    command.env(UNSHARED, "1").env("LD_PRELOAD", &library);
    Child::start(command)?.passes()
}
