// What the threads of one block share while they run a lane.
#pragma once

#include "abi.h"
#include "vendor.h"

namespace anyccl {

// What this block handles of every chunk.
struct Share {
  u64 chunk_bytes, start, bytes;
};

// It has all that steps need of their work too, because the fold loops leave few registers to carry that in.
struct Block {
  u64 program[kMaxProgramWords];
  union {
    Team team;
    u64 team_words[sizeof(Team) / 8];
  };

  // By position.
  u32 sent[kMaxIsland], received[kMaxIsland], credit[kMaxIsland];
  Address buffers[kMaxIsland][2];

  // By operand of the current step.
  Address address[kMaxOperands];
  u32 message[kMaxOperands];
  u8 peer[kMaxOperands];
  // Whether it is a message whose data carries its own flags.
  bool is_flagged[kMaxOperands];
  // The length of its fold. Only that of a fold's first operand counts.
  u32 bytes[kMaxOperands];
  // Of a fold whose operands are listed.
  u32 listed_sources, listed_destinations;

  // Each holds the number of the last step in which it was so, which saves clearing it.
  u32 misaligned_in, has_tail_in;
  // One word for each phase between barriers, so that none is read and written in the same phase.
  u32 fault_at_entry, fault_in_open, fault_in_fold;
  u32 sequence, first_order;
  u32 position, island, channel;
  Address inbox;
  // Of the channel's link to position 0.
  Address link_states;

  // Of the current work.
  Share staged, direct;
  u64 total_bytes, scalar;
  u32 fingerprint;
  // As the journal has them.
  u32 track, number, order, kinds;
  // By `Log`: when its open span began.
  u64 began[2];
  Family family;
  Format format;
  Reduction reduction, scaling;
  bool all_reachable;
};

ANYCCL_INLINE Block& block() { return blockShared<Block>(); }

template <class T>
ANYCCL_INLINE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
ANYCCL_INLINE T larger(T a, T b) {
  return b < a ? a : b;
}

template <class To, class From>
ANYCCL_INLINE To bitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace anyccl
