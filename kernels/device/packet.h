// The LL encoding: 8 bytes of data become 16, with the message's number in each indivisible half.
#pragma once

#include "block.h"

namespace anyccl {

ANYCCL_INLINE Pack toPacket(u64 word, u32 message) {
  const u64 flag = u64(message) << 32;
  return {flag | u32(word), flag | word >> 32};
}

ANYCCL_INLINE bool hasArrived(Pack packet, u32 message) {
  return packet.low >> 32 == message && packet.high >> 32 == message;
}

ANYCCL_INLINE u64 fromPacket(Pack packet) { return u32(packet.low) | packet.high << 32; }

// Message numbers wrap, so a packet that short messages leave untouched could come to look fresh. Twice in each lap
// of the counter, whatever the protocol of the message, its sender stamps the whole LL slot as used.
ANYCCL_INLINE bool isDueForSweep(u32 message) { return (message + kSlots) % (1u << 31) < kSlots; }

ANYCCL_INLINE void sweep(Address slot, u32 message) {
  ANYCCL_NO_UNROLL
  for (u32 at = 0; at < block().team.ll_slot_bytes; at += 8) storeRelaxed<u64>(slot + at, u64(message - kSlots) << 32);
  fenceRelease();
}

}  // namespace anyccl
