// The four 8-bit floats, as one type whose format is a few constants.
#pragma once

#include "element.h"

namespace anyccl {

// Placed with its mantissa at the top of an f32's, a code is its value times a power of two, subnormals included.
class Fp8 : public Floating<float, 8> {
 public:
  ANYCCL_INLINE Fp8() {
    const Format format = currentFormat();
    const bool is_e4 = format == Format::E4M3 || format == Format::E4M3Fnuz;
    is_fnuz_ = format == Format::E4M3Fnuz || format == Format::E5M2Fnuz;
    bias_ = (is_e4 ? 7 : 15) + is_fnuz_;
    dropped_bits_ = is_e4 ? 20 : 21;
    special_ = is_fnuz_ ? 0x80 : is_e4 ? 0x7f : 0x7c;
    infinity_ = format == Format::E5M2 ? special_ : special_ - 1;
  }

  ANYCCL_INLINE Value widen(u64 bits) const {
    const u32 top = u32(bits) << 24;
    u32 placed = u32(i32(top) >> (24 - dropped_bits_)) & (kSign | 0x7f << dropped_bits_);
    // The mantissa then tells infinity from NaN, save in the formats whose NaN has none.
    if ((top & (is_fnuz_ ? 0xff : special_) << 24) == special_ << 24) placed |= kInfinity | is_fnuz_;
    return bitCast<float>(placed) * powerOfTwo(127 - bias_);
  }

  ANYCCL_INLINE u64 narrow(Value value) const {
    const u32 bits = bitCast<u32>(value), magnitude = bits & ~kSign;
    const u32 clamped = smaller(magnitude, ((special_ - 1) << dropped_bits_) + ((127 - bias_) << 23));
    // A sum with this has the result's precision, so the adder does the rounding.
    const float rounder = bitCast<float>(larger(clamped & kInfinity, (128 - bias_) << 23) + (dropped_bits_ << 23));
    const float rounded = bitCast<float>(clamped) + rounder - rounder;
    const u32 finite = bitCast<u32>(rounded * powerOfTwo(bias_ - 127)) >> dropped_bits_;
    const u32 code = magnitude == kInfinity ? infinity_ : finite;
    return magnitude > kInfinity ? u32(kNan) + is_fnuz_ : code < is_fnuz_ ? 0 : code | (bits & kSign) >> 24;
  }

 private:
  static constexpr u32 kSign = 0x80000000, kInfinity = 0x7f800000;

  ANYCCL_INLINE static float powerOfTwo(u32 exponent) { return bitCast<float>((exponent + 127) << 23); }

  u32 is_fnuz_, bias_, dropped_bits_;
  // The first code that is not finite, and the code that infinity becomes.
  u32 special_, infinity_;
};

}  // namespace anyccl
