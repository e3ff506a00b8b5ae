// Small kernels, most of which can be told to break one rule.
#include "vendor.h"

using namespace anyccl;

struct Arguments {
  u64 a, b, c, d;
};

static u64 get(Address address) { return loadRelaxed<u64>(address); }
static void put(Address address, u64 value) { storeRelaxed<u64>(address, value); }
static void awaitAtLeast(Address address, u64 value) {
  while (get(address) < value) pause();
}

ANYCCL_KERNEL(store, Arguments, x) { put(x.a, x.b); }
ANYCCL_KERNEL(store_private, Arguments, x) { storePrivate<u64>(x.a, x.b); }
ANYCCL_KERNEL(add, Arguments, x) { put(x.a, get(x.a) + x.b); }
ANYCCL_KERNEL(await, Arguments, x) { awaitAtLeast(x.a, 1); }
ANYCCL_KERNEL(read_shared, Arguments, x) { put(x.a, blockShared<u64>()); }

ANYCCL_KERNEL(describe, Arguments, x) {
#ifdef ANYCCL_INDIRECT_CALL
  put(x.a, 1000 + kWarpSize);
#else
  put(x.a, kWarpSize);
#endif
}

// Each block marks its word from `a` on, then waits for `b`.
ANYCCL_KERNEL(check_in, Arguments, x) {
  put(x.a + 8 * blockX(), 1);
  awaitAtLeast(x.b, 1);
}

// Writes from `a` on the order in which threads ran, counting at `b`.
ANYCCL_KERNEL(take_numbers, Arguments, x) { put(x.a + 8 * fetchAddPrivate(x.b, 1), threadIndex()); }

// Sets `a` if a thread misses its neighbour's write to shared memory. `b` says whether a barrier lies between.
ANYCCL_KERNEL(neighbours, Arguments, x) {
  auto& words = blockShared<u32[kMaxBlockThreads]>();
  words[threadIndex()] = 1;
  if (x.b) blockBarrier();
  if (words[(threadIndex() + 1) % blockThreads()] != 1) put(x.a, 1);
}

ANYCCL_KERNEL(skip_barrier, Arguments, x) {
  if (threadIndex() != 5) blockBarrier();
}

ANYCCL_KERNEL(split_barrier, Arguments, x) {
  if (threadIndex() % 2) {
    blockBarrier();
  } else {
    blockBarrier();
  }
}

ANYCCL_KERNEL(skip_vote, Arguments, x) {
  if (threadIndex() != 5) warpAny(true);
}

ANYCCL_KERNEL(vote, Arguments, x) { put(x.a + 8 * threadIndex(), warpAny(threadIndex() == 0)); }
ANYCCL_KERNEL(assume_warp_32, Arguments, x) { warpUniform(threadIndex() / 32); }

// Fills the lines from `a` on with rising numbers; as lines if `b`, or else as packs.
ANYCCL_KERNEL(fill_lines, Arguments, x) {
  for (u64 number = 1; number <= 100; number++) {
    const Pack pack = {number, number};
    x.b ? storeLine(x.a, 16 * threadIndex(), pack, true) : storePack(x.a, 16 * threadIndex(), pack);
    pause();
    blockBarrier();
  }
}

// Sets `b` on seeing a line that holds two numbers.
ANYCCL_KERNEL(watch_lines, Arguments, x) {
  auto& seen = blockShared<u64[kMaxBlockThreads]>();
  for (bool is_filling = true; is_filling; pause()) {
    const Pack pack = loadLine(x.a, 16 * threadIndex(), true);
    seen[threadIndex()] = pack.low;
    blockBarrier();
    if (pack.high != seen[threadIndex() / 8 * 8]) put(x.b, 1);
    is_filling = seen[0] < 100;
    blockBarrier();
  }
}

ANYCCL_KERNEL(reverse_line, Arguments, x) { storeLine(x.a, 16 * (threadIndex() ^ 7), {}, true); }

// The mailbox at `a` is a flag, an acknowledgement and a word for each thread.
constexpr u64 kMessages = 200;

// `b` and `c` say whether the barrier and the fence precede the flag.
ANYCCL_KERNEL(produce, Arguments, x) {
  for (u64 message = 1; message <= kMessages; message++) {
    put(x.a + 16 + 8 * threadIndex(), message);
    if (x.b) blockBarrier();
    if (threadIndex() == 0) {
      if (x.c) fenceRelease();
      put(x.a, message);
      awaitAtLeast(x.a + 8, message);
    }
    blockBarrier();
  }
}

// Sets `b` on seeing a flag before its data.
ANYCCL_KERNEL(consume, Arguments, x) {
  for (u64 message = 1; message <= kMessages; message++) {
    if (threadIndex() == 0) {
      awaitAtLeast(x.a, message);
      acquireFlag();
    }
    blockBarrier();
    if (get(x.a + 16 + 8 * threadIndex()) != message) put(x.b, 1);
    blockBarrier();
    if (threadIndex() == 0) put(x.a + 8, message);
  }
}
