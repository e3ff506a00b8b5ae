// The device source's leaves on the virtual GPU. kernels/README.md is the contract. Each leaf is a call into the
// driver, whose src/device/intrinsics.rs defines the same table.
#pragma once

#include "base.h"

namespace vgpu {

using anyccl::u16;
using anyccl::u32;
using anyccl::u64;

struct Place {
  u32 thread, threads, x, y;
};

struct Access {
  anyccl::Address address;
  u32 bytes;
  bool is_private;
};

struct Words {
  u64 low, high;
};

struct Intrinsics {
  Place (*place)();
  void (*warpUniform)(u32 value, u64 site);
  bool (*warpAny)(bool);
  void* (*shared)(const void* key, u64 bytes);
  void (*barrier)(u64 site, bool orders_stores);
  Words (*load)(Access);
  void (*store)(Access, Words);
  Words (*loadLine)(Access);
  void (*storeLine)(Access, Words, bool is_wanted);
  u32 (*fetchAdd)(Access, u32);
  void (*release)();
  void (*pause)();
  void (*nap)();
  u64 (*steadyClock)();
  float (*halfToFloat)(u16);
  u16 (*floatToHalf)(float);
};

struct Kernel {
  void (*entry)(const void* parameter);
  u32 parameter_bytes, max_threads;
};

inline const Intrinsics* driver;

// As a default argument, identifies the line of the call.
inline u64 site(const char* file, u32 line) { return reinterpret_cast<u64>(file) << 16 | line; }

template <class T>
T load(anyccl::Address address, bool is_private) {
  const Words words = driver->load({address, sizeof(T), is_private});
  if constexpr (sizeof(T) == 16) {
    return {words.low, words.high};
  } else {
    return T(words.low);
  }
}

template <class T>
void store(anyccl::Address address, T value, bool is_private) {
  if constexpr (sizeof(T) == 16) {
    driver->store({address, 16, is_private}, {value.low, value.high});
  } else {
    driver->store({address, sizeof(T), is_private}, {value, 0});
  }
}

}  // namespace vgpu

#define VGPU_EXPORT extern "C" __attribute__((visibility("default")))
#define VGPU_SITE ::vgpu::site(__builtin_FILE(), __builtin_LINE())

VGPU_EXPORT void vgpu_attach(const vgpu::Intrinsics* intrinsics) { vgpu::driver = intrinsics; }

#define ANYCCL_KERNEL(name, Type, parameter)                                                                        \
  static void name(const Type& parameter);                                                                          \
  VGPU_EXPORT const ::vgpu::Kernel vgpu_kernel_##name = {[](const void* p) { name(*static_cast<const Type*>(p)); }, \
                                                         sizeof(Type), ::anyccl::kMaxBlockThreads};                 \
  static void name([[maybe_unused]] const Type& parameter)
#define ANYCCL_INLINE inline
#define ANYCCL_OUTLINED __attribute__((noinline))
#define ANYCCL_TABLE const
#define ANYCCL_UNROLL
#define ANYCCL_NO_UNROLL

namespace anyccl {

constexpr u32 kWarpSize = VGPU_WARP_SIZE;

inline u32 threadIndex() { return vgpu::driver->place().thread; }
inline u32 blockThreads() { return vgpu::driver->place().threads; }
inline u32 blockX() { return vgpu::driver->place().x; }
inline u32 blockY() { return vgpu::driver->place().y; }
// From the compiler's flag, so that it stays the hardware's whatever a mutant does to `kWarpSize`.
inline u32 indexInWarp() { return threadIndex() % VGPU_WARP_SIZE; }

inline u32 warpUniform(u32 value, u64 site = VGPU_SITE) {
  vgpu::driver->warpUniform(value, site);
  return value;
}

inline bool warpAny(bool condition) { return vgpu::driver->warpAny(condition); }

template <class T>
T& blockShared() {
  static char key;
  return *static_cast<T*>(vgpu::driver->shared(&key, sizeof(T)));
}

inline void blockBarrier(u64 site = VGPU_SITE) { vgpu::driver->barrier(site, true); }
inline void lightBarrier(u64 site = VGPU_SITE) { vgpu::driver->barrier(site, false); }

inline Pack loadPack(Address base, u32 offset, bool is_wanted) {
  return is_wanted ? vgpu::load<Pack>(base + offset, false) : Pack{};
}
inline void storePack(Address base, u32 offset, Pack pack) { vgpu::store(base + offset, pack, false); }

// Here each access to a line joins the warp.
inline void joinWarp() {}

inline Pack loadLine(Address base, u32 offset, bool is_wanted) {
  if (!is_wanted) return {};
  const vgpu::Words words = vgpu::driver->loadLine({base + offset, 16, false});
  return {words.low, words.high};
}

inline void storeLine(Address base, u32 offset, Pack pack, bool is_wanted) {
  vgpu::driver->storeLine({base + offset, 16, false}, {pack.low, pack.high}, is_wanted);
}

template <class T>
T loadRelaxed(Address address) {
  return vgpu::load<T>(address, false);
}

template <class T>
void storeRelaxed(Address address, T value) {
  vgpu::store(address, value, false);
}

template <class T>
T loadPrivate(Address address) {
  return vgpu::load<T>(address, true);
}

template <class T>
void storePrivate(Address address, T value) {
  vgpu::store(address, value, true);
}

inline u32 fetchAddPrivate(Address address, u32 addend) { return vgpu::driver->fetchAdd({address, 4, true}, addend); }

inline void fenceRelease() { vgpu::driver->release(); }
// Loads are neither cached nor reordered here.
inline u64 loadFlag(Address address) { return loadRelaxed<u64>(address); }
inline void acquireFlag() {}
inline void fenceSequential() { vgpu::driver->release(); }

inline void pause() { vgpu::driver->pause(); }
inline void nap() { vgpu::driver->nap(); }
inline u64 steadyClock() { return vgpu::driver->steadyClock(); }

inline float halfToFloat(u16 half) { return vgpu::driver->halfToFloat(half); }
inline u16 floatToHalf(float value) { return vgpu::driver->floatToHalf(value); }

}  // namespace anyccl
