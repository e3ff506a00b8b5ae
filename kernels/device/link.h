// The ordered stream of messages to and from one peer of the island, on this block's channel. One thread at a time
// works each direction. Messages are numbered, and the numbers wrap.
#pragma once

#include "fault.h"

namespace anyccl {

// Marks a packet or a line as part of a message.
ANYCCL_INLINE u64 flagOf(u32 message) { return u64(message) << 32; }

ANYCCL_INLINE Address mailboxIn(Address inbox, u32 link) { return inbox + sizeof(InboxHead) + link * sizeof(Mailbox); }

class Link {
 public:
  ANYCCL_INLINE explicit Link(u32 peer) : own_(block().work.position), peer_(peer) {}

  ANYCCL_INLINE u32 nextIn() const { return block().received[peer_] + 1; }
  ANYCCL_INLINE u32 nextOut() const { return block().sent[peer_] + 1; }

  // Both write through, since blocks that share a channel must not store each other's counters.
  ANYCCL_INLINE void countIn(u32 message) const {
    storePrivate<u32>(state() + LinkState::kReceivedAt, block().received[peer_] = message);
  }
  ANYCCL_INLINE void countOut(u32 message) const {
    storePrivate<u32>(state() + LinkState::kSentAt, block().sent[peer_] = message);
  }

  ANYCCL_INLINE Address noticeIn(u32 message) const { return notice(own_, peer_, message); }
  ANYCCL_INLINE Address noticeOut(u32 message) const { return notice(peer_, own_, message); }
  ANYCCL_INLINE Address slotIn(u32 message, Protocol protocol) const { return slot(own_, peer_, message, protocol); }
  ANYCCL_INLINE Address slotOut(u32 message, Protocol protocol) const { return slot(peer_, own_, message, protocol); }

  // Both waits return a fault, or zero.
  ANYCCL_INLINE u32 awaitRoom(u32 message) const {
    u32& credit = block().credit[peer_];
    for (Patience patience; message - credit > kSlots;) {
      credit = loadRelaxed<u32>(mailbox(own_, peer_) + Mailbox::kCreditAt);
      if (message - credit <= kSlots) break;
      if (u32 fault = patience.spend(peer_)) return fault;
    }
    if ((message + kSlots) % (1u << 31) < kSlots) sweep(message);
    return 0;
  }

  // Unless the message `is_flagged`, what its sender wrote before the notice can be read afterwards.
  ANYCCL_INLINE u32 awaitNotice(u32 message, bool is_flagged) const {
    u64 stamp = is_flagged ? block().early_stamp[peer_] : message - 1;
    for (Patience patience; u32(stamp) != message;) {
      stamp = loadFlag(noticeIn(message));
      if (u32(stamp) == message) break;
      if (u32 fault = patience.spend(peer_)) return fault;
    }
    if (!is_flagged) acquireFlag();
    return stamp >> 32 == block().fingerprint ? 0 : faultWith(kFaultMismatch, peer_);
  }

  ANYCCL_INLINE void post(u32 message) const {
    storeRelaxed<u64>(noticeOut(message), u64(block().fingerprint) << 32 | message);
  }

  // Needs no fence: it follows a barrier that each reader of the slot reached with its values in hand.
  ANYCCL_INLINE void release(u32 message) const {
    storeRelaxed<u32>(mailbox(peer_, own_) + Mailbox::kCreditAt, message);
  }

 private:
  // A flag that short messages leave untouched could come to look fresh. So twice in each lap of the counter, whatever
  // the protocol of the message, its sender stamps all of the slot's flags as used.
  ANYCCL_INLINE void sweep(u32 message) const {
    const Team& team = block().team;
    const Address start = slotOut(message, Protocol::Simple);
    ANYCCL_NO_UNROLL
    for (u32 at = team.ll_at; at < team.slot_bytes; at += 8) storeRelaxed<u64>(start + at, flagOf(message - kSlots));
    fenceRelease();
  }

  ANYCCL_INLINE Address state() const { return block().link_states + peer_ * sizeof(LinkState); }

  ANYCCL_INLINE Address mailbox(u32 owner, u32 writer) const {
    return mailboxIn(block().team.inboxes[owner], block().channel * block().work.island + writer);
  }

  ANYCCL_INLINE Address notice(u32 owner, u32 writer, u32 message) const {
    return mailbox(owner, writer) + message % kSlots * sizeof(Notice);
  }

  // Each protocol has room of its own, or one's data could pass for another's flags.
  ANYCCL_INLINE Address slot(u32 owner, u32 writer, u32 message, Protocol protocol) const {
    const Team& team = block().team;
    const u32 fifo = block().channel * team.neighbours + writer - (writer > owner);
    const u32 room = protocol == Protocol::Simple ? 0 : protocol == Protocol::Ll ? team.ll_at : team.ll128_at;
    return team.inboxes[owner] + (team.fifos + (fifo * kSlots + message % kSlots) * team.slot_bytes + room);
  }

  // Positions.
  u32 own_, peer_;
};

}  // namespace anyccl
