// Element types, and the arithmetic on them. Results match the CPU backend's bit for bit.
#pragma once

#include "block.h"

namespace anyccl {

// Each type widens `kBits` bits to the `Value` that a fold accumulates, and narrows it again. Every NaN that a fold
// produces has the same bits, because processors differ in which payload they pass on.
template <class Signed, class Unsigned>
struct Integer {
  using Value = Signed;
  static constexpr u32 kBits = 8 * sizeof(Value);
  ANYCCL_INLINE static Value widen(u64 bits) { return Value(bits); }
  ANYCCL_INLINE static u64 narrow(Value value) { return Unsigned(value); }
  ANYCCL_INLINE static Value add(Value a, Value b) { return Value(Unsigned(a) + Unsigned(b)); }
  ANYCCL_INLINE static Value multiply(Value a, Value b) { return Value(Unsigned(a) * Unsigned(b)); }
  ANYCCL_INLINE static bool isNan(Value) { return false; }
};

template <class Float, u32 Bits>
struct Floating {
  using Value = Float;
  static constexpr u32 kBits = Bits;
  static constexpr u64 kNan = ~0ull >> (65 - Bits);
  ANYCCL_INLINE static Value add(Value a, Value b) { return a + b; }
  ANYCCL_INLINE static Value multiply(Value a, Value b) { return a * b; }
  ANYCCL_INLINE static bool isNan(Value value) { return value != value; }
};

using I32 = Integer<i32, u32>;
using I64 = Integer<i64, u64>;

struct F64 : Floating<double, 64> {
  ANYCCL_INLINE static Value widen(u64 bits) { return bitCast<double>(bits); }
  ANYCCL_INLINE static u64 narrow(Value value) { return isNan(value) ? kNan : bitCast<u64>(value); }
};

struct F32 : Floating<float, 32> {
  ANYCCL_INLINE static Value widen(u64 bits) { return bitCast<float>(u32(bits)); }
  ANYCCL_INLINE static u64 narrow(Value value) { return isNan(value) ? u32(kNan) : bitCast<u32>(value); }
};

struct F16 : Floating<float, 16> {
  ANYCCL_INLINE static Value widen(u64 bits) { return halfToFloat(u16(bits)); }
  ANYCCL_INLINE static u64 narrow(Value value) { return isNan(value) ? u16(kNan) : floatToHalf(value); }
};

struct Bf16 : Floating<float, 16> {
  ANYCCL_INLINE static Value widen(u64 bits) { return bitCast<float>(u32(bits) << 16); }
  ANYCCL_INLINE static u64 narrow(Value value) {
    const u32 bits = bitCast<u32>(value);
    return isNan(value) ? u32(kNan) : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

// What a fold with one source moves: bits, untouched.
using Raw = Integer<u64, u64>;

// A running fold over `Words` 8-byte words.
template <class T, u32 Words>
class Accumulator {
 public:
  ANYCCL_INLINE void start(const u64 (&words)[Words]) {
    each(words, [](Value, Value next) { return next; });
  }

  // The reduction is chosen per call, not per element, and so needs no template parameter to be cheap.
  ANYCCL_INLINE void fold(Reduction reduction, const u64 (&words)[Words]) {
    switch (reduction) {
      case Reduction::Sum:
        return each(words, [](Value a, Value b) { return T::add(a, b); });
      case Reduction::Prod:
        return each(words, [](Value a, Value b) { return T::multiply(a, b); });
      case Reduction::Max:
        return each(words, [](Value a, Value b) { return b > a || T::isNan(a) ? b : a; });
      case Reduction::Min:
        return each(words, [](Value a, Value b) { return b < a || T::isNan(a) ? b : a; });
    }
  }

  ANYCCL_INLINE void finish(u64 (&words)[Words]) const {
    ANYCCL_UNROLL
    for (u32 w = 0; w < Words; w++) {
      words[w] = 0;
      ANYCCL_UNROLL
      for (u32 i = 0; i < kPerWord; i++) words[w] |= T::narrow(values_[w * kPerWord + i]) << i * T::kBits;
    }
  }

 private:
  using Value = typename T::Value;
  static constexpr u32 kPerWord = 64 / T::kBits;

  template <class Combine>
  ANYCCL_INLINE void each(const u64 (&words)[Words], Combine combine) {
    ANYCCL_UNROLL
    for (u32 i = 0; i < Words * kPerWord; i++) {
      values_[i] = combine(values_[i], T::widen(words[i / kPerWord] >> i % kPerWord * T::kBits));
    }
  }

  Value values_[Words * kPerWord] = {};
};

}  // namespace anyccl
