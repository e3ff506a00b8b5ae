// The fold loop for latency and for odd shapes: 8-byte words, which may carry flags, be misaligned or be cut short.
#pragma once

#include "accumulator.h"
#include "word.h"

namespace anyccl {

// A fold's operands, which are in `Block` unless there are too many.
template <class Encoding>
class Operands {
 public:
  ANYCCL_INLINE explicit Operands(Job job) : job_(job) {}

  ANYCCL_INLINE u32 sources() const { return areListed() ? block().listed_sources : job_.sources; }
  ANYCCL_INLINE u32 destinations() const { return areListed() ? block().listed_destinations : job_.destinations; }

  ANYCCL_INLINE Address address(u32 operand) const {
    const Block& b = block();
    return areListed() ? loadRelaxed<u64>(b.address[0] + 8 * operand * b.team.channels) : b.address[operand];
  }

 private:
  ANYCCL_INLINE bool areListed() const { return !Encoding::kHasFlags && job_.sources == 0; }

  Job job_;
};

// A read of a thread's words in two halves, so that several can be in flight.
template <class Encoding>
class Read {
  using H = typename Encoding::H;
  static constexpr u32 kWords = Encoding::kWords;

 public:
  ANYCCL_INLINE void begin(Operands<Encoding> all, H hunk, u32 operand) {
    if constexpr (Encoding::kHasFlags) {
      if (block().is_flagged[operand]) return Encoding::request(hunk, operand, raw_);
    }
    const Address base = all.address(operand);
    ANYCCL_UNROLL
    for (u32 w = 0; w < kWords; w++) raw_[w] = requestWord(base, Encoding::offset(hunk, w), hunk.end);
  }

  // False after a fault.
  ANYCCL_INLINE bool complete(Operands<Encoding> all, [[maybe_unused]] H hunk, u32 operand,
                              u64 (&words)[kWords]) const {
    if constexpr (Encoding::kHasFlags) {
      if (block().is_flagged[operand]) return Encoding::await(hunk, operand, raw_, words);
    }
    const Address base = all.address(operand);
    ANYCCL_UNROLL
    for (u32 w = 0; w < kWords; w++) words[w] = takeWord(base, raw_[w]);
    return true;
  }

 private:
  Pack raw_[kWords] = {};
};

template <class Encoding>
ANYCCL_INLINE void writeWords(Operands<Encoding> all, typename Encoding::H hunk, u32 operand,
                              const u64 (&words)[Encoding::kWords]) {
  if constexpr (Encoding::kHasFlags) {
    if (block().is_flagged[operand]) return Encoding::write(hunk, operand, words);
  }
  const Address base = all.address(operand);
  ANYCCL_UNROLL
  for (u32 w = 0; w < Encoding::kWords; w++) storeWord(base, Encoding::offset(hunk, w), hunk.end, words[w]);
}

// `Together` sources are in flight at once. False after a fault.
template <class T, class Encoding, u32 Together>
ANYCCL_INLINE bool reduceWords(Job job, typename Encoding::H hunk, u64 (&result)[Encoding::kWords]) {
  constexpr u32 kWords = Encoding::kWords;
  const Operands<Encoding> all(job);
  Accumulator<T, kWords> total;
  ANYCCL_NO_UNROLL
  for (u32 first = 0; first < all.sources(); first += Together) {
    const u32 operand = hunk.first_operand + first, sources = smaller(all.sources() - first, Together);
    Read<Encoding> reads[Together];
    u64 words[Together][kWords] = {};
    ANYCCL_UNROLL
    for (u32 s = 0; s < Together; s++) {
      if (s < sources) reads[s].begin(all, hunk, operand + s);
    }
    ANYCCL_UNROLL
    for (u32 s = 0; s < Together; s++) {
      if (s < sources && !reads[s].complete(all, hunk, operand + s, words[s])) return false;
    }
    // The words queue up for one copy of the arithmetic: an index would put them on the stack.
    ANYCCL_NO_UNROLL
    for (u32 s = 0; s < sources; s++) {
      first + s == 0 ? total.start(job.reduction, words[0]) : total.fold(job.reduction, words[0]);
      ANYCCL_UNROLL
      for (u32 i = kWords; i < Together * kWords; i++)
        words[i / kWords - 1][i % kWords] = words[i / kWords][i % kWords];
    }
  }
  total.finish(job.reduction, result);
  return true;
}

template <class T, class Encoding, u32 Together = 1>
ANYCCL_OUTLINED void foldWords(PackedJob packed) {
  using H = typename Encoding::H;
  Job job = unpack(packed);
  const bool tails_only = !Encoding::kHasFlags && job.longest == 0;
  if (tails_only) job.longest = 1;
  const Operands<Encoding> all(job);
  forEachHunk<H>(job, [&](H hunk) {
    if (tails_only) hunk.start = hunk.end & ~15u;
    if (!Encoding::involvesThread(hunk)) return true;
    u64 words[Encoding::kWords] = {};  // To ptxas, a register that some path leaves unset is live everywhere.
    if constexpr (kOnlyCopies<T>) {
      Read<Encoding> read;
      read.begin(all, hunk, hunk.first_operand);
      if (!read.complete(all, hunk, hunk.first_operand, words)) return false;
    } else if (!reduceWords<T, Encoding, Together>(job, hunk, words)) {
      return false;
    }
    ANYCCL_NO_UNROLL
    for (u32 d = 0; d < all.destinations(); d++) writeWords(all, hunk, hunk.first_operand + all.sources() + d, words);
    return true;
  });
}

}  // namespace anyccl
