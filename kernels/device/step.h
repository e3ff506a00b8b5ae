// One step: a thread for each operand waits for it, the block folds, and the same threads tell the peers.
#pragma once

#include "link.h"
#include "primitives.h"

namespace anyccl {

// Where a lane is in its schedule.
struct Cursor {
  u64 chunk_bytes;
  // The current step's tile, as a range of every chunk.
  u64 tile_start;
  u32 tile_bytes;
  u32 fingerprint;
  Tiling tiling;
  // Steps begun in this launch.
  u32 steps;
  Protocol protocol;
};

ANYCCL_INLINE u32 operandsOf(Step step) { return step.folds * (step.sources + step.destinations) + step.tokens; }

ANYCCL_INLINE bool isInbound(Operand operand) { return operand.role == Role::FifoIn || operand.role == Role::Wait; }

// Whether its thread acts for a whole message.
ANYCCL_INLINE bool leadsMessage(Operand operand) { return operand.role >= Role::FifoIn && operand.part == 0; }

ANYCCL_INLINE Address addressInMemory(const Cursor& cursor, Operand operand) {
  const Block& b = block();
  if (operand.role == Role::Scratch) {
    return b.team.scratch + (blockX() * b.team.scratch_bytes + operand.chunk * cursor.tiling.tile_bytes);
  }
  return b.buffers[operand.rank][operand.role == Role::Output] + operand.chunk * cursor.chunk_bytes + cursor.tile_start;
}

// The operand is word `at` of the program.
ANYCCL_INLINE void measureFold(const Work& work, const Cursor& cursor, Operand operand, u32 at) {
  Block& b = block();
  const u64 offset = operand.extent * cursor.chunk_bytes + cursor.tile_start;
  u32 bytes = offset < work.bytes ? u32(smaller<u64>(cursor.tile_bytes, work.bytes - offset)) : 0;
  if (operand.duty == Duty::MeasureCopy &&
      addressInMemory(cursor, operand) == addressInMemory(cursor, bitCast<Operand>(b.program[at + 1]))) {
    bytes = 0;
  }
  b.bytes[operand.fold] = bytes;
  if (bytes % 16 != 0) b.has_tail_in = cursor.steps;
}

// Returns a fault, or zero.
ANYCCL_INLINE u32 claimMessage(const Work& work, const Cursor& cursor, Operand operand, u32 index) {
  Block& b = block();
  const Link link(work, operand.rank);
  const bool is_inbound = isInbound(operand), is_flagged = b.is_flagged[index];
  const u32 message = b.message[index] = is_inbound ? link.nextIn() : link.nextOut();
  const Address slot = is_inbound ? link.slotIn(message, cursor.protocol) : link.slotOut(message, cursor.protocol);
  b.address[index] = slot + operand.part * cursor.tiling.part_bytes;
  b.peer[index] = operand.rank;
  if (!leadsMessage(operand)) return 0;
  if (is_inbound) {
    const u32 fault = link.awaitNotice(message, cursor.fingerprint);
    if (!is_flagged) fenceAcquire();
    return fault;
  }
  if (u32 fault = link.awaitRoom(message)) return fault;
  // Flags show the data's arrival, so its notice travels ahead of it.
  if (is_flagged) link.post(message, cursor.fingerprint);
  return 0;
}

ANYCCL_INLINE void openOperand(const Work& work, const Cursor& cursor, Operand operand, u32 index) {
  Block& b = block();
  b.is_flagged[index] =
      cursor.protocol != Protocol::Simple && (operand.role == Role::FifoIn || operand.role == Role::FifoOut);
  if (operand.role < Role::FifoIn) {
    const Address address = b.address[index] = addressInMemory(cursor, operand);
    if (address % 16 != 0) b.misaligned_in = cursor.steps;
  } else if (u32 fault = claimMessage(work, cursor, operand, index)) {
    b.fault_in_open = fault;
  }
}

// Between the step's barriers, when no thread reads the counters to number its part.
ANYCCL_INLINE void countMessage(const Work& work, Operand operand, u32 index) {
  const Link link(work, operand.rank);
  isInbound(operand) ? link.countIn(block().message[index]) : link.countOut(block().message[index]);
}

ANYCCL_INLINE void closeMessage(const Work& work, const Cursor& cursor, Operand operand, u32 index) {
  const Block& b = block();
  const Link link(work, operand.rank);
  if (isInbound(operand)) {
    link.release(b.message[index]);
  } else if (!b.is_flagged[index]) {
    fenceRelease();  // Covers the stores of the whole block.
    link.post(b.message[index], cursor.fingerprint);
  }
}

// Its operands start at word `first` of the program. Returns a fault, or zero, alike in all threads.
ANYCCL_INLINE u32 runStep(const Work& work, Cursor& cursor, Step step, u32 first) {
  const Block& b = block();
  const auto forEachOperand = [&](auto visit) {
    ANYCCL_NO_UNROLL
    for (u32 i = threadIndex(); i < operandsOf(step); i += blockThreads()) {
      visit(bitCast<Operand>(b.program[first + i]), i);
    }
  };
  cursor.steps++;

  forEachOperand([&](Operand operand, u32 index) {
    if (operand.duty != Duty::None) measureFold(work, cursor, operand, first + index);
    openOperand(work, cursor, operand, index);
  });
  blockBarrier();  // Every operand is ready.
  if (b.fault_in_open) return b.fault_in_open;

  const bool in_packs = cursor.protocol == Protocol::Simple && b.misaligned_in != cursor.steps;
  runFolds(work, step, cursor.tile_bytes, in_packs ? Loop::Packs : Loop(cursor.protocol),
           b.has_tail_in == cursor.steps);
  forEachOperand([&](Operand operand, u32 index) {
    if (leadsMessage(operand)) countMessage(work, operand, index);
  });
  blockBarrier();  // Every thread has folded.
  if (b.fault_in_fold) return b.fault_in_fold;

  forEachOperand([&](Operand operand, u32 index) {
    if (leadsMessage(operand)) closeMessage(work, cursor, operand, index);
  });
  return 0;
}

}  // namespace anyccl
