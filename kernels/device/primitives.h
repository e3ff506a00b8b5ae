// The named forms of the one data step. Once a step is open, every operand is an address, be it a
// user's buffer, a peer's buffer or a FIFO slot, so a form comes down to the loop that suits its sources.
#pragma once

#include "dispatch.h"

namespace anyccl {

enum class Sources : u8 { None, One, Pair, Many };

struct Primitives {
  // output <- input
  ANYCCL_INLINE static Sources copy() { return Sources::One; }
  // FIFO <- input
  ANYCCL_INLINE static Sources send() { return Sources::One; }
  // output <- FIFO
  ANYCCL_INLINE static Sources recv() { return Sources::One; }
  // output, FIFO <- FIFO
  ANYCCL_INLINE static Sources recvCopySend() { return Sources::One; }
  // FIFO <- FIFO + input
  ANYCCL_INLINE static Sources recvReduceSend() { return Sources::Pair; }
  // output, FIFO <- FIFO + input
  ANYCCL_INLINE static Sources recvReduceCopySend() { return Sources::Pair; }
  // output, the next rank's output <- FIFO + input
  ANYCCL_INLINE static Sources directRecvReduceCopySend() { return Sources::Pair; }
  // the next rank's output <- output, which the previous rank wrote
  ANYCCL_INLINE static Sources directRecvCopySend() { return Sources::One; }
  // The previous rank wrote the output, and its notice has arrived.
  ANYCCL_INLINE static Sources directRecv() { return Sources::None; }

  ANYCCL_INLINE static Sources of(Step step) {
    switch (step.form) {
      case Form::Copy:
        return copy();
      case Form::Send:
        return send();
      case Form::Recv:
        return recv();
      case Form::RecvCopySend:
        return recvCopySend();
      case Form::RecvReduceSend:
        return recvReduceSend();
      case Form::RecvReduceCopySend:
        return recvReduceCopySend();
      case Form::DirectRecvReduceCopySend:
        return directRecvReduceCopySend();
      case Form::DirectRecvCopySend:
        return directRecvCopySend();
      case Form::DirectRecv:
        return directRecv();
      case Form::Move:
        return Sources::One;
      case Form::Reduce:
        return step.sources == 2 ? Sources::Pair : Sources::Many;
      case Form::Synchronize:
        break;
    }
    return Sources::None;
  }
};

// `loop` is for words, or for `Packs`, which leave a tail if a fold is not a whole number of them.
ANYCCL_INLINE void runFolds(const Work& work, Step step, u32 longest, Loop loop, bool has_tail) {
  const Sources sources = Primitives::of(step);
  if (sources == Sources::None) return;
  if (loop == Loop::Packs && sources == Sources::Pair) loop = Loop::PairOfPacks;
  Job job{longest, step.folds, step.sources, step.destinations, step.scales ? work.scaling : work.reduction};
  ANYCCL_NO_UNROLL
  for (;; loop = Loop::Words, job.longest = 0) {
    if (sources == Sources::One && !step.scales) {
      runMove(loop, bitCast<PackedJob>(job));
    } else {
      runReduce(work.family, loop, bitCast<PackedJob>(job));
    }
    if (loop < Loop::Packs || !has_tail) return;
  }
}

}  // namespace anyccl
