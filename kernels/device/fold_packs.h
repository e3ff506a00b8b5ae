// The fold loop for bandwidth: whole, aligned 16-byte packs, with up to eight loads in flight in each thread.
#pragma once

#include "accumulator.h"
#include "hunk.h"

namespace anyccl {

template <u32 Packs>
ANYCCL_INLINE void loadHunk(Hunk<16, Packs> hunk, u32 operand, u64 (&words)[2 * Packs]) {
  const Address base = block().address[hunk.first_operand + operand];
  ANYCCL_UNROLL
  for (u32 p = 0; p < Packs; p++) {
    // Past the end a thread loads the last pack again: a branch here would stop the loads from overlapping.
    const Pack pack = loadPack(base, smaller(hunk.offset(p), hunk.end - 16));
    words[2 * p] = pack.low;
    words[2 * p + 1] = pack.high;
  }
}

template <u32 Packs>
ANYCCL_INLINE void storeHunk(Hunk<16, Packs> hunk, u32 operand, const u64 (&words)[2 * Packs]) {
  const Address base = block().address[hunk.first_operand + operand];
  ANYCCL_UNROLL
  for (u32 p = 0; p < Packs; p++) {
    if (hunk.has(p)) storePack(base, hunk.offset(p), {words[2 * p], words[2 * p + 1]});
  }
}

// Leaves each fold's last `bytes % 16` bytes to `foldWords`.
template <class T, u32 Sources>
ANYCCL_OUTLINED void foldPacks(PackedJob packed) {
  const Job job = unpack(packed);
  constexpr u32 kPacks = T::kPacks;
  using H = Hunk<16, kPacks>;
  const u32 sources = Sources == kMany ? job.sources : Sources;
  forEachHunk<H>(job, [&](H hunk) {
    hunk.end &= ~15u;
    if (hunk.end <= hunk.start) return true;
    u64 words[2 * kPacks];
    loadHunk(hunk, 0, words);
    if constexpr (Sources != 1) {
      u64 next[2 * kPacks] = {};
      if (sources > 1) loadHunk(hunk, 1, next);
      Accumulator<T, 2 * kPacks> total(job.reduction);
      total.start(words);
      ANYCCL_NO_UNROLL
      for (u32 s = 2; s <= sources; s++) {
        ANYCCL_UNROLL
        for (u32 w = 0; w < 2 * kPacks; w++) words[w] = next[w];
        if (s < sources) loadHunk(hunk, s, next);
        total.fold(words);
      }
      total.finish(words);
    }
    ANYCCL_NO_UNROLL
    for (u32 d = 0; d < job.destinations; d++) storeHunk(hunk, sources + d, words);
    return true;
  });
}

}  // namespace anyccl
