//! Two rings of bytes in a sealed memory file. The peer can write all of it, so nothing read from it is trusted.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{self, MemfdFlags, SealFlags};

use crate::{Error, Result};

const CONTROL_BYTES: usize = 4096;
const MOST_PIECE_BYTES: usize = 64 << 10;

/// Of each ring, as a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(u8);

impl Size {
    const LEAST: Self = Self(14);
    pub const MOST: Self = Self(19);
    const FULL_RINGS: usize = 8;

    /// For a rank that has so many pipes already. Each doubling of their number takes the same memory.
    pub fn after(pipes: usize) -> Self {
        let halvings = usize::BITS - (pipes / Self::FULL_RINGS).leading_zeros();
        Self(Self::MOST.0.saturating_sub(halvings as u8)).max(Self::LEAST)
    }

    pub fn from_byte(byte: u8) -> Option<Self> {
        (Self::LEAST..=Self::MOST).contains(&Self(byte)).then_some(Self(byte))
    }

    pub fn to_byte(self) -> u8 {
        self.0
    }

    fn ring_bytes(self) -> usize {
        1 << self.0
    }

    fn file_bytes(self) -> usize {
        CONTROL_BYTES + 2 * self.ring_bytes()
    }
}

#[repr(C, align(128))]
struct Line(AtomicU64);

/// What the reader or the writer of a ring shows the other.
#[repr(C)]
struct Notice {
    position: Line,
    is_asleep: Line,
}

const _: () = assert!(4 * size_of::<Notice>() <= CONTROL_BYTES);

pub fn create_file(size: Size) -> Result<OwnedFd> {
    let file = fs::memfd_create("anyccl-pipe", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, size.file_bytes() as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// This process's writer and reader.
pub fn map(file: &OwnedFd, is_creator: bool) -> Result<(Cursor, Cursor)> {
    // Touching a page beyond the file's end would kill the process.
    let cannot_shrink = fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
    let bytes = fs::fstat(file)?.st_size;
    let size = (Size::LEAST.0..=Size::MOST.0).map(Size).find(|size| size.file_bytes() as i64 == bytes);
    let size = size.filter(|_| cannot_shrink).ok_or_else(|| Error::invalid("shared memory of the wrong kind"))?;
    let memory = Arc::new(MmapOptions::new().len(size.file_bytes()).map_raw(file)?);
    let cursor = |ring: bool, is_writer| Cursor {
        memory: memory.clone(),
        ring: ring.into(),
        ring_bytes: size.ring_bytes(),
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
    /// A power of two.
    ring_bytes: usize,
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

    /// A long message is published in pieces, so that both ends copy at once.
    pub fn piece_bytes(&self) -> usize {
        MOST_PIECE_BYTES.min(self.ring_bytes / 2)
    }

    /// How many bytes can move. It reads the other end's cache line only if fewer than `wanted` are known to.
    pub fn available(&mut self, wanted: usize) -> Result<usize> {
        if self.available < wanted {
            let other = self.notice(!self.is_writer).position.0.load(Acquire);
            let limit = other.wrapping_add(if self.is_writer { self.ring_bytes as u64 } else { 0 });
            let available = limit.wrapping_sub(self.position);
            if available > self.ring_bytes as u64 {
                return Err(Error::invalid("a position outside the ring"));
            }
            self.available = available as usize;
        }
        Ok(self.available)
    }

    /// Moves over available bytes. They lie in two runs, of which the second is empty unless they wrap round.
    fn advance(&mut self, bytes: usize) -> [(*mut u8, usize); 2] {
        self.available = self.available.checked_sub(bytes).expect("only available bytes move");
        let start = self.memory.as_mut_ptr().wrapping_add(CONTROL_BYTES + self.ring * self.ring_bytes);
        let offset = self.position as usize & (self.ring_bytes - 1);
        let before_end = bytes.min(self.ring_bytes - offset);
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
        let file = create_file(Size::LEAST).unwrap();
        let ((mut writer, mut reader), mut peer) = (map(&file, true).unwrap(), map(&file, false).unwrap());
        for position in [Size::LEAST.ring_bytes() as u64 + 1, 1 << 32, 1 << 63] {
            (peer.0.position, peer.1.position) = (position, position);
            assert!(!peer.0.publish() && !peer.1.publish());
            assert!(reader.available(1).is_err() && writer.available(1).is_err());
            assert!(!reader.may_sleep(1) && !writer.may_sleep(1));
            assert!(peer.0.publish() && peer.1.publish());
        }
    }

    #[test]
    fn a_rank_s_rings_grow_slowly_with_their_number() {
        let mebibytes = |pipes| (0..pipes).map(|before| Size::after(before).ring_bytes()).sum::<usize>() >> 20;
        assert_eq!([2, 8, 16, 128, 256].map(mebibytes), [1, 4, 6, 12, 14]);
        assert_eq!(Size::after(usize::MAX), Size::LEAST);
    }

    #[test]
    fn a_file_of_another_size_or_that_could_shrink_is_refused() {
        let odd_sizes = [0, Size::MOST.file_bytes() - 1, Size(5).file_bytes(), Size(20).file_bytes()];
        let sealed = odd_sizes.map(|bytes| (bytes, SealFlags::SHRINK));
        for (bytes, seals) in sealed.into_iter().chain([(Size::MOST.file_bytes(), SealFlags::GROW)]) {
            let file = fs::memfd_create("test", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap();
            fs::ftruncate(&file, bytes as u64).unwrap();
            fs::fcntl_add_seals(&file, seals).unwrap();
            assert!(map(&file, false).is_err());
        }
    }
}
