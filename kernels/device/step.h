// One step: a thread for each operand waits for it, the block folds, and the same threads tell the peers.
#pragma once

#include "link.h"
#include "primitives.h"

namespace anyccl {

// Where a lane is in its schedule.
struct Cursor {
  u64 chunk_bytes;
  // The current tile, as a range of every chunk.
  u64 tile_start;
  u32 tile_bytes;
  u32 fingerprint;
  // Steps begun in this launch.
  u32 steps;
  Protocol protocol;
};

// Returns a fault, or zero.
ANYCCL_INLINE u32 claimMessage(const Work& work, const Cursor& cursor, Operand operand, u32 index) {
  Block& b = block();
  const Link link(work, operand.rank);
  const bool is_packet = b.is_packet[index];
  if (operand.role == Role::FifoIn || operand.role == Role::Wait) {
    const u32 message = b.message[index] = ++b.received[operand.rank];
    b.address[index] = link.slotIn(message, cursor.protocol);
    const u32 fault = link.awaitNotice(message, cursor.fingerprint);
    if (!is_packet) fenceAcquire();
    return fault;
  }
  const u32 message = b.message[index] = ++b.sent[operand.rank];
  b.address[index] = link.slotOut(message, cursor.protocol);
  if (u32 fault = link.awaitRoom(message)) return fault;
  if (isDueForSweep(message)) sweep(link.slotOut(message, Protocol::Ll), message);
  // Packets show their own arrival, so their notice travels ahead of them.
  if (is_packet) link.post(message, cursor.fingerprint);
  return 0;
}

ANYCCL_INLINE void openOperand(const Work& work, const Cursor& cursor, Operand operand, u32 index) {
  Block& b = block();
  const u64 offset = operand.chunk * cursor.chunk_bytes + cursor.tile_start;
  if (operand.measures) {
    const u32 bytes = offset < work.bytes ? u32(smaller<u64>(cursor.tile_bytes, work.bytes - offset)) : 0;
    b.bytes[operand.fold] = bytes;
    if (bytes % 16 != 0) b.has_tail_in = cursor.steps;
  }
  b.peer[index] = operand.rank;
  b.is_packet[index] =
      cursor.protocol == Protocol::Ll && (operand.role == Role::FifoIn || operand.role == Role::FifoOut);
  if (operand.role == Role::Input || operand.role == Role::Output) {
    const Address address = b.address[index] = b.buffers[operand.rank][operand.role == Role::Output] + offset;
    if (address % 16 != 0) b.misaligned_in = cursor.steps;
  } else if (u32 fault = claimMessage(work, cursor, operand, index)) {
    b.fault_in_open = fault;
  }
}

ANYCCL_INLINE void closeOperand(const Work& work, const Cursor& cursor, Operand operand, u32 index) {
  const Block& b = block();
  const Link link(work, operand.rank);
  if (operand.role == Role::FifoIn || operand.role == Role::Wait) {
    link.release(b.message[index]);
  } else if ((operand.role == Role::FifoOut && !b.is_packet[index]) || operand.role == Role::Signal) {
    fenceRelease();  // Covers the stores of the whole block.
    link.post(b.message[index], cursor.fingerprint);
  }
}

// Runs the step at word `at` of the program and moves `at` past it. Returns a fault, or zero, alike in all threads.
ANYCCL_INLINE u32 runStep(const Work& work, Cursor& cursor, u32& at) {
  const Block& b = block();
  const Step step = bitCast<Step>(b.program[at]);
  const u32 first = at + 1;
  at = first + step.operands;
  cursor.steps++;

  ANYCCL_NO_UNROLL
  for (u32 i = threadIndex(); i < step.operands; i += blockThreads()) {
    openOperand(work, cursor, bitCast<Operand>(b.program[first + i]), i);
  }
  blockBarrier();  // Every operand is ready.
  if (b.fault_in_open) return b.fault_in_open;

  const Job job{cursor.tile_bytes, step.folds, step.sources, step.destinations, work.reduction};
  const bool in_packs = cursor.protocol == Protocol::Simple && b.misaligned_in != cursor.steps;
  Primitives(job, work.data_type, in_packs, b.has_tail_in == cursor.steps).run(step.form);
  blockBarrier();  // Every thread has folded.
  if (b.fault_in_fold) return b.fault_in_fold;

  ANYCCL_NO_UNROLL
  for (u32 i = threadIndex(); i < step.operands; i += blockThreads()) {
    closeOperand(work, cursor, bitCast<Operand>(b.program[first + i]), i);
  }
  return 0;
}

}  // namespace anyccl
