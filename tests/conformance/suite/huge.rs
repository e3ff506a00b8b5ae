//! Counts past 2^31 and sizes past 4 GiB, in buffers that are mostly the same few pages over and over.

use std::{ptr, slice};

use anyccl::{Communicator, Op, Operation};
use anyhow::Result;
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu]: no_index_is_cut_to_32_bits);

const WINDOW: usize = 1 << 20;
const BLOCK: usize = (1 << 31) + 77;
const BYTES: usize = 2 * BLOCK;
/// On both sides of each limit, within a block and within the whole.
const MARKS: [usize; 9] = [0, 76, (1 << 31) - 1, 1 << 31, BLOCK - 1, BLOCK, (1 << 32) - 1, 1 << 32, BYTES - 1];

/// `BYTES` bytes. The windows that hold a mark have memory of their own, and all the others share theirs.
struct Sparse(*mut u8);

impl Sparse {
    const MAPPED: usize = BYTES.next_multiple_of(WINDOW);

    fn new() -> Result<Self> {
        let (file, access) = (memfd_create("window", MemfdFlags::CLOEXEC)?, ProtFlags::READ | ProtFlags::WRITE);
        ftruncate(&file, WINDOW as u64)?;
        let unbacked = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel chooses the address.
        let sparse = Self(unsafe { mmap_anonymous(ptr::null_mut(), Self::MAPPED, access, unbacked) }?.cast());
        for window in (0..Self::MAPPED / WINDOW).filter(|&window| MARKS.iter().all(|mark| mark / WINDOW != window)) {
            let flags = MapFlags::SHARED | MapFlags::FIXED | MapFlags::POPULATE;
            // SAFETY: it replaces a part of the new mapping, to which nothing refers yet.
            unsafe { mmap(sparse.0.add(window * WINDOW).cast(), WINDOW, access, flags, &file, 0) }?;
        }
        Ok(sparse)
    }

    fn marked(&mut self, value: impl Fn(usize) -> u8) -> &mut [u8] {
        // SAFETY: it is mapped and borrowed. The bytes that alias are zeros, and only zeros are written to them.
        let bytes = unsafe { slice::from_raw_parts_mut(self.0, BYTES) };
        MARKS.iter().for_each(|&at| bytes[at] = value(at));
        bytes
    }
}

impl Drop for Sparse {
    fn drop(&mut self) {
        // SAFETY: nothing borrows it any more.
        unsafe { munmap(self.0.cast(), Self::MAPPED) }.unwrap();
    }
}

/// What a rank's buffer holds before each call.
fn original(rank: usize, at: usize) -> u8 {
    MARKS.iter().position(|&mark| mark == at).map_or(0, |position| (1 + position + 20 * rank) as u8)
}

fn no_index_is_cut_to_32_bits(platform: Platform) -> Result<()> {
    let pair_with = |zero_copy| {
        let mut config = loopback();
        config.zero_copy = Some(zero_copy);
        pair(platform, &config)
    };
    let (staged, direct) = (pair_with(false)?, pair_with(true)?);
    on_each(&staged, |staged| {
        let (own, mut buffer) = (staged.rank(), Sparse::new()?);
        let mut check =
            |rank: &Communicator, operation: &dyn Fn(&mut [u8]) -> Operation<'_>, wanted: &dyn Fn(usize) -> u8| {
                let bytes = buffer.marked(|at| original(own, at));
                rank.run(operation(bytes))?;
                assert_eq!(MARKS.map(|at| bytes[at]), MARKS.map(wanted));
                anyhow::Ok(())
            };
        let total = |at| original(0, at) + original(1, at);
        check(&direct[own], &|bytes| Operation::all_reduce_in_place(bytes, Op::Sum), &total)?;
        check(staged, &|bytes| Operation::all_gather_in_place(bytes), &|at| original(at / BLOCK, at))?;
        let own_total = |at| if at / BLOCK == own { total(at) } else { original(own, at) };
        check(staged, &|bytes| Operation::reduce_scatter_in_place(bytes, Op::Sum), &own_total)?;
        let transfer: &dyn Fn(&mut [u8]) -> Operation<'_> =
            &|bytes| if own == 0 { Operation::send(&*bytes, 1) } else { Operation::recv(bytes, 0) };
        check(staged, transfer, &|at| original(0, at))
    })
}
