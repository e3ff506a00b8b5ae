// The LL encoding: 8 bytes of data become 16, with the message's number in each indivisible half.
#pragma once

#include "link.h"
#include "word.h"

namespace anyccl {

template <u32 Words>
struct Packets : Plain<Words> {
  using H = Hunk<8, Words>;
  static constexpr u32 kPacks = Words;

  // Each thread waits for its own packets.
  ANYCCL_INLINE static bool isSoForAny(bool condition) { return condition; }
  ANYCCL_INLINE static void join() {}

  // Past the end, the last packet again.
  ANYCCL_INLINE static void load(Address base, H hunk, bool is_wanted, Pack (&packets)[Words]) {
    ANYCCL_UNROLL
    for (u32 w = 0; w < Words; w++)
      packets[w] = loadPack(base, 2 * smaller(hunk.offset(w), (hunk.end - 1) & ~7u), is_wanted);
  }

  ANYCCL_INLINE static bool lacks(u32 message, const Pack (&packets)[Words]) {
    u32 difference = 0;
    ANYCCL_UNROLL
    for (const Pack& packet : packets)
      difference |= (u32(packet.low >> 32) ^ message) | (u32(packet.high >> 32) ^ message);
    return difference != 0;
  }

  ANYCCL_INLINE static void decode(const Pack (&packets)[Words], u64 (&words)[Words]) {
    ANYCCL_UNROLL
    for (u32 w = 0; w < Words; w++) words[w] = u32(packets[w].low) | packets[w].high << 32;
  }

  ANYCCL_INLINE static void write(Port port, H hunk, const u64 (&words)[Words]) {
    const u64 flag = flagOf(port.message);
    ANYCCL_UNROLL
    for (u32 w = 0; w < Words; w++) {
      if (hunk.has(w)) storePack(port.address, 2 * hunk.offset(w), {flag | u32(words[w]), flag | words[w] >> 32});
    }
  }
};

}  // namespace anyccl
