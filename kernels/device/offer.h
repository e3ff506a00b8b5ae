// The handshake around a direct schedule, whose steps touch the peers' own buffers. Thread `p` deals with position `p`.
#pragma once

#include "link.h"

namespace anyccl {

ANYCCL_INLINE Address insideFlag(u32 peer) { return block().team.inboxes[peer] + InboxHead::kInsideAt + 4 * blockX(); }

ANYCCL_INLINE bool isReachable(const Work& work) {
  return work.translations[0] != kUnreachable && work.translations[1] != kUnreachable;
}

// The input and the output as the peer addresses them, or zeros. It takes one trip to memory.
ANYCCL_INLINE Pack translate(const Work& work, u32 peer) {
  if (!isReachable(work)) return {};
  const auto offset = [&](u32 buffer) {
    return loadRelaxed<u64>(block().team.translations + 8 * (work.translations[buffer] * work.island + peer));
  };
  return {work.input + offset(0), work.output + offset(1)};
}

// Calls of different sizes can have one fingerprint, and would then run past each other's buffers. The message's number
// keeps an earlier offer's terms from passing for this one's.
ANYCCL_INLINE u64 termsOf(const Work& work, u32 message) {
  return (work.bytes << 16 | (work.kinds & 0xf) << 12 | work.kinds >> 16) ^ message * 0x9e3779b97f4a7c15ull;
}

ANYCCL_INLINE u32 exchangeOffer(u32 peer) {
  Block& b = block();
  const Work& work = b.work;
  const Link link(peer);
  const u32 out = link.nextOut(), in = link.nextIn();
  if (u32 fault = link.awaitRoom(out)) return fault;
  const Address ours = link.noticeOut(out) + Notice::kBuffersAt, theirs = link.noticeIn(in) + Notice::kBuffersAt;
  const Pack buffers = translate(work, peer);
  storeRelaxed<u64>(ours, buffers.low);
  storeRelaxed<u64>(ours + 8, buffers.high);
  storeRelaxed<u64>(link.noticeOut(out) + Notice::kTermsAt, termsOf(work, out));
  // Pairs with the fence in `withdrawOffer`: either the peer sees this block inside, or this block sees its fault.
  storeRelaxed<u32>(insideFlag(work.position), 1);
  fenceSequential();
  link.post(out);
  link.countOut(out);
  link.countIn(in);

  if (u32 fault = link.awaitNotice(in, false)) return fault;
  // All are loaded before any is used: one trip to memory.
  const u64 input = loadRelaxed<u64>(theirs), output = loadRelaxed<u64>(theirs + 8);
  const u64 terms = loadRelaxed<u64>(link.noticeIn(in) + Notice::kTermsAt);
  const u32 fault = faultInInbox(loadRelaxed<u64>(work.inbox + InboxHead::kFaultAt), input != 0 && isReachable(work));
  b.buffers[peer][0] = input;
  b.buffers[peer][1] = output;
  if (input == 0) b.all_reachable = false;
  return fault == 0 && terms != termsOf(work, in) ? faultWith(kFaultMismatch, peer) : fault;
}

// Leaves in `all_reachable`, alike on all ranks, whether the direct schedule can run. Returns a fault, or zero.
ANYCCL_INLINE u32 exchangeOffers() {
  Block& b = block();
  const u32 peer = threadIndex();
  const bool has_peer = peer < b.work.island && peer != b.work.position;
  if (has_peer) {
    if (u32 fault = exchangeOffer(peer)) b.fault_in_fold = fault;
  }
  blockBarrier();
  if (b.fault_in_fold) return b.fault_in_fold;
  if (has_peer) Link(peer).release(b.received[peer]);
  blockBarrier();  // The first step may claim the next message.
  return 0;
}

ANYCCL_INLINE void leavePeers() {
  if (threadIndex() == 0) storeRelaxed<u32>(insideFlag(block().work.position), 0);
}

// After a fault has been spread: the caller may free its buffers once the kernel ends, so wait until no peer is in
// them. The wait is bounded because a peer may have died inside. One that lives notices no fault while it folds, so it
// gets a microsecond for each KiB too.
ANYCCL_INLINE void withdrawOffer() {
  fenceSequential();
  blockBarrier();
  leavePeers();
  const u32 peer = threadIndex();
  if (peer >= block().work.island || peer == block().work.position) return;
  u32 naps = (1u << 18) + u32(block().work.bytes >> 10);
  while (naps-- > 0 && loadRelaxed<u32>(insideFlag(peer)) != 0) nap();
}

}  // namespace anyccl
