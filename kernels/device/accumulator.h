// A running fold over `Words` 8-byte words.
#pragma once

#include "element.h"
#include "fp8.h"

namespace anyccl {

// The reduction is chosen per call, not per element, and so needs no template parameter to be cheap.
template <class T, u32 Words>
class Accumulator {
 public:
  ANYCCL_INLINE void start(Reduction reduction, const u64 (&words)[Words]) {
    each(words, [](Value, Value next) { return next; });
    if (reduction == Reduction::Scale || (reduction == Reduction::Mean && !T::kIsInteger)) {
      each(words, [k = factor(reduction)](Value a, Value) { return T::multiply(a, k); });
    }
  }

  ANYCCL_INLINE void fold(Reduction reduction, const u64 (&words)[Words]) {
    if (reduction == Reduction::Sum || (reduction == Reduction::Mean && T::kIsInteger)) {
      each(words, [](Value a, Value b) { return T::add(a, b); });
    } else if (reduction == Reduction::Prod) {
      each(words, [](Value a, Value b) { return T::multiply(a, b); });
    } else if (reduction == Reduction::Max) {
      each(words, [this](Value a, Value b) { return type_.maximum(a, b); });
    } else if (reduction == Reduction::Min) {
      each(words, [this](Value a, Value b) { return type_.minimum(a, b); });
    } else if constexpr (!T::kIsInteger) {
      each(words, [k = factor(reduction)](Value a, Value b) { return T::add(a, T::multiply(b, k)); });
    }
  }

  // Folds in the first `count` of several sources.
  template <u32 Sources>
  ANYCCL_INLINE void take(Reduction reduction, bool starts, u32 count, const u64 (&words)[Sources][Words]) {
    // Sums are worth a copy of the arithmetic for each source, where that is short.
    if (Sources > 2 && T::kBits > 8 && reduction == Reduction::Sum) {
      starts ? start(Reduction::Sum, words[0]) : fold(Reduction::Sum, words[0]);
      ANYCCL_UNROLL
      for (u32 s = 1; s < Sources; s++) {
        if (s < count) fold(Reduction::Sum, words[s]);
      }
      return;
    }
    ANYCCL_NO_UNROLL
    for (u32 s = 0; s < count; s++) {
      // An index would put the words on the stack.
      u64 next[Words] = {};
      ANYCCL_UNROLL
      for (u32 i = 0; i < Sources * Words; i++)
        next[i % Words] = i / Words == s ? words[i / Words][i % Words] : next[i % Words];
      starts&& s == 0 ? start(reduction, next) : fold(reduction, next);
    }
  }

  ANYCCL_INLINE void finish(Reduction reduction, u64 (&words)[Words]) {
    if constexpr (T::kIsInteger) {
      if (reduction == Reduction::Mean) each(words, [this](Value sum, Value) { return type_.divideByRanks(sum); });
    }
    ANYCCL_UNROLL
    for (u32 w = 0; w < Words; w++) {
      words[w] = 0;
      ANYCCL_UNROLL
      for (u32 i = 0; i < kPerWord; i++) words[w] |= type_.narrow(values_[w * kPerWord + i]) << i * T::kBits;
    }
  }

 private:
  using Value = typename T::Value;
  static constexpr u32 kPerWord = 64 / T::kBits;

  ANYCCL_INLINE Value factor([[maybe_unused]] Reduction reduction) const {
    if constexpr (T::kIsInteger) {
      return T::factor();
    } else {
      const u64 scalar = block().scalar;
      return reduction == Reduction::Mean && T::kBits < 32 ? F32::widen(scalar) : type_.widen(scalar);
    }
  }

  template <class Combine>
  ANYCCL_INLINE void each(const u64 (&words)[Words], Combine combine) {
    ANYCCL_UNROLL
    for (u32 i = 0; i < Words * kPerWord; i++) {
      values_[i] = combine(values_[i], type_.widen(words[i / kPerWord] >> i % kPerWord * T::kBits));
    }
  }

  T type_;
  Value values_[Words * kPerWord] = {};
};

}  // namespace anyccl
