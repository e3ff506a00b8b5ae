//! Finds data connections that are lost while the control plane, which has other connections, is well.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use rustix::net::sockopt;

/// For a connection that is idle. The peer's kernel answers these probes, however late the peer is, and they give up
/// after twice that silence: only after heartbeats would have.
pub fn probe_after(socket: impl AsFd, silence: Duration) -> rustix::io::Result<()> {
    const PROBES: u32 = 4;
    let in_range = |time: Duration| time.clamp(Duration::from_secs(1), Duration::from_secs(32_767));
    sockopt::set_tcp_keepidle(&socket, in_range(silence))?;
    sockopt::set_tcp_keepintvl(&socket, in_range(silence / PROBES))?;
    sockopt::set_tcp_keepcnt(&socket, PROBES)?;
    sockopt::set_socket_keepalive(&socket, true)
}

/// For one with data to send, which the kernel does not probe and would retry for a quarter of an hour.
/// `TCP_USER_TIMEOUT` will not do, since it also gives up on a peer that is merely late to read.
pub fn is_unanswered_for(socket: impl AsFd, limit: Duration) -> bool {
    const TRIES: u8 = 2;
    // SAFETY: zeros are a valid description, and the kernel fills in no more than its size.
    let info = unsafe {
        let (mut info, mut bytes) = (std::mem::zeroed::<libc::tcp_info>(), size_of::<libc::tcp_info>() as _);
        libc::getsockopt(socket.as_fd().as_raw_fd(), libc::SOL_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut bytes);
        info
    };
    info.tcpi_retransmits.max(info.tcpi_probes) >= TRIES
        && Duration::from_millis(info.tcpi_last_ack_recv.into()) >= limit
}
