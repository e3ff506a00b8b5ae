// How a wait ends when its message will never come.
#pragma once

#include "journal.h"

namespace anyccl {

ANYCCL_INLINE u32 faultWord(u32 kind, u32 rank, u32 peer_rank) { return kind | rank << 8 | peer_rank << 20; }

ANYCCL_INLINE u32 rankAt(u32 position) { return block().team.members[position]; }

ANYCCL_INLINE u32 faultWith(u32 kind, u32 peer) { return faultWord(kind, rankAt(block().work.position), rankAt(peer)); }

// From the two words at `InboxHead::fault`.
ANYCCL_INLINE u32 faultInInbox(u64 words, bool may_touch_peers) {
  return u32(words) != 0 || !may_touch_peers ? u32(words) : u32(words >> 32);
}

// Paces one wait, for a peer or for several in turn.
class Patience {
 public:
  // Call after each failed poll. Returns the fault that ends the wait, or zero.
  ANYCCL_INLINE u32 spend(u32 peer) { return isTimeToLook() ? lookFor(peer) : 0; }

  // The same for a far link, whose proxy raises a fault when the peer has left.
  ANYCCL_INLINE u32 spendAfar(Address rank) { return isTimeToLook() ? look(loadRelaxed<u32>(rank)) : 0; }

  // The halves of `spend`. The status is across the PCIe bus, so only a long wait looks at it.
  ANYCCL_INLINE bool isTimeToLook() {
    pause();
    return ++polls_ % 512 == 0;
  }

  ANYCCL_INLINE u32 lookFor(u32 peer) {
    if (u32 fault = look(rankAt(peer))) return fault;
    // A peer may leave once it has done its part, so its departure counts only if the polls after it fail too.
    if (departed_ == peer) return faultWith(kFaultPeerLeft, peer);
    if (loadRelaxed<u64>(block().team.status + Status::kDepartedAt) >> peer & 1) departed_ = peer;
    return 0;
  }

 private:
  ANYCCL_INLINE u32 look(u32 peer_rank) const {
    const Block& b = block();
    noteWait(peer_rank, polls_ / 512);
    if (u32 fault = faultInInbox(loadRelaxed<u64>(b.work.inbox + InboxHead::kFaultAt), b.all_reachable)) return fault;
    return loadRelaxed<u32>(b.team.status + Status::kFaultAt);
  }

  u32 polls_ = 0;
  // The position of a peer that was waited for and has left, if any.
  u32 departed_ = kMaxIsland;
};

// Tells the host and the island, this rank's other blocks included. Thread `p` tells position `p`. If a rank has only
// left, the others may still be in a call that it has completed, so they are just kept out of this rank's buffers.
ANYCCL_INLINE void spreadFault(u32 fault) {
  const Block& b = block();
  const Address status = b.team.status + Status::kFaultAt;
  if (threadIndex() == 0 && loadRelaxed<u32>(status) == 0) storeRelaxed<u32>(status, fault);
  if (threadIndex() >= b.work.island) return;
  const bool only_bars = u8(fault) == kFaultPeerLeft && threadIndex() != b.work.position;
  storeRelaxed<u32>(b.team.inboxes[threadIndex()] + (only_bars ? InboxHead::kBarAt : InboxHead::kFaultAt), fault);
}

}  // namespace anyccl
