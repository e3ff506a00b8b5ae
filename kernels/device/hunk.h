// How the warps of a block divide the folds of a step.
#pragma once

#include "block.h"

namespace anyccl {

// What a fold loop needs besides the operands in `Block`. It fits two registers.
struct Job {
  // No fold is longer. Zero asks for only the tails, which `foldPacks` leaves.
  u32 longest;
  // With no sources, the one fold's operands are listed. Only the loop for plain words takes that.
  u8 folds, sources, destinations;
  Reduction reduction;
};

// A `Job` on its way into an outlined loop. For NVIDIA, clang passes even small structures through the stack.
enum class PackedJob : u64 {};

ANYCCL_INLINE Job unpack(PackedJob job) {
  return bitCast<Job>(u64(warpUniform(u32(u64(job) >> 32))) << 32 | warpUniform(u32(job)));
}

// A warp's stretch of one fold. A thread's units are a warp apart, so that each access of the warp is contiguous.
template <u32 UnitBytes, u32 Units>
struct Hunk {
  static constexpr u32 kBytes = UnitBytes * Units * kWarpSize;
  u32 first_operand, start, end;

  ANYCCL_INLINE static u32 place(u32 unit) { return unit * kWarpSize + indexInWarp(); }
  ANYCCL_INLINE u32 offset(u32 unit) const { return start + place(unit) * UnitBytes; }
  ANYCCL_INLINE bool has(u32 unit) const { return offset(unit) < end; }
};

// Calls `visit` for this warp's hunks, until it returns false. Neighbouring warps take different
// folds, which keeps all links busy at once.
template <class H, class Visit>
ANYCCL_INLINE void forEachHunk(Job job, Visit visit) {
  const u32 hunks = (job.longest + H::kBytes - 1) / H::kBytes * job.folds;
  ANYCCL_NO_UNROLL
  for (u32 i = warpUniform(threadIndex() / kWarpSize); i < hunks; i += blockThreads() / kWarpSize) {
    const u32 position = job.folds == 1 ? i : i / job.folds, fold = i - position * job.folds;
    const u32 first_operand = fold * (job.sources + job.destinations);
    const H hunk{first_operand, position * H::kBytes, warpUniform(block().bytes[first_operand])};
    if (hunk.start < hunk.end && !visit(hunk)) return;
  }
}

// Each port is fetched while the one before is written to.
template <class Visit>
ANYCCL_INLINE void forEachDestination(Job job, u32 first_operand, Visit visit) {
  const u32 first = first_operand + job.sources;
  Port next = block().ports[first];
  ANYCCL_NO_UNROLL
  for (u32 d = 1; d <= job.destinations; d++) {
    const Port port = next;
    next = block().ports[first + d];
    visit(port);
  }
}

}  // namespace anyccl
