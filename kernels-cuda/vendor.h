// The device source's leaves on NVIDIA GPUs, for clang and nvcc alike. kernels/README.md is the contract.
// Shared accesses and atomics are inline PTX, because clang drops the ordering and scope of its built-in atomics.
#pragma once

#include "base.h"

// A grid constant may be indexed and referred to where it lies; any other parameter would be copied to the stack.
#define ANYCCL_KERNEL(name, Type, parameter)                                                  \
  extern "C" __attribute__((global, launch_bounds(::anyccl::kMaxBlockThreads, 1))) void name( \
      const __attribute__((grid_constant)) Type parameter)
#define ANYCCL_INLINE __attribute__((device, always_inline)) inline
#define ANYCCL_OUTLINED __attribute__((device, noinline))
#define ANYCCL_TABLE __attribute__((device)) const
#define ANYCCL_UNROLL _Pragma("unroll")
#define ANYCCL_NO_UNROLL _Pragma("unroll 1")

namespace anyccl {

constexpr u32 kWarpSize = 32;

#define ANYCCL_SPECIAL_REGISTER(function, name)   \
  ANYCCL_INLINE u32 function() {                  \
    u32 value;                                    \
    asm("mov.u32 %0, %%" name ";" : "=r"(value)); \
    return value;                                 \
  }
ANYCCL_SPECIAL_REGISTER(threadIndex, "tid.x")
ANYCCL_SPECIAL_REGISTER(blockThreads, "ntid.x")
ANYCCL_SPECIAL_REGISTER(blockX, "ctaid.x")
ANYCCL_SPECIAL_REGISTER(blockY, "ctaid.y")
ANYCCL_SPECIAL_REGISTER(indexInWarp, "laneid")
#undef ANYCCL_SPECIAL_REGISTER

ANYCCL_INLINE u32 warpUniform(u32 value) { return value; }

ANYCCL_INLINE bool warpAny(bool condition) {
  u32 any;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.any.pred p, p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(u32(condition)));
  return any != 0;
}

template <class T>
ANYCCL_INLINE T& blockShared() {
  static __attribute__((shared, aligned(16))) u8 storage[sizeof(T)];
  return *reinterpret_cast<T*>(storage);
}

// Unlike `bar.sync`, this form lets the threads of a warp arrive apart, as they may after a spin loop.
ANYCCL_INLINE void blockBarrier() { asm volatile("barrier.sync 0;" ::: "memory"); }

ANYCCL_INLINE void lightBarrier() { blockBarrier(); }

ANYCCL_INLINE Pack loadPack(Address base, u32 offset, bool is_wanted) {
  Pack pack;
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %3, 0; mov.u64 %0, 0; mov.u64 %1, 0;"
      " @p ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2]; }"
      : "=l"(pack.low), "=l"(pack.high)
      : "l"(base + offset), "r"(u32(is_wanted))
      : "memory");
  return pack;
}

ANYCCL_INLINE void storePack(Address base, u32 offset, Pack pack) {
  asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(base + offset), "l"(pack.low), "l"(pack.high)
               : "memory");
}

// Only threads that have converged issue one instruction. Doing this before each load would stop them from overlapping.
ANYCCL_INLINE void joinWarp() { asm volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }

ANYCCL_INLINE Pack loadLine(Address base, u32 offset, bool is_wanted) { return loadPack(base, offset, is_wanted); }

ANYCCL_INLINE void storeLine(Address base, u32 offset, Pack pack, bool is_wanted) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %3, 0; bar.warp.sync 0xffffffff;"
      " @p st.relaxed.sys.global.v2.u64 [%0], {%1, %2}; }" ::"l"(base + offset),
      "l"(pack.low), "l"(pack.high), "r"(u32(is_wanted))
      : "memory");
}

template <class T>
ANYCCL_INLINE T loadRelaxed(Address address);
template <class T>
ANYCCL_INLINE void storeRelaxed(Address address, T value);

#define ANYCCL_RELAXED_ACCESS(T, Register, constraint)                                                             \
  template <>                                                                                                      \
  ANYCCL_INLINE T loadRelaxed<T>(Address address) {                                                                \
    Register value;                                                                                                \
    asm volatile("ld.relaxed.sys.global." #T " %0, [%1];" : "=" constraint(value) : "l"(address) : "memory");      \
    return T(value);                                                                                               \
  }                                                                                                                \
  template <>                                                                                                      \
  ANYCCL_INLINE void storeRelaxed<T>(Address address, T value) {                                                   \
    asm volatile("st.relaxed.sys.global." #T " [%0], %1;" ::"l"(address), constraint(Register(value)) : "memory"); \
  }
ANYCCL_RELAXED_ACCESS(u8, u32, "r")
ANYCCL_RELAXED_ACCESS(u16, u16, "h")
ANYCCL_RELAXED_ACCESS(u32, u32, "r")
ANYCCL_RELAXED_ACCESS(u64, u64, "l")
#undef ANYCCL_RELAXED_ACCESS

template <class T>
ANYCCL_INLINE T loadPrivate(Address address) {
  return *reinterpret_cast<const T*>(address);
}

template <class T>
ANYCCL_INLINE void storePrivate(Address address, T value) {
  *reinterpret_cast<T*>(address) = value;
}

ANYCCL_INLINE u32 fetchAddPrivate(Address address, u32 addend) {
  u32 previous;
  asm volatile("atom.relaxed.gpu.global.add.u32 %0, [%1], %2;" : "=r"(previous) : "l"(address), "r"(addend) : "memory");
  return previous;
}

// A load that acquires only drops the L1 cache. A fence would also wait for the stores that are on their way to peers.
ANYCCL_INLINE u64 loadFlag(Address address) {
  u64 value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
  return value;
}

ANYCCL_INLINE void acquireFlag() {}

ANYCCL_INLINE void fenceRelease() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

ANYCCL_INLINE void fenceSequential() { asm volatile("fence.sc.sys;" ::: "memory"); }

ANYCCL_INLINE void pause() { asm volatile("" ::: "memory"); }

ANYCCL_INLINE void nap() { asm volatile("nanosleep.u32 1000;" ::: "memory"); }

ANYCCL_INLINE u64 steadyClock() {
  u64 nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

ANYCCL_INLINE float halfToFloat(u16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

ANYCCL_INLINE u16 floatToHalf(float value) {
  u16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

}  // namespace anyccl
