// The device source's leaves on AMD GPUs. kernels/README.md is the contract.
#pragma once

#include "base.h"

// The body reads the parameter where the runtime put it. Naming it would invite a copy to the stack.
#define ANYCCL_KERNEL(name, Type, parameter)                                                  \
  static ANYCCL_INLINE void name##_body(const Type& parameter);                               \
  extern "C" __attribute__((amdgpu_kernel, visibility("protected"),                           \
                            amdgpu_flat_work_group_size(1, ::anyccl::kMaxBlockThreads))) void \
  name(const Type) {                                                                          \
    name##_body(*(const Type*)__builtin_amdgcn_kernarg_segment_ptr());                        \
  }                                                                                           \
  static ANYCCL_INLINE void name##_body(const Type& parameter)
#define ANYCCL_INLINE __attribute__((always_inline)) inline
// Internal, so that the compiler knows every caller and the size of the stack. If none makes a tail call, the function
// need not save registers there, which would cost it a trip to memory.
#define ANYCCL_OUTLINED __attribute__((noinline, internal_linkage, not_tail_called))
#define ANYCCL_TABLE const
#define ANYCCL_UNROLL _Pragma("unroll")
#define ANYCCL_NO_UNROLL _Pragma("nounroll")

namespace anyccl {

constexpr u32 kWarpSize = ANYCCL_WARP_SIZE;

namespace amd {

// The cache bits that the compiler gives a relaxed atomic at system scope. Where they stop short of the L2 cache, the
// host has to allocate shared memory uncached or fine-grained.
#if defined(__gfx942__) || defined(__gfx950__)
constexpr int kLoadBits = 17, kStoreBits = 17;  // sc0 sc1
#elif defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx1100__)
constexpr int kLoadBits = 1, kStoreBits = 0;  // glc
#else
#error "the cache bits of this architecture are unknown"
#endif

// The last word of a descriptor for raw 32-bit data.
#if defined(__GFX11__)
constexpr int kRawBuffer = 0x31004000;
#else
constexpr int kRawBuffer = 0x00020000;
#endif

using Words = u32 __attribute__((vector_size(16)));

template <class T>
using Global = __attribute__((address_space(1))) T;

template <class T>
[[clang::loader_uninitialized]] alignas(16) __attribute__((address_space(3))) u8 sharedStorage[sizeof(T)];

// Volatile global loads wait one by one; buffer loads take cache bits and still overlap. Their descriptor lives in
// scalar registers, so unless the base is known to be uniform, each access becomes a loop over the lanes.
ANYCCL_INLINE __amdgpu_buffer_rsrc_t bufferAt(Address base, bool is_wanted = true) {
  const u32 low = __builtin_amdgcn_readfirstlane(u32(base)), high = __builtin_amdgcn_readfirstlane(u32(base >> 32));
  // A load from an empty buffer gives zeros, with no access and no branch.
  const u32 bytes = __builtin_amdgcn_readfirstlane(is_wanted ? 0xffffffff : 0);
  return __builtin_amdgcn_make_buffer_rsrc(reinterpret_cast<void*>(u64(high) << 32 | low), 0, bytes, kRawBuffer);
}

// In assembly, because the compiler may drop the wait that its own release fence needs.
ANYCCL_INLINE void awaitAccesses() {
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#if defined(__GFX11__)
  asm volatile("s_waitcnt_vscnt null, 0" ::: "memory");
#endif
}

// A class cannot be copied to or from another address space, so a pack travels as a vector.
template <class T>
struct Bits {
  using Type = T;
};
template <>
struct Bits<Pack> {
  using Type = Words __attribute__((may_alias));
};

}  // namespace amd

ANYCCL_INLINE u32 threadIndex() { return __builtin_amdgcn_workitem_id_x(); }
ANYCCL_INLINE u32 blockThreads() { return __builtin_amdgcn_workgroup_size_x(); }
ANYCCL_INLINE u32 blockX() { return __builtin_amdgcn_workgroup_id_x(); }
ANYCCL_INLINE u32 blockY() { return __builtin_amdgcn_workgroup_id_y(); }

ANYCCL_INLINE u32 indexInWarp() {
  const u32 inLowHalf = __builtin_amdgcn_mbcnt_lo(~0u, 0);
  return kWarpSize == 64 ? __builtin_amdgcn_mbcnt_hi(~0u, inLowHalf) : inLowHalf;
}

ANYCCL_INLINE u32 warpUniform(u32 value) { return __builtin_amdgcn_readfirstlane(value); }

ANYCCL_INLINE bool warpAny(bool condition) { return __builtin_amdgcn_ballot_w64(condition) != 0; }

template <class T>
ANYCCL_INLINE T& blockShared() {
  return *(T*)amd::sharedStorage<T>;
}

// A later fence waits only for its own warp's stores, so every warp finishes its own here.
ANYCCL_INLINE void blockBarrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  amd::awaitAccesses();
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

ANYCCL_INLINE void lightBarrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

ANYCCL_INLINE Pack loadPack(Address base, u32 offset, bool is_wanted) {
  return __builtin_bit_cast(
      Pack, __builtin_amdgcn_raw_buffer_load_b128(amd::bufferAt(base, is_wanted), offset, 0, amd::kLoadBits));
}

ANYCCL_INLINE void storePack(Address base, u32 offset, Pack pack) {
  const auto words = __builtin_bit_cast(amd::Words, pack);
  __builtin_amdgcn_raw_buffer_store_b128(words, amd::bufferAt(base), offset, 0, amd::kStoreBits);
}

// A warp runs in lockstep. The barrier only keeps the compiler from copying an access into divergent branches.
ANYCCL_INLINE void joinWarp() { __builtin_amdgcn_wave_barrier(); }

ANYCCL_INLINE Pack loadLine(Address base, u32 offset, bool is_wanted) { return loadPack(base, offset, is_wanted); }

ANYCCL_INLINE void storeLine(Address base, u32 offset, Pack pack, bool is_wanted) {
  joinWarp();
  if (is_wanted) storePack(base, offset, pack);
}

template <class T>
ANYCCL_INLINE T loadRelaxed(Address address) {
  return __atomic_load_n((amd::Global<T>*)address, __ATOMIC_RELAXED);
}

template <class T>
ANYCCL_INLINE void storeRelaxed(Address address, T value) {
  __atomic_store_n((amd::Global<T>*)address, value, __ATOMIC_RELAXED);
}

template <class T>
ANYCCL_INLINE T loadPrivate(Address address) {
  using Bits = typename amd::Bits<T>::Type;
  const Bits bits = *(amd::Global<Bits>*)address;
  return __builtin_bit_cast(T, bits);
}

template <class T>
ANYCCL_INLINE void storePrivate(Address address, T value) {
  using Bits = typename amd::Bits<T>::Type;
  *(amd::Global<Bits>*)address = __builtin_bit_cast(Bits, value);
}

ANYCCL_INLINE u32 fetchAddPrivate(Address address, u32 addend) {
  return __scoped_atomic_fetch_add((amd::Global<u32>*)address, addend, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

ANYCCL_INLINE void fenceRelease() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  amd::awaitAccesses();
}

// A load that acquires would invalidate caches in every poll.
ANYCCL_INLINE u64 loadFlag(Address address) { return loadRelaxed<u64>(address); }

// Other warps load after a `lightBarrier`, which would not wait for the invalidation.
ANYCCL_INLINE void acquireFlag() {
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
  amd::awaitAccesses();
}

ANYCCL_INLINE void fenceSequential() {
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
  amd::awaitAccesses();
}

ANYCCL_INLINE void pause() { asm volatile("" ::: "memory"); }

// In units of 64 cycles.
ANYCCL_INLINE void nap() { asm volatile("s_sleep 32" ::: "memory"); }

// The real-time counter, whose rate depends on the device.
ANYCCL_INLINE u64 steadyClock() { return __builtin_readsteadycounter(); }

ANYCCL_INLINE float halfToFloat(u16 half) { return __builtin_bit_cast(_Float16, half); }

ANYCCL_INLINE u16 floatToHalf(float value) { return __builtin_bit_cast(u16, static_cast<_Float16>(value)); }

}  // namespace anyccl
