// The fold loop for bandwidth: whole, aligned 16-byte packs, with up to eight loads in flight in each thread.
#pragma once

#include "accumulator.h"
#include "hunk.h"

namespace anyccl {

template <u32 Packs>
ANYCCL_INLINE void loadHunk(Hunk<16, Packs> hunk, u32 operand, u64 (&words)[Packs][2]) {
  const Address base = block().address[hunk.first_operand + operand];
  ANYCCL_UNROLL
  for (u32 p = 0; p < Packs; p++) {
    // Past the end a thread loads the last pack again: a branch here would stop the loads from overlapping.
    const Pack pack = loadPack(base, smaller(hunk.offset(p), hunk.end - 16));
    words[p][0] = pack.low;
    words[p][1] = pack.high;
  }
}

template <u32 Packs>
ANYCCL_INLINE void storeHunk(Hunk<16, Packs> hunk, u32 operand, const u64 (&words)[Packs][2]) {
  const Address base = block().address[hunk.first_operand + operand];
  ANYCCL_UNROLL
  for (u32 p = 0; p < Packs; p++) {
    if (hunk.has(p)) storePack(base, hunk.offset(p), {words[p][0], words[p][1]});
  }
}

// Leaves each fold's last `bytes % 16` bytes to `foldWords`.
template <class T>
ANYCCL_OUTLINED void foldPacks(PackedJob packed) {
  const Job job = unpack(packed);
  constexpr u32 kPacks = T::kPacks;
  using H = Hunk<16, kPacks>;
  const u32 sources = job.sources;
  forEachHunk<H>(job, [&](H hunk) {
    hunk.end &= ~15u;
    if (hunk.end <= hunk.start) return true;
    u64 words[kPacks][2];
    loadHunk(hunk, 0, words);
    if constexpr (!kOnlyCopies<T>) {
      u64 next[kPacks][2] = {};
      if (sources > 1) loadHunk(hunk, 1, next);
      // One for each pack, or the compiler would widen a whole hunk at once and run out of registers.
      Accumulator<T, 2> totals[kPacks];
      ANYCCL_UNROLL
      for (u32 p = 0; p < kPacks; p++) totals[p].start(job.reduction, words[p]);
      ANYCCL_NO_UNROLL
      for (u32 s = 2; s <= sources; s++) {
        __builtin_memcpy(words, next, sizeof words);
        if (s < sources) loadHunk(hunk, s, next);
        ANYCCL_UNROLL
        for (u32 p = 0; p < kPacks; p++) totals[p].fold(job.reduction, words[p]);
      }
      ANYCCL_UNROLL
      for (u32 p = 0; p < kPacks; p++) totals[p].finish(job.reduction, words[p]);
    }
    ANYCCL_NO_UNROLL
    for (u32 d = 0; d < job.destinations; d++) storeHunk(hunk, sources + d, words);
    return true;
  });
}

}  // namespace anyccl
