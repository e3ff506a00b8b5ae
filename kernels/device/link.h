// The ordered stream of messages to and from one peer, on this block's channel. One thread at a time works each
// direction. Messages are numbered from 1.
#pragma once

#include "fault.h"

namespace anyccl {

ANYCCL_INLINE u32 linkIndex(u32 ranks, u32 peer) { return blockX() * ranks + peer; }

ANYCCL_INLINE Address mailboxIn(Address inbox, u32 ranks, u32 writer) {
  return inbox + sizeof(InboxHead) + linkIndex(ranks, writer) * sizeof(Mailbox);
}

class Link {
 public:
  ANYCCL_INLINE Link(const Work& work, u32 peer) : rank_(work.rank), ranks_(work.ranks), peer_(peer) {}

  ANYCCL_INLINE Address noticeIn(u32 message) const { return notice(rank_, peer_, message); }
  ANYCCL_INLINE Address noticeOut(u32 message) const { return notice(peer_, rank_, message); }
  ANYCCL_INLINE Address slotIn(u32 message, Protocol protocol) const { return slot(rank_, peer_, message, protocol); }
  ANYCCL_INLINE Address slotOut(u32 message, Protocol protocol) const { return slot(peer_, rank_, message, protocol); }

  // Both waits return a fault, or zero.
  ANYCCL_INLINE u32 awaitRoom(u32 message) const {
    u32& credit = block().credit[peer_];
    for (Patience patience; message - credit > kSlots;) {
      credit = loadRelaxed<u32>(mailbox(rank_, peer_) + Mailbox::kCreditAt);
      if (message - credit <= kSlots) break;
      if (u32 fault = patience.spend(peer_)) return fault;
    }
    return 0;
  }

  ANYCCL_INLINE u32 awaitNotice(u32 message, u32 fingerprint) const {
    for (Patience patience;;) {
      const u64 stamp = loadRelaxed<u64>(noticeIn(message));
      if (u32(stamp) == message) return stamp >> 32 == fingerprint ? 0 : faultWord(kFaultMismatch, peer_);
      if (u32 fault = patience.spend(peer_)) return fault;
    }
  }

  ANYCCL_INLINE void post(u32 message, u32 fingerprint) const {
    storeRelaxed<u64>(noticeOut(message), u64(fingerprint) << 32 | message);
  }

  // Needs no fence: it follows a barrier that each reader of the slot reached with its values in hand.
  ANYCCL_INLINE void release(u32 message) const {
    storeRelaxed<u32>(mailbox(peer_, rank_) + Mailbox::kCreditAt, message);
  }

 private:
  ANYCCL_INLINE Address mailbox(u32 owner, u32 writer) const {
    return mailboxIn(block().team.inboxes[owner], ranks_, writer);
  }

  ANYCCL_INLINE Address notice(u32 owner, u32 writer, u32 message) const {
    return mailbox(owner, writer) + message % kSlots * sizeof(Notice);
  }

  // Each protocol has slots of its own, or one's data could pass for another's flags.
  ANYCCL_INLINE static Address slot(u32 owner, u32 writer, u32 message, Protocol protocol) {
    const Team& team = block().team;
    const u32 fifo = (writer - (writer > owner)) * team.channels + blockX();
    const u32 pair = (fifo * kSlots + message % kSlots) * (team.simple_slot_bytes + team.ll_slot_bytes);
    return team.inboxes[owner] + team.fifos + pair + (protocol == Protocol::Ll ? team.simple_slot_bytes : 0);
  }

  u32 rank_, ranks_, peer_;
};

}  // namespace anyccl
