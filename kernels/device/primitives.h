// The named forms of the one data step. Once a step is open, every operand is an address, be it a
// user's buffer, a peer's buffer or a FIFO slot, so a form comes down to the loop that suits its sources.
#pragma once

#include "dispatch.h"

namespace anyccl {

class Primitives {
 public:
  ANYCCL_INLINE Primitives(Job job, DataType type, bool in_packs, bool has_tail)
      : job_(bitCast<PackedJob>(job)), type_(type), in_packs_(in_packs), has_tail_(has_tail) {}

  // output <- input
  ANYCCL_INLINE void copy() const { move(); }
  // FIFO <- input
  ANYCCL_INLINE void send() const { move(); }
  // output <- FIFO
  ANYCCL_INLINE void recv() const { move(); }
  // output, FIFO <- FIFO
  ANYCCL_INLINE void recvCopySend() const { move(); }
  // FIFO <- FIFO + input
  ANYCCL_INLINE void recvReduceSend() const { reduce(true); }
  // output, FIFO <- FIFO + input
  ANYCCL_INLINE void recvReduceCopySend() const { reduce(true); }
  // output, the next rank's output <- FIFO + input
  ANYCCL_INLINE void directRecvReduceCopySend() const { reduce(true); }
  // the next rank's output <- output, which the previous rank wrote
  ANYCCL_INLINE void directRecvCopySend() const { move(); }
  // The previous rank wrote the output, and its notice has arrived.
  ANYCCL_INLINE void directRecv() const {}

  ANYCCL_INLINE void run(Form form) const {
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
        return move();
      case Form::Reduce:
        return reduce(bitCast<Job>(job_).sources == 2);
      case Form::Synchronize:
        return;
    }
  }

 private:
  ANYCCL_INLINE void move() const {
    if (in_packs_) foldPacks<Raw, 1>(job_);
    if (!in_packs_ || has_tail_) moveWords(job_, in_packs_);
  }

  ANYCCL_INLINE void reduce(bool pair) const {
    if (in_packs_) reducePacks(type_, pair, job_);
    if (!in_packs_ || has_tail_) reduceWords(type_, job_, in_packs_);
  }

  PackedJob job_;
  DataType type_;
  bool in_packs_, has_tail_;
};

}  // namespace anyccl
