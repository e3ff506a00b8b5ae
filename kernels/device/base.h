// The types that the device source and every vendor header share.
#pragma once

namespace anyccl {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;

// Global memory is named by number, so that only a vendor's loads and stores can touch it.
using Address = u64;

// What one 128-bit access moves.
struct alignas(16) Pack {
  u64 low, high;
};

constexpr u32 kMaxBlockThreads = 512;

}  // namespace anyccl
