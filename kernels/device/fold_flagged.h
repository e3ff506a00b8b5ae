// The fold loop for latency: steps with messages whose data carries its own flags, in the encoding of LL or LL128.
#pragma once

#include "accumulator.h"
#include "fault.h"
#include "word.h"

namespace anyccl {

ANYCCL_INLINE u32 lowestBit(u32 bits) { return bits & (0 - bits); }

ANYCCL_INLINE u32 placeOfLowestBit(u32 bits) { return __builtin_popcount(lowestBit(bits) - 1); }

// Reads those of `sources` that have a bit in `flagged`. Each poll asks for all of them at once, so the last to arrive
// costs one trip to memory. False after a fault.
template <class Encoding, u32 Sources>
ANYCCL_INLINE bool awaitWords(typename Encoding::H hunk, const Port* sources, u32 flagged,
                              u64 (&words)[Sources][Encoding::kWords]) {
  Pack packs[Sources][Encoding::kPacks];
  bool is_sound = true;
  for (Patience patience;;) {
    Address bases[Sources];
    ANYCCL_UNROLL
    for (u32 s = 0; s < Sources; s++) bases[s] = sources[s].address;
    Encoding::join();
    ANYCCL_UNROLL
    for (u32 s = 0; s < Sources; s++) Encoding::load(bases[s], hunk, flagged >> s & 1, packs[s]);
    // Without a branch between the loads and the tests, ptxas would put each test straight after its load.
    if (flagged == 0) break;
    u32 lacking = 0;
    ANYCCL_UNROLL
    for (u32 s = 0; s < Sources; s++) lacking |= u32(Encoding::lacks(sources[s].message, packs[s])) << s;
    lacking &= flagged;
    if (!Encoding::isSoForAny(lacking != 0)) break;
    if (!patience.isTimeToLook()) continue;
    const u32 fault = lacking != 0 ? patience.lookFor(sources[placeOfLowestBit(lacking)].peer) : 0;
    if (fault != 0) block().fault_in_fold = fault;
    is_sound = !Encoding::isSoForAny(fault != 0);
    if (!is_sound) break;
  }
  ANYCCL_UNROLL
  for (u32 s = 0; s < Sources; s++) Encoding::decode(packs[s], words[s]);
  return is_sound;
}

// Sources that are read together, with a bit for each. At most one is plain memory, which keeps the code short.
struct Run {
  u32 flagged = 0, plain;

  // The longest that `sources` begin with, of up to `most`.
  ANYCCL_INLINE Run(const Port* sources, u32 most) {
    ANYCCL_UNROLL
    for (u32 s = 0; s < kMostTogether; s++) flagged |= u32(sources[s].is_flagged != 0) << s;
    const u32 all = (1 << smaller(most, kMostTogether)) - 1, plains = all & ~flagged;
    plain = lowestBit(plains);
    flagged &= all & (lowestBit(plains - plain) - 1);
  }

  ANYCCL_INLINE u32 count() const { return __builtin_popcount(flagged | plain); }
};

// False after a fault, here and below.
template <class T, class Encoding>
ANYCCL_INLINE bool reduceFlagged(Job job, typename Encoding::H hunk, u64 (&result)[Encoding::kWords]) {
  constexpr u32 kWords = Encoding::kWords;
  Accumulator<T, kWords> total;
  bool is_sound = true;
  ANYCCL_NO_UNROLL
  for (u32 first = 0; first < job.sources && is_sound;) {
    const Port* sources = block().ports + hunk.first_operand + first;
    const Run run(sources, job.sources - first);
    PlainRead<Encoding> read;
    if (run.plain != 0) read.begin(sources[placeOfLowestBit(run.plain)].address, hunk);
    u64 words[kMostTogether][kWords], plain[kWords];
    is_sound = awaitWords<Encoding>(hunk, sources, run.flagged, words);
    read.complete(plain);
    ANYCCL_UNROLL
    for (u32 i = 0; i < kMostTogether * kWords; i++) {
      words[i / kWords][i % kWords] = run.plain == 1u << i / kWords ? plain[i % kWords] : words[i / kWords][i % kWords];
    }
    total.take(job.reduction, first == 0, run.count(), words);
    first += run.count();
  }
  total.finish(job.reduction, result);
  return is_sound;
}

template <class Encoding>
ANYCCL_INLINE bool readFlagged(typename Encoding::H hunk, u64 (&words)[1][Encoding::kWords]) {
  const Port& source = block().ports[hunk.first_operand];
  if (source.is_flagged) return awaitWords<Encoding>(hunk, &source, 1, words);
  PlainRead<Encoding> read;
  read.begin(source.address, hunk);
  read.complete(words[0]);
  return true;
}

template <class T, class Encoding>
ANYCCL_OUTLINED void foldFlagged(PackedJob packed) {
  using H = typename Encoding::H;
  const Job job = unpack(packed);
  forEachHunk<H>(job, [&](H hunk) {
    if (!Encoding::involvesThread(hunk)) return true;
    u64 words[1][Encoding::kWords] = {};  // To ptxas, a register that some path leaves unset is live everywhere.
    if constexpr (kOnlyCopies<T>) {
      if (!readFlagged<Encoding>(hunk, words)) return false;
    } else if (!reduceFlagged<T, Encoding>(job, hunk, words[0])) {
      return false;
    }
    forEachDestination(job, hunk.first_operand, [&](Port port) {
      port.is_flagged ? Encoding::write(port, hunk, words[0]) : writePlain<Encoding>(port.address, hunk, words[0]);
    });
    return true;
  });
}

}  // namespace anyccl
