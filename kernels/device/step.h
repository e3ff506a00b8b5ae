// One step: a thread for each operand waits for it, the block folds, and the same threads tell the peers.
#pragma once

#include "link.h"
#include "primitives.h"

namespace anyccl {

// What a step works on. It is needed only until the folds start.
struct Tile {
  u64 chunk_bytes;
  // As a range of every chunk.
  u64 start;
  u32 bytes;
  Tiling tiling;
  Protocol protocol;
  // Of the step, among those of this launch.
  u32 number;
};

ANYCCL_INLINE Step stepAt(u32 at) { return bitCast<Step>(block().program[at]); }

ANYCCL_INLINE u32 operandsOf(Step step) { return step.folds * (step.sources + step.destinations) + step.tokens; }

ANYCCL_INLINE bool isInbound(Operand operand) { return operand.role == Role::FifoIn || operand.role == Role::Wait; }

// Whether its thread acts for a whole message.
ANYCCL_INLINE bool leadsMessage(Operand operand) { return operand.role >= Role::FifoIn && operand.part == 0; }

ANYCCL_INLINE Address addressInMemory(const Tile& tile, Operand operand) {
  const Block& b = block();
  if (operand.role == Role::Scratch) {
    return b.team.scratch + (blockX() * b.team.scratch_bytes + operand.chunk * tile.tiling.tile_bytes);
  }
  return b.buffers[operand.rank][operand.role == Role::Output] + operand.chunk * tile.chunk_bytes + tile.start;
}

ANYCCL_INLINE u32 bytesOfFold(const Tile& tile, Operand operand) {
  const u64 offset = operand.extent * tile.chunk_bytes + tile.start, total = block().total_bytes;
  return offset < total ? u32(smaller<u64>(tile.bytes, total - offset)) : 0;
}

// In a far message, the parts lie no further apart than they must.
ANYCCL_INLINE u32 farStride(const Tile& tile) { return (tile.bytes + 15) / 16 * 16; }

ANYCCL_INLINE u32 bytesOfFarMessage(const Tile& tile, Operand operand) {
  const u32 parts = operand.chunk;
  return parts == 1 ? bytesOfFold(tile, operand) : parts * farStride(tile);
}

// The operand is word `at` of the program.
ANYCCL_INLINE void measureFold(const Tile& tile, Operand operand, u32 at) {
  Block& b = block();
  u32 bytes = bytesOfFold(tile, operand);
  if (operand.duty == Duty::MeasureCopy &&
      addressInMemory(tile, operand) == addressInMemory(tile, bitCast<Operand>(b.program[at + 1]))) {
    bytes = 0;
  }
  b.bytes[operand.fold] = bytes;
  if (bytes % 16 != 0) b.has_tail_in = tile.number;
}

// Returns a fault, or zero.
ANYCCL_INLINE u32 claimMessage(const Tile& tile, Operand operand, u32 index) {
  Block& b = block();
  const Link link(operand.rank);
  const bool is_inbound = isInbound(operand), is_flagged = b.is_flagged[index], is_far = isFar(operand.rank);
  if (is_far) link.findFarLink();
  const u32 message = b.message[index] = is_inbound ? link.nextIn() : link.nextOut();
  const Address slot = is_inbound ? link.slotIn(message, tile.protocol) : link.slotOut(message, tile.protocol);
  b.address[index] = slot + operand.part * (is_far ? farStride(tile) : tile.tiling.part_bytes);
  b.peer[index] = operand.rank;
  if (!leadsMessage(operand)) return 0;
  const u32 far_bytes = is_far ? bytesOfFarMessage(tile, operand) : 0;
  if (is_inbound) {
    if (is_far) link.askProxyFor(message);
    const u32 fault = link.awaitNotice(message, far_bytes);
    if (!is_flagged) fenceAcquire();
    return fault;
  }
  if (u32 fault = link.awaitRoom(message)) return fault;
  if (is_far) link.tellProxyLength(message, far_bytes);
  // Flags show the data's arrival, so its notice travels ahead of it.
  if (is_flagged) link.post(message);
  return 0;
}

ANYCCL_INLINE void openOperand(const Tile& tile, Operand operand, u32 index) {
  Block& b = block();
  b.is_flagged[index] =
      tile.protocol != Protocol::Simple && (operand.role == Role::FifoIn || operand.role == Role::FifoOut);
  if (operand.role < Role::FifoIn) {
    const Address address = b.address[index] = addressInMemory(tile, operand);
    if (address % 16 != 0) b.misaligned_in = tile.number;
  } else if (u32 fault = claimMessage(tile, operand, index)) {
    b.fault_in_open = fault;
  }
}

// Between the step's barriers, when no thread reads the counters to number its part.
ANYCCL_INLINE void countMessage(Operand operand, u32 index) {
  const Link link(operand.rank);
  isInbound(operand) ? link.countIn(block().message[index]) : link.countOut(block().message[index]);
}

ANYCCL_INLINE void closeMessage(Operand operand, u32 index) {
  const Block& b = block();
  const Link link(operand.rank);
  if (isInbound(operand)) {
    link.release(b.message[index]);
  } else if (!b.is_flagged[index]) {
    fenceRelease();  // Covers the stores of the whole block.
    link.post(b.message[index]);
  }
}

// The step is word `at` of the program. Returns a fault, or zero, alike in all threads.
ANYCCL_INLINE u32 runStep(const Tile& tile, u32 at) {
  const Block& b = block();
  const auto forEachOperand = [&](auto visit) {
    const u32 operands = operandsOf(stepAt(at));
    ANYCCL_NO_UNROLL
    for (u32 i = threadIndex(); i < operands; i += blockThreads()) {
      visit(bitCast<Operand>(b.program[at + 1 + i]), i);
    }
  };

  forEachOperand([&](Operand operand, u32 index) {
    if (operand.duty != Duty::None) measureFold(tile, operand, at + 1 + index);
    openOperand(tile, operand, index);
  });
  blockBarrier();  // Every operand is ready.
  if (b.fault_in_open) return b.fault_in_open;

  const bool in_packs = tile.protocol == Protocol::Simple && b.misaligned_in != tile.number;
  runFolds(stepAt(at), tile.bytes, in_packs ? Loop::Packs : Loop(tile.protocol), b.has_tail_in == tile.number);
  forEachOperand([&](Operand operand, u32 index) {
    if (leadsMessage(operand)) countMessage(operand, index);
  });
  blockBarrier();  // Every thread has folded.
  if (b.fault_in_fold) return b.fault_in_fold;

  forEachOperand([&](Operand operand, u32 index) {
    if (leadsMessage(operand)) closeMessage(operand, index);
  });
  return 0;
}

}  // namespace anyccl
