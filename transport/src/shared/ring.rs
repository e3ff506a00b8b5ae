//! Two rings of bytes in a sealed memory file. The peer can write all of it, so nothing read from it is trusted.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use memmap2::MmapRaw;
use rustix::fs::{self, MemfdFlags, SealFlags};

use crate::{Error, Result};

const RING_BYTES: usize = 512 << 10;
const CONTROL_BYTES: usize = 4096;
const FILE_BYTES: usize = CONTROL_BYTES + 2 * RING_BYTES;

#[repr(C, align(128))]
struct Line(AtomicU64);

/// What the reader or the writer of a ring shows the other.
#[repr(C)]
struct Notice {
    position: Line,
    is_asleep: Line,
}

pub fn create_file() -> Result<OwnedFd> {
    let file = fs::memfd_create("anyccl-pipe", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, FILE_BYTES as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// This process's writer and reader.
pub fn map(file: &OwnedFd, is_creator: bool) -> Result<(Cursor, Cursor)> {
    // Touching a page beyond the file's end would kill the process.
    let cannot_shrink = fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
    if !cannot_shrink || fs::fstat(file)?.st_size != FILE_BYTES as i64 {
        return Err(Error::invalid("shared memory of the wrong kind"));
    }
    let memory = Arc::new(MmapRaw::map_raw(file)?);
    let cursor = |ring: bool, is_writer| Cursor {
        memory: memory.clone(),
        ring: ring.into(),
        is_writer,
        position: 0,
        available: 0,
    };
    Ok((cursor(is_creator, true), cursor(!is_creator, false)))
}

/// The writing or the reading end of a ring.
pub struct Cursor {
    memory: Arc<MmapRaw>,
    ring: usize,
    is_writer: bool,
    position: u64,
    /// Room to write or bytes to read, as last seen.
    available: usize,
}

impl Cursor {
    fn notice(&self, of_writer: bool) -> &Notice {
        // SAFETY: the mapping is aligned and starts with four notices, for which any bits are valid.
        unsafe { &*self.memory.as_ptr().cast::<Notice>().add(2 * self.ring + usize::from(of_writer)) }
    }

    /// How many bytes can move. It reads the other end's cache line only if fewer than `wanted` are known to.
    pub fn available(&mut self, wanted: usize) -> Result<usize> {
        if self.available < wanted {
            let other = self.notice(!self.is_writer).position.0.load(Acquire);
            let limit = other.wrapping_add(if self.is_writer { RING_BYTES as u64 } else { 0 });
            let available = limit.wrapping_sub(self.position);
            if available > RING_BYTES as u64 {
                return Err(Error::invalid("a position outside the ring"));
            }
            self.available = available as usize;
        }
        Ok(self.available)
    }

    /// Moves over available bytes. They lie in two runs, of which the second is empty unless they wrap round.
    fn advance(&mut self, bytes: usize) -> [(*mut u8, usize); 2] {
        self.available = self.available.checked_sub(bytes).expect("only available bytes move");
        let start = self.memory.as_mut_ptr().wrapping_add(CONTROL_BYTES + self.ring * RING_BYTES);
        let offset = self.position as usize % RING_BYTES;
        let before_end = bytes.min(RING_BYTES - offset);
        self.position = self.position.wrapping_add(bytes as u64);
        [(start.wrapping_add(offset), before_end), (start, bytes - before_end)]
    }

    /// # Safety
    /// `from` must be valid for `bytes`.
    pub unsafe fn write(&mut self, mut from: *const u8, bytes: usize) {
        for (run, bytes) in self.advance(bytes) {
            // SAFETY: the run is within the ring, and the caller vouches for the rest.
            unsafe { run.copy_from_nonoverlapping(from, bytes) };
            from = from.wrapping_add(bytes);
        }
    }

    /// # Safety
    /// `into` must be writable for `bytes`.
    pub unsafe fn read(&mut self, mut into: *mut u8, bytes: usize) {
        for (run, bytes) in self.advance(bytes) {
            // SAFETY: the run is within the ring, and the caller vouches for the rest.
            unsafe { run.copy_to_nonoverlapping(into, bytes) };
            into = into.wrapping_add(bytes);
        }
    }

    /// Shows the other end how far this one has come. True if that end must be woken.
    pub fn publish(&self) -> bool {
        self.notice(self.is_writer).position.0.store(self.position, Release);
        // Pairs with the fence in `may_sleep`: either that sees the position, or this sees the flag.
        fence(SeqCst);
        let is_asleep = &self.notice(!self.is_writer).is_asleep.0;
        is_asleep.load(Relaxed) != 0 && is_asleep.swap(0, Relaxed) != 0
    }

    /// Asks to be woken. False if `wanted` bytes can move already.
    pub fn may_sleep(&mut self, wanted: usize) -> bool {
        self.notice(self.is_writer).is_asleep.0.store(1, Relaxed);
        fence(SeqCst);
        self.available(wanted).is_ok_and(|available| available < wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_outside_the_ring_are_refused() {
        let file = create_file().unwrap();
        let ((mut writer, mut reader), mut peer) = (map(&file, true).unwrap(), map(&file, false).unwrap());
        for position in [RING_BYTES as u64 + 1, 1 << 32, 1 << 63] {
            (peer.0.position, peer.1.position) = (position, position);
            assert!(!peer.0.publish() && !peer.1.publish());
            assert!(reader.available(1).is_err() && writer.available(1).is_err());
            assert!(!reader.may_sleep(1) && !writer.may_sleep(1));
            assert!(peer.0.publish() && peer.1.publish());
        }
    }

    #[test]
    fn a_file_that_is_short_or_could_shrink_is_refused() {
        for (bytes, seals) in [(FILE_BYTES, SealFlags::GROW), (FILE_BYTES - 1, SealFlags::SHRINK)] {
            let file = fs::memfd_create("test", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap();
            fs::ftruncate(&file, bytes as u64).unwrap();
            fs::fcntl_add_seals(&file, seals).unwrap();
            assert!(map(&file, false).is_err());
        }
    }
}
