// How a wait ends when its message will never come.
#pragma once

#include "block.h"

namespace anyccl {

ANYCCL_INLINE u32 faultWord(u32 kind, u32 peer) { return kind | block().rank << 8 | peer << 20; }

// Paces one wait for a peer.
class Patience {
 public:
  // Call after each failed poll. Returns the fault that ends the wait, or zero.
  ANYCCL_INLINE u32 spend(u32 peer) {
    pause();
    // The status is across the PCIe bus, so only a long wait looks at it.
    if (++polls_ % 512 != 0) return 0;
    const Block& b = block();
    if (u32 fault = loadRelaxed<u32>(b.inbox + InboxHead::kFaultAt)) return fault;
    if (u32 fault = loadRelaxed<u32>(b.team.status + Status::kFaultAt)) return fault;
    // A peer may leave once it has done its part, so its departure counts only if the polls after it fail too.
    if (departed_) return faultWord(kFaultPeerLeft, peer);
    departed_ = loadRelaxed<u64>(b.team.status + Status::kDepartedAt) >> peer & 1;
    return 0;
  }

 private:
  u32 polls_ = 0;
  bool departed_ = false;
};

// Tells the host and the island, this rank's other blocks included. Thread `r` tells rank `r`.
ANYCCL_INLINE void spreadFault(u32 fault) {
  const Block& b = block();
  const Address status = b.team.status + Status::kFaultAt;
  if (threadIndex() == 0 && loadRelaxed<u32>(status) == 0) storeRelaxed<u32>(status, fault);
  if (threadIndex() >= b.ranks || isFar(threadIndex())) return;
  storeRelaxed<u32>(b.team.inboxes[threadIndex()] + InboxHead::kFaultAt, fault);
}

}  // namespace anyccl
