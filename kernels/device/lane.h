// One block's run through a chain of works: load the state, run each schedule, count the calls.
#pragma once

#include "offer.h"
#include "profile.h"
#include "step.h"

namespace anyccl {

ANYCCL_INLINE bool isTransfer(const Work& work) { return work.first_channel != 0; }

ANYCCL_INLINE Address sequenceOf(const Work& work, u32 column) {
  return work.workspace + 4 * (work.first_sequence + column);
}

ANYCCL_INLINE Address programOf(const Work& work) {
  return work.workspace + work.program + blockX() % (work.lanes * work.variants) * work.lane_words * 8;
}

// The host writes a new program to pinned memory and makes no driver call. The first block to need a word of it
// finds zero on the device, and fetches it.
ANYCCL_INLINE u64 fetchProgramWord(const Work& work, u32 index, u64 cached) {
  if (cached != 0) return cached;
  const Address address = programOf(work) + 8 * index;
  const u64 word = loadRelaxed<u64>(address + loadPrivate<u64>(work.workspace + Team::kProgramMirrorAt));
  storePrivate<u64>(address, word);
  return word;
}

ANYCCL_INLINE u64 peekProgramWord(const Work& work, u32 index) {
  return index < work.lane_words ? loadPrivate<u64>(programOf(work) + 8 * index) : 0;
}

ANYCCL_INLINE Share shareOf(const Work& work, const Binding& binding) {
  const u64 start = smaller(blockX() / work.lanes * binding.share_bytes, binding.chunk_bytes);
  return {binding.chunk_bytes, start, smaller(binding.share_bytes, binding.chunk_bytes - start)};
}

ANYCCL_INLINE void describeWork(const Work& work) {
  if (!isScribe()) return;
  Block& b = block();
  b.buffers[work.position][0] = work.input;
  b.buffers[work.position][1] = work.output;
  b.staged = shareOf(work, work.staged);
  b.direct = shareOf(work, work.direct);
  // An assignment would copy it a field at a time.
  using Word = u64 __attribute__((may_alias));
  ANYCCL_UNROLL
  for (u32 i = 0; i < sizeof(Work) / 8; i++) b.work_words[i] = reinterpret_cast<const Word*>(&work)[i];
  b.scalar = work.scalar_bytes != 0 ? loadBytes(work.scalar, work.scalar_bytes) : work.scalar;
  b.all_reachable = isReachable(work);
}

// The work is the row's call number `call`. `first_word` is this thread's `peekProgramWord`.
ANYCCL_INLINE void loadWork(const Work& work, u32 call, u64 first_word) {
  Block& b = block();
  ANYCCL_NO_UNROLL
  for (u32 i = threadIndex(); i < work.lane_words; i += blockThreads()) {
    b.program[i] = fetchProgramWord(work, i, i == threadIndex() ? first_word : peekProgramWord(work, i));
  }
  if (threadIndex() != 0) return;
  b.number = (b.sequence + 2 * call) / 2;
  b.order = b.first_order + call;
  b.fingerprint = work.fingerprint + (isTransfer(work) ? 0 : b.number * 0x9e3779b1u);
}

// Every address here comes from the parameters, and every load is issued before any is used: one trip to memory.
ANYCCL_INLINE void loadState(const Work& work) {
  Block& b = block();
  constexpr u32 kTeamWords = sizeof(Team) / 8;
  const u32 thread = threadIndex(), peer = smaller<u32>(thread, work.island - 1);
  const u32 channel = work.first_channel + blockX(), first_link = channel * work.island;
  const Address link_states = work.workspace + sizeof(Workspace) + first_link * sizeof(LinkState);
  const u64 first_word = peekProgramWord(work, thread);
  const u64 team_word = loadPrivate<u64>(work.workspace + 8 * smaller(thread, kTeamWords - 1));
  const LinkState state = bitCast<LinkState>(loadPrivate<u64>(link_states + peer * sizeof(LinkState)));
  u32 credit = 0, fault = 0, sequence = 0, order = 0;
  u64 stamps[kSlots] = {};
  if (thread < work.island) {
    const Address mailbox = mailboxIn(work.inbox, first_link + peer);
    credit = loadRelaxed<u32>(mailbox + Mailbox::kCreditAt);
    ANYCCL_UNROLL
    for (u32 slot = 0; slot < kSlots; slot++) stamps[slot] = loadRelaxed<u64>(mailbox + slot * sizeof(Notice));
  }
  if (thread == 0) {
    fault = loadRelaxed<u32>(work.inbox + InboxHead::kFaultAt);
    sequence = fetchAddPrivate(sequenceOf(work, blockX()), 1);
    if (blockX() == 0) order = fetchAddPrivate(work.workspace + Workspace::kOrderAt, kMaxWorks);
  }

  describeWork(work);
  if (thread < kTeamWords) b.team_words[thread] = team_word;
  if (thread < work.island) {
    b.sent[peer] = state.sent;
    b.received[peer] = state.received;
    b.credit[peer] = credit;
    static_assert(kSlots == 2);
    const u64 stamp = state.received % 2 == 0 ? stamps[1] : stamps[0];
    b.early_stamp[peer] = u32(stamp) == state.received + 1 ? stamp : state.received;
  }
  if (thread == 0) {
    b.channel = channel;
    b.link_states = link_states;
    b.misaligned_in = b.has_tail_in = b.flagged_in = b.fault_in_open = b.fault_in_fold = 0;
    b.sequence = sequence;
    b.first_order = order + 1;
    b.fault_at_entry = fault;
  }
  loadWork(work, 0, first_word);
}

ANYCCL_INLINE void countCalls(const Work& work, u32 calls) {
  const Block& b = block();
  const u32 thread = threadIndex();
  if (thread == 0) storePrivate<u32>(sequenceOf(work, blockX()), b.sequence + 2 * calls);
  // Channels that have no block in this launch count its calls too.
  if (!isTransfer(work) && blockX() == 0 && thread >= work.columns && thread < b.team.channels) {
    fetchAddPrivate(sequenceOf(work, thread), 2 * calls);
  }
}

// Lets the proxy sleep. It sees all of the block's messages before it sees the count.
ANYCCL_INLINE void reportEnd(const Work& work) {
  blockBarrier();
  if (threadIndex() != 0) return;
  const Address counter = work.workspace + Workspace::kEndedAt;
  fenceSequential();
  // Blocks may overwrite each other's later counts, so each repeats until its own is the latest.
  for (u32 count = fetchAddPrivate(counter, 1) + 1;;) {
    fenceSequential();
    storeRelaxed<u32>(block().team.status + Status::kEndedAt, count);
    fenceSequential();
    const u32 latest = fetchAddPrivate(counter, 0);
    if (latest == count) return;
    count = latest;
  }
}

// Follows the `Form::Page` at word `at`.
ANYCCL_INLINE void loadPage(u32 at) {
  Block& b = block();
  const Address page = b.program[at + 1];
  const u32 words = u32(b.program[at + 2]);
  blockBarrier();  // No thread still reads the page before.
  ANYCCL_NO_UNROLL
  for (u32 i = threadIndex(); i < words; i += blockThreads()) b.program[kPageAt + i] = loadRelaxed<u64>(page + 8 * i);
  blockBarrier();
}

// `begun` counts the steps of this launch. Returns a fault, or zero, alike in all threads.
ANYCCL_INLINE u32 runSchedule(bool direct, u32& begun) {
  const Block& b = block();
  const Share& share = direct ? b.direct : b.staged;
  const u32 start = direct ? bitCast<LaneHead>(b.program[0]).direct : 1;
  const auto head = [&] { return bitCast<ScheduleHead>(b.program[start]); };
  const auto tiling = [&] {
    const Tiling most = bitCast<Tiling>(b.program[start + 1]);
    return direct ? most : Tiling{smaller(most.tile_bytes, b.work.tile_bytes), most.part_bytes};
  };
  // An empty share has a tile too.
  const auto end = [&] { return larger<u64>(share.bytes, 1); };
  beginSpan(Log::Steps);

  // The closing steps follow the last turn in the same loop, so that the step is compiled once.
  for (u64 front = 0;; front += tiling().tile_bytes) {
    const bool is_last = front + tiling().tile_bytes >= end() + u64(head().lag) * tiling().tile_bytes;
    u32 at = start + 2;
    ANYCCL_NO_UNROLL
    for (u32 steps = head().tiled_steps + (is_last ? head().closing_steps : 0); steps > 0; steps--) {
      if (stepAt(at).form == Form::Page) {
        loadPage(at);
        at = kPageAt;
      }
      // Before the step's first tile, this wraps.
      const auto offset = [&] { return front - u64(stepAt(at).lag) * tiling().tile_bytes; };
      const auto bytes = [&] { return u32(smaller<u64>(share.bytes - offset(), tiling().tile_bytes)); };
      if (offset() < end()) {
        const Tile tile{share.chunk_bytes, share.start + offset(), bytes(), tiling(), head().protocol, ++begun};
        if (u32 fault = runStep(tile, at)) return fault;
        if (keeps(Log::Steps)) endSpan(Log::Steps, bytes(), u8(stepAt(at).form), 0);
      }
      at = extrasOf(at) + stepAt(at).extras;
    }
    if (is_last) return 0;
  }
}

// False after a fault.
ANYCCL_INLINE bool runWork(u32& steps_begun) {
  const Block& b = block();
  const bool offers = bitCast<LaneHead>(b.program[0]).direct != 0;
  u32 fault = b.fault_at_entry;
  if (fault == 0 && b.sequence % 2 != 0) fault = faultWith(kFaultOverlap, b.work.position);
  if (fault == 0) noteCall();
  beginSpan(Log::Calls);
  if (fault == 0 && offers) fault = exchangeOffers();
  if (fault == 0) fault = runSchedule(offers && b.all_reachable, steps_begun);
  if (fault == 0) {
    if (offers) leavePeers();
    if (keeps(Log::Calls)) endSpan(Log::Calls, b.work.bytes, 0, b.work.blocks);
    return true;
  }
  spreadFault(fault);
  if (offers) withdrawOffer();
  return false;
}

ANYCCL_INLINE void runRow(const Batch& batch) {
  const Work& first = batch.works[blockY()];
  if (blockX() >= first.columns) return;
  loadState(first);
  blockBarrier();

  u32 calls = 0, steps_begun = 0;
  for (;;) {
    if (blockX() < block().work.blocks && !runWork(steps_begun)) return;
    calls++;
    const u32 index = warpUniform(block().work.next);
    if (index == 0) break;
    blockBarrier();  // No thread still reads the program.
    const Work& next = batch.works[index];
    const u64 first_word = peekProgramWord(next, threadIndex());
    describeWork(next);
    loadWork(next, calls, first_word);
    blockBarrier();
  }
  countCalls(first, calls);
  if (first.reports_end) reportEnd(first);
}

}  // namespace anyccl
