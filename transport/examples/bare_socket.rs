//! Times two threads that swap a buffer over loopback TCP and do nothing else: the limit for an all-reduce of two
//! ranks. The arguments are sizes in bytes.

use std::io::{ErrorKind, Read, Result, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Instant;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

fn or_nothing(moved: Result<usize>) -> Result<usize> {
    moved.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}

fn swap(socket: &mut TcpStream, mut ours: &[u8], mut theirs: &mut [u8]) -> Result<()> {
    /// Longer writes fill the caches with data that is still on its way.
    const PIECE_BYTES: usize = 256 << 10;
    while !ours.is_empty() || !theirs.is_empty() {
        if !ours.is_empty() && theirs.len() < ours.len() + 2 * PIECE_BYTES {
            ours = &ours[or_nothing(socket.write(&ours[..ours.len().min(PIECE_BYTES)]))?..];
        }
        if !theirs.is_empty() {
            let read = or_nothing(socket.read(theirs))?;
            theirs = &mut theirs[read..];
        }
    }
    Ok(())
}

/// The median microseconds for each size.
fn run(mut socket: TcpStream, end: usize, sizes: &[usize]) -> Result<Vec<f64>> {
    let (allowed, mut own) = (sched_getaffinity(None)?, CpuSet::new());
    own.set((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).cycle().nth(end).unwrap_or(0));
    sched_setaffinity(None, &own)?;
    socket.set_nodelay(true)?;
    socket.set_nonblocking(true)?;
    let measure = |&bytes: &usize| {
        let (ours, mut theirs, batch) = (vec![1; bytes], vec![1; bytes], if bytes <= 4096 { 100 } else { 1 });
        let mut times = Vec::new();
        for _ in 0..21 {
            swap(&mut socket, &[0], &mut [0])?;
            let started = Instant::now();
            (0..batch).try_for_each(|_| swap(&mut socket, &ours, &mut theirs))?;
            times.push(started.elapsed() / batch);
        }
        times.sort();
        Ok(times[times.len() / 2].as_secs_f64() * 1e6)
    };
    sizes.iter().map(measure).collect()
}

fn main() -> Result<()> {
    let sizes = std::env::args().skip(1).map(|size| size.parse().map_err(std::io::Error::other));
    let sizes: Vec<usize> = sizes.collect::<Result<_>>()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (first, second) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    let times = std::thread::scope(|scope| {
        scope.spawn(|| run(second, 1, &sizes));
        run(first, 0, &sizes)
    })?;
    sizes.iter().zip(times).for_each(|(bytes, time)| println!("{bytes:>12} B {time:>12.2} us"));
    Ok(())
}
