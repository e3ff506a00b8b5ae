// Element types, and the arithmetic on them. Results match the CPU backend's bit for bit.
//
// Each type widens `kBits` bits to the `Value` that a fold accumulates, and narrows it again. A thread has registers
// for `kPacks` packs of each of two sources.
#pragma once

#include "block.h"

namespace anyccl {

ANYCCL_INLINE Format currentFormat() { return Format(warpUniform(u32(block().work.format))); }

ANYCCL_INLINE u32 multiplyHigh(u32 a, u32 b) { return u32(u64(a) * b >> 32); }
ANYCCL_INLINE u64 multiplyHigh(u64 a, u64 b) { return u64(__uint128_t(a) * b >> 64); }

// Signed or not, as the work says.
template <class Unsigned, u32 Bits = 8 * sizeof(Unsigned)>
class Integer {
 public:
  using Value = Unsigned;
  static constexpr u32 kBits = Bits, kPacks = 4;
  static constexpr bool kIsInteger = true;

  ANYCCL_INLINE Integer() : sign_(Value(currentFormat() == Format::Signed) << (Bits - 1)) {}

  ANYCCL_INLINE static Value widen(u64 bits) { return Value(bits); }
  ANYCCL_INLINE static u64 narrow(Value value) { return value; }
  ANYCCL_INLINE static Value factor() { return Value(block().scalar); }
  ANYCCL_INLINE static Value add(Value a, Value b) { return a + b; }
  ANYCCL_INLINE static Value multiply(Value a, Value b) { return a * b; }
  ANYCCL_INLINE Value maximum(Value a, Value b) const { return (b ^ sign_) > (a ^ sign_) ? b : a; }
  ANYCCL_INLINE Value minimum(Value a, Value b) const { return (b ^ sign_) < (a ^ sign_) ? b : a; }

  // Towards zero. A GPU has no divider, and the product with the reciprocal is at most one short.
  ANYCCL_INLINE Value divideByRanks(Value sum) const {
    const Value ranks = block().team.ranks, reciprocal = Value(block().scalar >> (64 - 8 * sizeof(Value)));
    const Value magnitude = sum & sign_ ? 2 * sign_ - sum : sum;
    Value quotient = multiplyHigh(magnitude, reciprocal);
    quotient += magnitude - quotient * ranks >= ranks;
    return sum & sign_ ? 0 - quotient : quotient;
  }

 private:
  Value sign_;
};

using Int32 = Integer<u32>;
using Int64 = Integer<u64>;

// Four elements stay together in a value, which saves registers and makes sums as cheap as those of wider types.
class Int8 : public Int32 {
 public:
  ANYCCL_INLINE static Value factor() { return u8(block().scalar) * 0x01010101u; }
  ANYCCL_INLINE static Value add(Value a, Value b) { return ((a & ~kTops) + (b & ~kTops)) ^ ((a ^ b) & kTops); }
  ANYCCL_INLINE static Value multiply(Value a, Value b) {
    return eachByte(a, b, [](u32 x, u32 y) { return x * y; });
  }
  ANYCCL_INLINE Value maximum(Value a, Value b) const {
    return eachByte(a, b, [this](u32 x, u32 y) { return byte_.maximum(x, y); });
  }
  ANYCCL_INLINE Value minimum(Value a, Value b) const {
    return eachByte(a, b, [this](u32 x, u32 y) { return byte_.minimum(x, y); });
  }
  ANYCCL_INLINE Value divideByRanks(Value sum) const {
    return eachByte(sum, 0, [this](u32 x, u32) { return byte_.divideByRanks(x); });
  }

 private:
  static constexpr u32 kTops = 0x80808080;

  template <class Combine>
  ANYCCL_INLINE static Value eachByte(Value a, Value b, Combine combine) {
    Value result = 0;
    ANYCCL_UNROLL
    for (u32 at = 0; at < 32; at += 8) result |= (combine(a >> at & 0xff, b >> at & 0xff) & 0xff) << at;
    return result;
  }

  Integer<u32, 8> byte_;
};

// Every NaN that a fold produces has the same bits, because processors differ in which payload they pass on.
template <class Float, u32 Bits>
struct Floating {
  using Value = Float;
  static constexpr u32 kBits = Bits, kPacks = Bits == 8 ? 2 : 4;
  static constexpr bool kIsInteger = false;
  static constexpr u64 kNan = ~0ull >> (65 - Bits);

  ANYCCL_INLINE static Value add(Value a, Value b) { return a + b; }
  ANYCCL_INLINE static Value multiply(Value a, Value b) { return a * b; }
  ANYCCL_INLINE static Value maximum(Value a, Value b) { return b > a || isNan(a) ? b : a; }
  ANYCCL_INLINE static Value minimum(Value a, Value b) { return b < a || isNan(a) ? b : a; }
  ANYCCL_INLINE static bool isNan(Value value) { return value != value; }
};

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

// What a fold that only copies moves: bits, untouched.
struct Raw {
  static constexpr u32 kPacks = 8;
};

template <class T>
constexpr bool kOnlyCopies = false;
template <>
constexpr bool kOnlyCopies<Raw> = true;

}  // namespace anyccl
