// Picks the fold loop for an element type: by a switch or, with ANYCCL_INDIRECT_CALL, from a table.
#pragma once

#include "fold_flagged.h"
#include "fold_packs.h"
#include "fold_words.h"
#include "line.h"
#include "packet.h"

namespace anyccl {

// Words of each protocol, in the order of `Protocol`, and then aligned packs of few sources and of many.
enum class Loop : u8 { Words, Packets, Lines, Packs, PacksAcross };

ANYCCL_INLINE void runMove(Loop loop, PackedJob job) {
  if (loop == Loop::Packets) return foldFlagged<Raw, Packets<4>>(job);
  if (loop == Loop::Words) return foldWords<Raw>(job);
  if (loop == Loop::Lines) return foldFlagged<Raw, Lines<4>>(job);
  foldPacks<Raw>(job);
}

// In the order of `Family`.
#define ANYCCL_FOR_EACH_TYPE(X) X(Int8) X(Int32) X(Int64) X(Fp8) X(F16) X(Bf16) X(F32) X(F64)

// In the order of `Loop`. Packets are for short messages, which one word for each thread spreads the widest.
#define ANYCCL_FOR_EACH_LOOP(X, T)       \
  X(Words, foldWords<T>)                 \
  X(Packets, foldFlagged<T, Packets<1>>) \
  X(Lines, foldFlagged<T, Lines<1>>)     \
  X(Packs, foldPacks<T>)                 \
  X(PacksAcross, foldPacksAcross<T>)

#ifdef ANYCCL_INDIRECT_CALL

using FoldLoop = void (*)(PackedJob);

#define ANYCCL_ENTRY(name, ...) __VA_ARGS__,
#define ANYCCL_ROW(T) {ANYCCL_FOR_EACH_LOOP(ANYCCL_ENTRY, T)},
ANYCCL_TABLE FoldLoop kFoldTable[][u32(Loop::PacksAcross) + 1] = {ANYCCL_FOR_EACH_TYPE(ANYCCL_ROW)};

ANYCCL_INLINE void runReduce(Family family, Loop loop, PackedJob job) { kFoldTable[u32(family)][u32(loop)](job); }

#else

#define ANYCCL_ENTRY(name, ...) \
  case Loop::name:              \
    return __VA_ARGS__(job);
#define ANYCCL_ROW(T)                                       \
  case Family::T:                                           \
    switch (loop) { ANYCCL_FOR_EACH_LOOP(ANYCCL_ENTRY, T) } \
    return;

ANYCCL_INLINE void runReduce(Family family, Loop loop, PackedJob job) {
  switch (family) { ANYCCL_FOR_EACH_TYPE(ANYCCL_ROW) }
}

#endif

#undef ANYCCL_ENTRY
#undef ANYCCL_ROW

}  // namespace anyccl
