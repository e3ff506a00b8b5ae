//! Stacks for fibers. They come many to a mapping, since a process may have more fibers than mappings.

use corosensei::stack::{Stack, StackPointer};
use memmap2::MmapMut;

const STACK_BYTES: usize = 128 << 10;
const STACKS_PER_MAPPING: usize = 128;
/// Linux 6.13 and later make guard pages without splitting a mapping. On older kernels stacks have none.
const MADV_GUARD_INSTALL: i32 = 102;

pub struct FiberStack {
    top: StackPointer,
    bottom: StackPointer,
}

// SAFETY: the range is aligned, never unmapped and owned by this value. Device code has no recursion, and
// `anyccl-vgpu` bounds its frames when it compiles it, so that it cannot overflow a stack without a guard page.
unsafe impl Stack for FiberStack {
    fn base(&self) -> StackPointer {
        self.top
    }

    fn limit(&self) -> StackPointer {
        self.bottom
    }
}

#[derive(Default)]
pub struct StackPool(Vec<FiberStack>);

impl StackPool {
    pub fn take(&mut self, count: u32) -> Vec<FiberStack> {
        while self.0.len() < count as usize {
            self.grow();
        }
        self.0.split_off(self.0.len() - count as usize)
    }

    pub fn give_back(&mut self, stacks: impl Iterator<Item = FiberStack>) {
        self.0.extend(stacks);
    }

    fn grow(&mut self) {
        let page = rustix::param::page_size();
        // The odd page and the varying tops spread the stacks over the sets of the caches.
        let stride = STACK_BYTES + page;
        let mapping = Box::leak(Box::new(MmapMut::map_anon(stride * STACKS_PER_MAPPING).expect("memory for stacks")));
        for index in 0..STACKS_PER_MAPPING {
            let bottom = mapping.as_mut_ptr() as usize + index * stride;
            // SAFETY: the page belongs to the new mapping and holds nothing.
            unsafe { libc::madvise(bottom as *mut _, page, MADV_GUARD_INSTALL) };
            let pointer = |address| StackPointer::new(address).expect("a mapping is not at zero");
            self.0.push(FiberStack { top: pointer(bottom + stride - index % 16 * 192), bottom: pointer(bottom) });
        }
    }
}
