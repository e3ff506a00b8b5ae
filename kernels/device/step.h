// One step: a thread for each operand waits for it, the block folds, and the same threads tell the peers.
#pragma once

#include "far_link.h"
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

// Where the extra words of the step at word `at` are.
ANYCCL_INLINE u32 extrasOf(u32 at) { return at + 1 + operandsOf(stepAt(at)); }

ANYCCL_INLINE bool isInbound(Operand operand) {
  return operand.role == Role::FifoIn || operand.role == Role::Wait || operand.role == Role::FarIn;
}

// Of a message.
ANYCCL_INLINE bool isFar(Operand operand) { return operand.role >= Role::FarIn; }

ANYCCL_INLINE FarEnd farEndOf(Operand operand, u32 at) { return FarEnd(block().program[extrasOf(at) + operand.peer]); }

ANYCCL_INLINE bool finishesMessage(Operand operand) {
  return operand.role >= Role::FifoIn && operand.role <= Role::FarOut && operand.part + 1 >= operand.chunk;
}

ANYCCL_INLINE Address addressInMemory(const Tile& tile, Operand operand) {
  const Block& b = block();
  if (operand.role == Role::Scratch) {
    return b.team.scratch + (blockX() * b.team.scratch_bytes + operand.chunk * tile.tiling.tile_bytes);
  }
  return b.buffers[operand.peer][operand.role == Role::Output] + operand.chunk * tile.chunk_bytes + tile.start;
}

ANYCCL_INLINE u32 bytesOfFold(const Tile& tile, Operand operand) {
  const u64 offset = operand.extent * tile.chunk_bytes + tile.start, total = block().work.bytes;
  return offset < total ? u32(smaller<u64>(tile.bytes, total - offset)) : 0;
}

// In a far message, the parts lie no further apart than they must.
ANYCCL_INLINE u32 farStride(const Tile& tile) { return (tile.bytes + 15) / 16 * 16; }

ANYCCL_INLINE u32 bytesOfFarMessage(const Tile& tile, Operand operand) {
  const u32 parts = operand.chunk;
  return parts == 1 ? bytesOfFold(tile, operand) : parts * farStride(tile);
}

// The operand is number `index` of the step at word `at`, here and below.
ANYCCL_INLINE void measureFold(const Tile& tile, Operand operand, u32 at, u32 index) {
  Block& b = block();
  u32 bytes = bytesOfFold(tile, operand);
  if (operand.role < Role::FifoIn && operand.part != 0 &&
      addressInMemory(tile, operand) == addressInMemory(tile, bitCast<Operand>(b.program[at + index + 2]))) {
    bytes = 0;
  }
  b.bytes[index] = bytes;
  if (bytes % 16 != 0) b.has_tail_in = tile.number;
}

// Returns a fault, or zero.
ANYCCL_INLINE u32 claimMessage(const Tile& tile, Operand operand, u32 index) {
  Block& b = block();
  const Link link(operand.peer);
  const bool is_inbound = isInbound(operand);
  const bool is_flagged = tile.protocol != Protocol::Simple && operand.role <= Role::FifoOut;
  const u32 message = is_inbound ? link.nextIn() : link.nextOut();
  const Address slot = is_inbound ? link.slotIn(message, tile.protocol) : link.slotOut(message, tile.protocol);
  b.ports[index] = {slot + operand.part * tile.tiling.part_bytes, message, operand.peer, is_flagged};
  if (is_flagged) b.flagged_in = tile.number;
  if (operand.part != 0) return 0;
  if (is_inbound) return link.awaitNotice(message, is_flagged);
  if (u32 fault = link.awaitRoom(message)) return fault;
  // Flags show the data's arrival, so its notice travels ahead of it.
  if (is_flagged) link.post(message);
  return 0;
}

// Likewise.
ANYCCL_INLINE u32 claimFarMessage(const Tile& tile, Operand operand, u32 at, u32 index) {
  const FarEnd link = farEndOf(operand, at);
  const u32 bytes = bytesOfFarMessage(tile, operand);
  const FarEnd::Next next = link.next(isInbound(operand), bytes);
  block().ports[index] = {next.slot + operand.part * farStride(tile), next.message, 0, false};
  if (operand.part != 0) return 0;
  return isInbound(operand) ? link.awaitMessage(next.message, bytes) : link.awaitRoom(next, bytes);
}

