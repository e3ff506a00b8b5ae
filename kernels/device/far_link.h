// The ordered stream of messages to and from a rank of another island, on this block's channel. All of its state is in
// pinned host memory, so that the device keeps nothing for each such rank.
#pragma once

#include "fault.h"

namespace anyccl {

class FarEnd {
 public:
  // What one trip over the bus tells of the next message.
  struct Next {
    u32 message, credit;
    Address slot;
  };

  // `links` is the rank's link on channel 0.
  ANYCCL_INLINE explicit FarEnd(Address links) : link_(links + block().channel * sizeof(FarLink)) {}

  // All are loaded before any is used.
  ANYCCL_INLINE Next next(bool is_inbound, u32 bytes) const {
    const u32 count = loadRelaxed<u32>(counter(is_inbound)), credit = loadRelaxed<u32>(link_ + FarLink::kCreditAt);
    const Room first = room(0), second = room(1), fitting = bytes <= first.slot_bytes ? first : second;
    return {count + 1, credit,
            fitting.address + ((is_inbound ? 0 : kSlots) + (count + 1) % kSlots) * fitting.slot_bytes};
  }

  ANYCCL_INLINE void count(bool is_inbound, u32 message) const { storeRelaxed<u32>(counter(is_inbound), message); }

  // Both waits return a fault, or zero.
  ANYCCL_INLINE u32 awaitRoom(Next next, u32 bytes) const {
    for (Patience patience; next.message - next.credit > kSlots;) {
      if (u32 fault = patience.spendAfar(link_ + FarLink::kRankAt)) return fault;
      next.credit = loadRelaxed<u32>(link_ + FarLink::kCreditAt);
    }
    storeRelaxed<u32>(link_ + FarLink::kLengthsOutAt + 4 * (next.message % kSlots), bytes);
    return 0;
  }

  ANYCCL_INLINE u32 awaitMessage(u32 message, u32 bytes) const {
    // The proxy reads only the pipes that are needed, and only their failure is a fault.
    storeRelaxed<u32>(link_ + FarLink::kWantedAt, message);
    for (Patience patience;;) {
      const u64 stamp = loadFlag(link_ + FarLink::kStampsInAt + 8 * (message % kSlots));
      if (u32(stamp) == message) {
        acquireFlag();
        return stamp >> 32 == block().fingerprint + bytes ? 0 : mismatch();
      }
      if (u32 fault = patience.spendAfar(link_ + FarLink::kRankAt)) return fault;
    }
  }

  ANYCCL_INLINE void post(u32 message) const {
    const u64 stamp = u64(block().fingerprint) << 32 | message;
    storeRelaxed<u64>(link_ + FarLink::kStampsOutAt + 8 * (message % kSlots), stamp);
  }

  // Needs no fence: it follows a barrier that each reader of the slot reached with its values in hand.
  ANYCCL_INLINE void release(u32 message) const { storeRelaxed<u32>(link_ + FarLink::kReleasedAt, message); }

 private:
  ANYCCL_INLINE Room room(u32 index) const {
    const Address at = link_ + FarLink::kRoomsAt + index * sizeof(Room);
    return {loadRelaxed<u64>(at + Room::kAddressAt), loadRelaxed<u64>(at + Room::kSlotBytesAt)};
  }

  ANYCCL_INLINE Address counter(bool is_inbound) const {
    return link_ + (is_inbound ? FarLink::kReceivedAt : FarLink::kSentAt);
  }

  ANYCCL_INLINE u32 mismatch() const {
    return faultWord(kFaultMismatch, rankAt(block().work.position), loadRelaxed<u32>(link_ + FarLink::kRankAt));
  }

  Address link_;
};

}  // namespace anyccl
