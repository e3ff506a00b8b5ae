// The fold loop for odd shapes: 8-byte words, which may be misaligned or cut short.
#pragma once

#include "accumulator.h"
#include "word.h"

namespace anyccl {

// A fold's operands, which are in `Block` unless there are too many.
class Operands {
 public:
  ANYCCL_INLINE explicit Operands(Job job) : job_(job) {}

  ANYCCL_INLINE u32 sources() const { return areListed() ? block().listed_sources : job_.sources; }
  ANYCCL_INLINE u32 destinations() const { return areListed() ? block().listed_destinations : job_.destinations; }

  ANYCCL_INLINE Address address(u32 operand) const {
    const Block& b = block();
    return areListed() ? loadRelaxed<u64>(b.ports[0].address + 8 * operand * b.team.channels)
                       : b.ports[operand].address;
  }

 private:
  ANYCCL_INLINE bool areListed() const { return job_.sources == 0; }

  Job job_;
};

// Two sources are in flight at once.
template <class T, class Encoding>
ANYCCL_INLINE void reduceWords(Job job, typename Encoding::H hunk, u64 (&result)[Encoding::kWords]) {
  const Operands all(job);
  Accumulator<T, Encoding::kWords> total;
  ANYCCL_NO_UNROLL
  for (u32 first = 0; first < all.sources(); first += 2) {
    const u32 operand = hunk.first_operand + first, count = smaller(all.sources() - first, 2u);
    PlainRead<Encoding> reads[2];
    reads[0].begin(all.address(operand), hunk);
    if (count == 2) reads[1].begin(all.address(operand + 1), hunk);
    u64 words[2][Encoding::kWords];
    reads[0].complete(words[0]);
    reads[1].complete(words[1]);
    total.take(job.reduction, first == 0, count, words);
  }
  total.finish(job.reduction, result);
}

// On AMD, a function in a table has only 128 registers, whatever its kernel has.
#ifdef ANYCCL_INDIRECT_CALL
constexpr u32 kMostWords = 2;
#else
constexpr u32 kMostWords = 4;
#endif

template <class T>
ANYCCL_OUTLINED void foldWords(PackedJob packed) {
  using Encoding = Plain<(T::kPacks < kMostWords ? T::kPacks : kMostWords)>;
  using H = typename Encoding::H;
  Job job = unpack(packed);
  const bool tails_only = job.longest == 0;
  if (tails_only) job.longest = 1;
  const Operands all(job);
  forEachHunk<H>(job, [&](H hunk) {
    if (tails_only) hunk.start = hunk.end & ~15u;
    if (!Encoding::involvesThread(hunk)) return true;
    u64 words[Encoding::kWords];
    if constexpr (kOnlyCopies<T>) {
      PlainRead<Encoding> read;
      read.begin(all.address(hunk.first_operand), hunk);
      read.complete(words);
    } else {
      reduceWords<T, Encoding>(job, hunk, words);
    }
    ANYCCL_NO_UNROLL
    for (u32 d = 0; d < all.destinations(); d++) {
      writePlain<Encoding>(all.address(hunk.first_operand + all.sources() + d), hunk, words);
    }
    return true;
  });
}

}  // namespace anyccl
