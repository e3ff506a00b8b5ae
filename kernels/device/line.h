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
  static constexpr u32 kWords = 2 * Count;
  static constexpr bool kHasFlags = true;

  ANYCCL_INLINE static bool involvesThread(H) { return true; }

  ANYCCL_INLINE static u32 offset(H hunk, u32 word) {
    return word % 2 == 1 && holdsFlag() ? hunk.end : number(hunk, word / 2) * kLineDataBytes + inLine() + word % 2 * 8;
  }

  ANYCCL_INLINE static void request(H hunk, u32 operand, Pack (&packs)[kWords]) {
    ANYCCL_UNROLL
    for (u32 l = 0; l < Count; l++) packs[l] = load(hunk, operand, l);
  }

  // False after a fault.
  ANYCCL_INLINE static bool await(H hunk, u32 operand, const Pack (&packs)[kWords], u64 (&words)[kWords]) {
    Block& b = block();
    const u64 flag = flagOf(b.message[operand]);
    ANYCCL_UNROLL
    for (u32 l = 0; l < Count; l++) {
      Pack pack = packs[l];
      for (Patience patience; warpAny(holdsFlag() && pack.high != flag); pack = load(hunk, operand, l)) {
        const u32 fault = patience.spend(b.peer[operand]);
        if (fault != 0) b.fault_in_fold = fault;
        if (warpAny(fault != 0)) return false;
      }
      words[2 * l] = pack.low;
      words[2 * l + 1] = pack.high;
    }
    return true;
  }

  ANYCCL_INLINE static void write(H hunk, u32 operand, const u64 (&words)[kWords]) {
    const Address base = block().address[operand];
    const u64 flag = flagOf(block().message[operand]);
    ANYCCL_UNROLL
    for (u32 l = 0; l < Count; l++) {
      const Pack pack = {words[2 * l], holdsFlag() ? flag : words[2 * l + 1]};
      storeLine(base, number(hunk, l) * kLineBytes + inLine(), pack, number(hunk, l) <= last(hunk));
    }
  }

 private:
  ANYCCL_INLINE static u32 inLine() { return indexInWarp() % kThreads * sizeof(Pack); }
  ANYCCL_INLINE static bool holdsFlag() { return inLine() + sizeof(Pack) == kLineBytes; }

  // Among the lines of the fold.
  ANYCCL_INLINE static u32 number(H hunk, u32 line) { return hunk.start / kLineDataBytes + H::place(line) / kThreads; }
  ANYCCL_INLINE static u32 last(H hunk) { return (hunk.end - 1) / kLineDataBytes; }

  // Past the end, the last line again.
  ANYCCL_INLINE static Pack load(H hunk, u32 operand, u32 line) {
    return loadLine(block().address[operand], smaller(number(hunk, line), last(hunk)) * kLineBytes + inLine());
  }
};

}  // namespace anyccl
