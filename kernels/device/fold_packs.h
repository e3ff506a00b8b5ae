// The fold loops for bandwidth: whole, aligned 16-byte packs, with up to eight loads in flight in each thread.
#pragma once

#include "accumulator.h"
#include "hunk.h"

namespace anyccl {

template <u32 Packs>
ANYCCL_INLINE void loadHunk(Hunk<16, Packs> hunk, Address base, u64 (&words)[Packs][2], bool is_wanted = true) {
  ANYCCL_UNROLL
  for (u32 p = 0; p < Packs; p++) {
    // Past the end a thread loads the last pack again: a branch here would stop the loads from overlapping.
    const Pack pack = loadPack(base, smaller(hunk.offset(p), hunk.end - 16), is_wanted);
    words[p][0] = pack.low;
    words[p][1] = pack.high;
  }
}

template <u32 Packs>
ANYCCL_INLINE void storeHunk(Hunk<16, Packs> hunk, Job job, const u64 (&words)[Packs][2]) {
  forEachDestination(job, hunk.first_operand, [&](Port port) {
    ANYCCL_UNROLL
    for (u32 p = 0; p < Packs; p++) {
      if (hunk.has(p)) storePack(port.address, hunk.offset(p), {words[p][0], words[p][1]});
    }
  });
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
    const Port* ports = block().ports + hunk.first_operand;
    u64 words[kPacks][2];
    loadHunk(hunk, ports[0].address, words);
    if constexpr (!kOnlyCopies<T>) {
      u64 next[kPacks][2];
      loadHunk(hunk, ports[1].address, next, sources > 1);
      // One for each pack, or the compiler would widen a whole hunk at once and run out of registers.
      Accumulator<T, 2> totals[kPacks];
      ANYCCL_UNROLL
      for (u32 p = 0; p < kPacks; p++) totals[p].start(job.reduction, words[p]);
      ANYCCL_NO_UNROLL
      for (u32 s = 2; s <= sources; s++) {
        __builtin_memcpy(words, next, sizeof words);
        if (s < sources) loadHunk(hunk, ports[s].address, next);
        ANYCCL_UNROLL
        for (u32 p = 0; p < kPacks; p++) totals[p].fold(job.reduction, words[p]);
      }
      ANYCCL_UNROLL
      for (u32 p = 0; p < kPacks; p++) totals[p].finish(job.reduction, words[p]);
    }
    storeHunk(hunk, job, words);
    return true;
  });
}

// The same for many sources, with one pack of each in flight. A short fold then takes one trip to memory, or to the
// peers, rather than one for each source.
template <class T>
ANYCCL_OUTLINED void foldPacksAcross(PackedJob packed) {
  const Job job = unpack(packed);
  using H = Hunk<16, 1>;
  forEachHunk<H>(job, [&](H hunk) {
    hunk.end &= ~15u;
    if (!hunk.has(0)) return true;
    Accumulator<T, 2> total;
    ANYCCL_NO_UNROLL
    for (u32 first = 0; first < job.sources; first += kMostTogether) {
      const u32 count = smaller(job.sources - first, kMostTogether);
      const Port* sources = block().ports + hunk.first_operand + first;
      Address bases[kMostTogether];
      ANYCCL_UNROLL
      for (u32 s = 0; s < kMostTogether; s++) bases[s] = sources[s].address;
      u64 words[kMostTogether][2];
      ANYCCL_UNROLL
      for (u32 s = 0; s < kMostTogether; s++) {
        const Pack pack = loadPack(bases[s], hunk.offset(0), s < count);
        words[s][0] = pack.low;
        words[s][1] = pack.high;
      }
      total.take(job.reduction, first == 0, count, words);
    }
    u64 result[1][2];
    total.finish(job.reduction, result[0]);
    storeHunk(hunk, job, result);
    return true;
  });
}

}  // namespace anyccl
