// What the threads of one block share while they run a lane.
#pragma once

#include "abi.h"
#include "vendor.h"

namespace anyccl {

// What this block handles of every chunk.
struct Share {
  u64 chunk_bytes, start, bytes;
};

// An operand of the current step, once it is open. One load fetches it.
struct alignas(16) Port {
  Address address;
  // Of a message.
  u32 message;
  u16 peer;
  // Whether it is a message whose data carries its own flags.
  u16 is_flagged;
};

// The most sources that a thread has in flight: those of a server's eight GPUs.
constexpr u32 kMostTogether = 8;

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
  // The stamp of the next message if it was there when the block began, else that of a past one.
  u64 early_stamp[kMaxIsland];

  // By operand of the current step. The fold loops fetch a few past the last, and ignore them.
  Port ports[kMaxOperands + kMostTogether];
  // The length of its fold. Only that of a fold's first operand counts.
  u32 bytes[kMaxOperands];
  // Of a fold whose operands are listed.
  u32 listed_sources, listed_destinations;

  // Each holds the number of the last step in which it was so, which saves clearing it.
  u32 misaligned_in, has_tail_in, flagged_in;
  // One word for each phase between barriers, so that none is read and written in the same phase.
  u32 fault_at_entry, fault_in_open, fault_in_fold;
  u32 sequence, first_order;
  u32 channel;
  // Of the channel's link to position 0.
  Address link_states;

  // The current one. On AMD, a byte of the kernel's parameter would be a trip to memory.
  union {
    Work work;
    u64 work_words[sizeof(Work) / 8];
  };
  Share staged, direct;
  u64 scalar;
  u32 fingerprint;
  // As the journal has them.
  u32 number, order;
  // By `Log`: when its open span began.
  u64 began[2];
  bool all_reachable;
};

ANYCCL_INLINE Block& block() { return blockShared<Block>(); }

// Folds are dealt from the first warp on, operands from the last one back, and this thread keeps the books. So in a
// short call no warp has two jobs, which matters most on AMD: there a warp's loads wait for its earlier stores.
ANYCCL_INLINE bool isScribe() { return threadIndex() == blockThreads() - 1 - kWarpSize; }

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
