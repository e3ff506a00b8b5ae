// How a wait ends when its message will never come.
#pragma once

#include "block.h"

namespace anyccl {

ANYCCL_INLINE u32 faultWord(u32 kind, u32 rank, u32 peer_rank) { return kind | rank << 8 | peer_rank << 20; }

ANYCCL_INLINE u32 rankAt(u32 position) { return block().team.members[position]; }

ANYCCL_INLINE u32 faultWith(u32 kind, u32 peer) { return faultWord(kind, rankAt(block().position), rankAt(peer)); }

// Paces one wait for a peer.
class Patience {
 public:
  // Call after each failed poll. Returns the fault that ends the wait, or zero.
  ANYCCL_INLINE u32 spend(u32 peer) {
    if (!isTimeToLook()) return 0;
    if (u32 fault = knownFault()) return fault;
    // A peer may leave once it has done its part, so its departure counts only if the polls after it fail too.
    if (departed_) return faultWith(kFaultPeerLeft, peer);
    departed_ = loadRelaxed<u64>(block().team.status + Status::kDepartedAt) >> peer & 1;
    return 0;
  }

  // The same for a far link, whose proxy raises a fault when the peer has left.
  ANYCCL_INLINE u32 spendAfar() { return isTimeToLook() ? knownFault() : 0; }

 private:
  // The status is across the PCIe bus, so only a long wait looks at it.
  ANYCCL_INLINE bool isTimeToLook() {
    pause();
    return ++polls_ % 512 == 0;
  }

  ANYCCL_INLINE static u32 knownFault() {
    if (u32 fault = loadRelaxed<u32>(block().inbox + InboxHead::kFaultAt)) return fault;
    return loadRelaxed<u32>(block().team.status + Status::kFaultAt);
  }

  u32 polls_ = 0;
  bool departed_ = false;
};

// Tells the host and the island, this rank's other blocks included. Thread `p` tells position `p`.
ANYCCL_INLINE void spreadFault(u32 fault) {
  const Block& b = block();
  const Address status = b.team.status + Status::kFaultAt;
  if (threadIndex() == 0 && loadRelaxed<u32>(status) == 0) storeRelaxed<u32>(status, fault);
  if (threadIndex() >= b.island) return;
  storeRelaxed<u32>(b.team.inboxes[threadIndex()] + InboxHead::kFaultAt, fault);
}

}  // namespace anyccl
