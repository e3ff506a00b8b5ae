//! Hints that start cache lines on their way to this core. They change nothing, and never fault.

pub const LINE_BYTES: usize = 64;

#[inline(always)]
pub fn prefetch(line: *const u8) {
    // SAFETY: it is a hint.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
}

#[inline(always)]
pub fn prefetch_to_write(line: *const u8) {
    // SAFETY: it is a hint, which processors that lack it skip.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
}
