// One block's run through a chain of works: load the state, run each schedule, count the calls.
#pragma once

#include "offer.h"
#include "step.h"

namespace anyccl {

ANYCCL_INLINE bool isTransfer(const Work& work) { return work.first_channel != 0; }

ANYCCL_INLINE Address sequenceOf(const Work& work, u32 column) {
  return work.workspace + Workspace::kSequencesAt + 4 * (work.first_sequence + column);
}

ANYCCL_INLINE Address programOf(const Work& work) {
  return work.workspace + work.program + blockX() % work.lanes * work.lane_words * 8;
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

// `first_word` is this thread's `peekProgramWord`.
ANYCCL_INLINE void loadWork(const Work& work, u64 first_word) {
  Block& b = block();
  ANYCCL_NO_UNROLL
  for (u32 i = threadIndex(); i < work.lane_words; i += blockThreads()) {
    b.program[i] = fetchProgramWord(work, i, i == threadIndex() ? first_word : peekProgramWord(work, i));
  }
  if (threadIndex() == 0) {
    b.buffers[work.rank][0] = work.input;
    b.buffers[work.rank][1] = work.output;
    b.all_reachable = isReachable(work);
    b.scalar = work.scalar_bytes != 0 ? loadBytes(work.scalar, work.scalar_bytes) : work.scalar;
    b.format = work.format;
  }
}

// Every address here comes from the parameters, and every load is issued before any is used: one trip to memory.
ANYCCL_INLINE void loadState(const Work& work) {
  Block& b = block();
  constexpr u32 kTeamWords = sizeof(Team) / 8;
  const u32 thread = threadIndex(), peer = smaller<u32>(thread, work.ranks - 1);
  const u64 first_word = peekProgramWord(work, thread);
  const u64 team_word = loadPrivate<u64>(work.workspace + 8 * smaller(thread, kTeamWords - 1));
  const Counters counters = bitCast<Counters>(loadPrivate<u64>(countersOf(work, peer)));
  u32 credit = 0, fault = 0, sequence = 0;
  if (thread < work.ranks) credit = loadRelaxed<u32>(mailboxIn(work.inbox, work, peer) + Mailbox::kCreditAt);
  if (thread == 0) {
    fault = loadRelaxed<u32>(work.inbox + InboxHead::kFaultAt);
    sequence = fetchAddPrivate(sequenceOf(work, blockX()), 1);
  }

  if (thread < kTeamWords) b.team_words[thread] = team_word;
  if (thread < work.ranks) {
    b.sent[peer] = counters.sent;
    b.received[peer] = counters.received;
    b.credit[peer] = credit;
  }
  if (thread == 0) {
    b.rank = work.rank;
    b.ranks = work.ranks;
    b.inbox = work.inbox;
    b.misaligned_in = b.has_tail_in = b.fault_in_open = b.fault_in_fold = 0;
    b.sequence = sequence;
    b.fault_at_entry = fault != 0 ? fault : sequence % 2 != 0 ? faultWord(kFaultOverlap, work.rank) : 0;
  }
  loadWork(work, first_word);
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

// Returns a fault, or zero, alike in all threads.
ANYCCL_INLINE u32 runSchedule(const Work& work, bool direct, Cursor& cursor) {
  const Block& b = block();
  const u32 start = direct ? bitCast<LaneHead>(b.program[0]).direct : 1;
  const ScheduleHead head = bitCast<ScheduleHead>(b.program[start]);
  const u64 share = direct ? work.direct.share_bytes : work.staged.share_bytes;
  cursor.chunk_bytes = direct ? work.direct.chunk_bytes : work.staged.chunk_bytes;
  cursor.tiling = bitCast<Tiling>(b.program[start + 1]);
  cursor.protocol = head.protocol;
  const u64 full_tile = cursor.tiling.tile_bytes;
  const u64 share_start = smaller(blockX() / work.lanes * share, cursor.chunk_bytes);
  const u64 bytes = smaller(share, cursor.chunk_bytes - share_start);
  // An empty share has a tile too.
  const u64 tiled_bytes = larger<u64>(bytes, 1), end = tiled_bytes + head.lag * full_tile;

  // The closing steps follow the last turn in the same loop, so that the step is compiled once.
  for (u64 front = 0; front < end; front += full_tile) {
    u32 at = start + 2;
    ANYCCL_NO_UNROLL
    for (u32 steps = head.tiled_steps + (end - front <= full_tile ? head.closing_steps : 0); steps > 0; steps--) {
      const Step step = bitCast<Step>(b.program[at]);
      // Before the step's first tile, this wraps.
      const u64 offset = front - step.lag * full_tile;
      if (offset < tiled_bytes) {
        cursor.tile_start = share_start + offset;
        cursor.tile_bytes = u32(smaller(bytes - offset, full_tile));
        if (u32 fault = runStep(work, cursor, step, at + 1)) return fault;
      }
      at += 1 + operandsOf(step);
    }
  }
  return 0;
}

// False after a fault.
ANYCCL_INLINE bool runWork(const Work& work, u32 call, Cursor& cursor) {
  const Block& b = block();
  cursor.fingerprint = work.fingerprint + (isTransfer(work) ? 0 : (b.sequence + 2 * call) * 0x9e3779b1u);
  const bool offers = bitCast<LaneHead>(b.program[0]).direct != 0;
  u32 fault = b.fault_at_entry;
  if (fault == 0 && offers) fault = exchangeOffers(work, cursor.fingerprint);
  if (fault == 0) fault = runSchedule(work, offers && b.all_reachable, cursor);
  if (fault == 0) {
    if (offers) leavePeers(work);
    return true;
  }
  spreadFault(fault, work.ranks);
  if (offers) withdrawOffer(work);
  return false;
}

ANYCCL_INLINE void runRow(const Batch& batch) {
  const Work& first = batch.works[blockY()];
  if (blockX() >= first.columns) return;
  loadState(first);
  blockBarrier();

  Cursor cursor = {};
  u32 calls = 0;
  for (u32 index = blockY();;) {
    const Work& work = batch.works[index];
    if (blockX() < work.blocks && !runWork(work, calls, cursor)) return;
    calls++;
    index = work.next;
    if (index == 0) break;
    blockBarrier();  // No thread still reads the program.
    loadWork(batch.works[index], peekProgramWord(batch.works[index], threadIndex()));
    blockBarrier();
  }
  countCalls(first, calls);
}

}  // namespace anyccl