// Where this block's entries start, in the list that the step's last extra word points to.
ANYCCL_INLINE Address listOf(u32 at) { return block().program[extrasOf(at) + stepAt(at).extras - 1] + 8 * blockX(); }

ANYCCL_INLINE void openList(const Tile& tile, Operand operand, u32 at) {
  Block& b = block();
  b.ports[0].address = listOf(at);
  b.listed_sources = operand.chunk;
  b.listed_destinations = operand.part;
  b.misaligned_in = tile.number;  // Any of them may be.
}

ANYCCL_INLINE void openOperand(const Tile& tile, Operand operand, u32 at, u32 index) {
  Block& b = block();
  u32 fault = 0;
  if (operand.role < Role::FifoIn) {
    const Address address = addressInMemory(tile, operand);
    b.ports[index] = {address, 0, 0, false};
    if (address % 16 != 0) b.misaligned_in = tile.number;
  } else if (!isFar(operand)) {
    fault = claimMessage(tile, operand, index);
  } else if (operand.role != Role::Listed) {
    fault = claimFarMessage(tile, operand, at, index);
  } else {
    openList(tile, operand, at);
  }
  if (fault != 0) b.fault_in_open = fault;
}

// Between the step's barriers, when no thread reads the counters to number its part.
ANYCCL_INLINE void countMessage(Operand operand, u32 at, u32 index) {
  const u32 message = block().ports[index].message;
  if (isFar(operand)) return farEndOf(operand, at).count(isInbound(operand), message);
  isInbound(operand) ? Link(operand.peer).countIn(message) : Link(operand.peer).countOut(message);
}

ANYCCL_INLINE void closeMessage(Operand operand, u32 at, u32 index) {
  const u32 message = block().ports[index].message;
  if (isInbound(operand)) {
    isFar(operand) ? farEndOf(operand, at).release(message) : Link(operand.peer).release(message);
  } else if (!block().ports[index].is_flagged) {
    fenceRelease();  // Covers the stores of the whole block.
    isFar(operand) ? farEndOf(operand, at).post(message) : Link(operand.peer).post(message);
  }
}

// The step is word `at` of the program. Returns a fault, or zero, alike in all threads.
ANYCCL_INLINE u32 runStep(const Tile& tile, u32 at) {
  const Block& b = block();
  const auto forEachOperand = [&](auto visit) {
    const u32 operands = operandsOf(stepAt(at));
    ANYCCL_NO_UNROLL
    for (u32 i = blockThreads() - 1 - threadIndex(); i < operands; i += blockThreads()) {
      visit(bitCast<Operand>(b.program[at + 1 + i]), i);
    }
  };

  forEachOperand([&](Operand operand, u32 index) {
    measureFold(tile, operand, at, index);
    openOperand(tile, operand, at, index);
  });
  lightBarrier();  // Every operand is ready.
  if (b.fault_in_open) return b.fault_in_open;

  if (stepAt(at).form == Form::List) {
    forEachOperand([&](Operand, u32 index) {
      storeRelaxed<u64>(listOf(at) + 8 * index * b.team.channels, b.ports[index].address);
    });
    blockBarrier();
    return 0;
  }

  const Loop plain = b.misaligned_in == tile.number ? Loop::Words : Loop::Packs;
  runFolds(stepAt(at), tile.bytes, b.flagged_in == tile.number ? Loop(tile.protocol) : plain,
           b.has_tail_in == tile.number);
  forEachOperand([&](Operand operand, u32 index) {
    if (finishesMessage(operand)) countMessage(operand, at, index);
  });
  blockBarrier();  // Every thread has folded.
  if (b.fault_in_fold) return b.fault_in_fold;

  forEachOperand([&](Operand operand, u32 index) {
    if (finishesMessage(operand)) closeMessage(operand, at, index);
  });
  return 0;
}

}  // namespace anyccl
