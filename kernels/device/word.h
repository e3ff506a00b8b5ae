// Accesses to the 8-byte words of an operand that has any alignment and any length. None strays outside it.
#pragma once

#include "hunk.h"

namespace anyccl {

// The word at `address`, with the last of its `bytes` in place of those beyond: a branch would stop the loads from
// overlapping.
ANYCCL_INLINE u64 loadBytes(Address address, u32 bytes) {
  u8 loaded[8];
  ANYCCL_UNROLL
  for (u32 at = 0; at < 8; at++) loaded[at] = loadRelaxed<u8>(address + smaller(at, bytes - 1));
  u64 word = 0;
  ANYCCL_UNROLL
  for (u32 at = 0; at < 8; at++) word |= u64(loaded[at]) << 8 * at;
  return word;
}

// The two aligned words that hold the one at `offset`. Only `takeWord` waits for them, so several can be in flight.
ANYCCL_INLINE Pack requestWord(Address base, u32 offset, u32 end) {
  const u32 skew = base % 8;
  Pack pair = {};
  if (skew == 0 ? offset + 8 <= end : offset >= 8 && offset + 16 <= end) {
    pair.low = loadRelaxed<u64>(base - skew + offset);
    if (skew != 0) pair.high = loadRelaxed<u64>(base - skew + offset + 8);
  } else if (offset < end) {
    const u64 word = loadBytes(base + offset, end - offset);
    pair = {word << 8 * skew, word >> 1 >> (63 - 8 * skew)};
  }
  return pair;
}

ANYCCL_INLINE u64 takeWord(u32 skew, Pack pair) { return pair.low >> 8 * skew | pair.high << 1 << (63 - 8 * skew); }

// In the widest pieces that address and length allow: four at most.
ANYCCL_INLINE void storeWord(Address base, u32 offset, u32 end, u64 word) {
  if (base % 8 == 0 && offset + 8 <= end) return storeRelaxed<u64>(base + offset, word);
  ANYCCL_NO_UNROLL
  for (end = smaller(end, offset + 8); offset < end;) {
    const Address address = base + offset;
    const u32 bytes = address % 4 == 0 && offset + 4 <= end ? 4 : address % 2 == 0 && offset + 2 <= end ? 2 : 1;
    if (bytes == 4) storeRelaxed<u32>(address, u32(word));
    if (bytes == 2) storeRelaxed<u16>(address, u16(word));
    if (bytes == 1) storeRelaxed<u8>(address, u8(word));
    offset += bytes;
    word >>= 8 * bytes;
  }
}

// An encoding says which words of a hunk a thread has. In this one, Simple's, a message is just those words.
template <u32 Words>
struct Plain {
  using H = Hunk<8, Words>;
  static constexpr u32 kWords = Words;

  ANYCCL_INLINE static bool involvesThread(H hunk) { return hunk.has(0); }
  ANYCCL_INLINE static u32 offset(H hunk, u32 word) { return hunk.offset(word); }
};

// A read of a thread's words from plain memory, in two halves, so that others can be in flight with it.
template <class Encoding>
class PlainRead {
 public:
  ANYCCL_INLINE void begin(Address base, typename Encoding::H hunk) {
    skew_ = base % 8;
    ANYCCL_UNROLL
    for (u32 w = 0; w < Encoding::kWords; w++) pairs_[w] = requestWord(base, Encoding::offset(hunk, w), hunk.end);
  }

  ANYCCL_INLINE void complete(u64 (&words)[Encoding::kWords]) const {
    ANYCCL_UNROLL
    for (u32 w = 0; w < Encoding::kWords; w++) words[w] = takeWord(skew_, pairs_[w]);
  }

 private:
  u32 skew_ = 0;
  Pack pairs_[Encoding::kWords] = {};
};

template <class Encoding>
ANYCCL_INLINE void writePlain(Address base, typename Encoding::H hunk, const u64 (&words)[Encoding::kWords]) {
  ANYCCL_UNROLL
  for (u32 w = 0; w < Encoding::kWords; w++) storeWord(base, Encoding::offset(hunk, w), hunk.end, words[w]);
}

}  // namespace anyccl
