// The named forms of the one data step. Once a step is open, every operand is an address, be it a
// user's buffer, a peer's buffer or a FIFO slot, so a form comes down to a move or a reduction.
#pragma once

#include "dispatch.h"

namespace anyccl {

enum class Action : u8 { None, Move, Reduce };

struct Primitives {
  // output <- input
  ANYCCL_INLINE static Action copy() { return Action::Move; }
  // FIFO <- input
  ANYCCL_INLINE static Action send() { return Action::Move; }
  // output <- FIFO
  ANYCCL_INLINE static Action recv() { return Action::Move; }
  // output, FIFO <- FIFO
  ANYCCL_INLINE static Action recvCopySend() { return Action::Move; }
  // FIFO <- FIFO + input
  ANYCCL_INLINE static Action recvReduceSend() { return Action::Reduce; }
  // output, FIFO <- FIFO + input
  ANYCCL_INLINE static Action recvReduceCopySend() { return Action::Reduce; }
  // output, the next rank's output <- FIFO + input
  ANYCCL_INLINE static Action directRecvReduceCopySend() { return Action::Reduce; }
  // the next rank's output <- output, which the previous rank wrote
  ANYCCL_INLINE static Action directRecvCopySend() { return Action::Move; }
  // The previous rank wrote the output, and its notice has arrived.
  ANYCCL_INLINE static Action directRecv() { return Action::None; }

  ANYCCL_INLINE static Action of(Form form) {
    switch (form) {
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
        return Action::Move;
      case Form::Reduce:
        return Action::Reduce;
      case Form::Synchronize:
      case Form::List:
      case Form::Page:
        break;
    }
    return Action::None;
  }
};

// `loop` is for words, or for `Packs`, which leave a tail if a fold is not a whole number of them.
ANYCCL_INLINE void runFolds(Step step, u32 longest, Loop loop, bool has_tail) {
  const Block& b = block();
  const Action action = Primitives::of(step.form);
  if (action == Action::None) return;
  Job job{longest, step.folds, step.sources, step.destinations, step.scales ? b.work.scaling : b.work.reduction};
  if (loop == Loop::Packs && step.sources >= kMostTogether / 2) loop = Loop::PacksAcross;
  ANYCCL_NO_UNROLL
  for (;; loop = Loop::Words, job.longest = 0) {
    if (action == Action::Move && !step.scales) {
      runMove(loop, bitCast<PackedJob>(job));
    } else {
      runReduce(Family(warpUniform(u32(b.work.family))), loop, bitCast<PackedJob>(job));
    }
    if (loop < Loop::Packs || !has_tail) return;
  }
}

}  // namespace anyccl
