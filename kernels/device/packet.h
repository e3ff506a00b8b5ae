// The LL encoding: 8 bytes of data become 16, with the message's number in each indivisible half.
#pragma once

#include "link.h"
#include "word.h"

namespace anyccl {

template <u32 Words>
struct Packets : Plain<Words> {
  using H = Hunk<8, Words>;
  static constexpr bool kHasFlags = true;

  ANYCCL_INLINE static void request(H hunk, u32 operand, Pack (&packets)[Words]) {
    ANYCCL_UNROLL
    for (u32 w = 0; w < Words; w++) {
      if (hunk.has(w)) packets[w] = loadPack(block().address[operand], 2 * hunk.offset(w));
    }
  }

  // False after a fault.
  ANYCCL_INLINE static bool await(H hunk, u32 operand, const Pack (&packets)[Words], u64 (&words)[Words]) {
    Block& b = block();
    const u32 message = b.message[operand];
    ANYCCL_UNROLL
    for (u32 w = 0; w < Words; w++) {
      Pack packet = packets[w];  // Polling into the array would keep it on the stack.
      for (Patience patience; hunk.has(w) && (packet.low >> 32 != message || packet.high >> 32 != message);) {
        if (u32 fault = patience.spend(b.peer[operand])) {
          b.fault_in_fold = fault;
          return false;
        }
        packet = loadPack(b.address[operand], 2 * hunk.offset(w));
      }
      words[w] = u32(packet.low) | packet.high << 32;
    }
    return true;
  }

  ANYCCL_INLINE static void write(H hunk, u32 operand, const u64 (&words)[Words]) {
    const Address base = block().address[operand];
    const u64 flag = flagOf(block().message[operand]);
    ANYCCL_UNROLL
    for (u32 w = 0; w < Words; w++) {
      if (hunk.has(w)) storePack(base, 2 * hunk.offset(w), {flag | u32(words[w]), flag | words[w] >> 32});
    }
  }
};

}  // namespace anyccl
