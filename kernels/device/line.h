// The LL128 encoding: 120 bytes of data and a flag make a line, which eight neighbouring threads move at once. Each has
// two words of it, and the last thread's second is the flag. The warp stays together throughout.
#pragma once

#include "link.h"
#include "word.h"

namespace anyccl {

template <u32 Count>
class Lines {
  static constexpr u32 kThreads = kLineBytes / sizeof(Pack);

 public:
  using H = Hunk<kLineDataBytes / kThreads, Count>;
  static constexpr u32 kWords = 2 * Count, kPacks = Count;

  ANYCCL_INLINE static bool involvesThread(H) { return true; }

  ANYCCL_INLINE static u32 offset(H hunk, u32 word) {
    return word % 2 == 1 && holdsFlag() ? hunk.end : number(hunk, word / 2) * kLineDataBytes + inLine() + word % 2 * 8;
  }

  ANYCCL_INLINE static bool isSoForAny(bool condition) { return warpAny(condition); }
  // Before a row of loads.
  ANYCCL_INLINE static void join() { joinWarp(); }

  // Past the end, the last line again.
  ANYCCL_INLINE static void load(Address base, H hunk, bool is_wanted, Pack (&packs)[Count]) {
    ANYCCL_UNROLL
    for (u32 l = 0; l < Count; l++)
      packs[l] = loadLine(base, smaller(number(hunk, l), last(hunk)) * kLineBytes + inLine(), is_wanted);
  }

  ANYCCL_INLINE static bool lacks(u32 message, const Pack (&packs)[Count]) {
    u64 difference = 0;
    ANYCCL_UNROLL
    for (const Pack& pack : packs) difference |= pack.high ^ flagOf(message);
    return holdsFlag() && difference != 0;
  }

  ANYCCL_INLINE static void decode(const Pack (&packs)[Count], u64 (&words)[kWords]) {
    ANYCCL_UNROLL
    for (u32 w = 0; w < kWords; w++) words[w] = w % 2 == 0 ? packs[w / 2].low : packs[w / 2].high;
  }

  ANYCCL_INLINE static void write(Port port, H hunk, const u64 (&words)[kWords]) {
    const u64 flag = flagOf(port.message);
    ANYCCL_UNROLL
    for (u32 l = 0; l < Count; l++) {
      const Pack pack = {words[2 * l], holdsFlag() ? flag : words[2 * l + 1]};
      storeLine(port.address, number(hunk, l) * kLineBytes + inLine(), pack, number(hunk, l) <= last(hunk));
    }
  }

 private:
  ANYCCL_INLINE static u32 inLine() { return indexInWarp() % kThreads * sizeof(Pack); }
  ANYCCL_INLINE static bool holdsFlag() { return inLine() + sizeof(Pack) == kLineBytes; }

  // Among the lines of the fold.
  ANYCCL_INLINE static u32 number(H hunk, u32 line) { return hunk.start / kLineDataBytes + H::place(line) / kThreads; }
  ANYCCL_INLINE static u32 last(H hunk) { return (hunk.end - 1) / kLineDataBytes; }
};

}  // namespace anyccl
