// Picks the fold loop for an element type: by a switch or, with ANYCCL_INDIRECT_CALL, from a table.
#pragma once

#include "fold_packs.h"
#include "fold_words.h"

namespace anyccl {

// In the order of `DataType`.
#define ANYCCL_FOR_EACH_TYPE(X) X(I32) X(I64) X(F16) X(F32) X(F64) X(Bf16)

#ifdef ANYCCL_INDIRECT_CALL

struct FoldLoops {
  void (*pair)(PackedJob);
  void (*many)(PackedJob);
  void (*words)(PackedJob, bool);
};

#define ANYCCL_ROW(T) {foldPacks<T, 2>, foldPacks<T, kMany>, foldWords<T>},
ANYCCL_TABLE FoldLoops kFoldTable[] = {ANYCCL_FOR_EACH_TYPE(ANYCCL_ROW)};
#undef ANYCCL_ROW

ANYCCL_INLINE void reducePacks(DataType type, bool pair, PackedJob job) {
  (pair ? kFoldTable[u32(type)].pair : kFoldTable[u32(type)].many)(job);
}

ANYCCL_INLINE void reduceWords(DataType type, PackedJob job, bool tails_only) {
  kFoldTable[u32(type)].words(job, tails_only);
}

#else

ANYCCL_INLINE void reducePacks(DataType type, bool pair, PackedJob job) {
#define ANYCCL_CASE(T) \
  case DataType::T:    \
    return pair ? foldPacks<T, 2>(job) : foldPacks<T, kMany>(job);
  switch (type) { ANYCCL_FOR_EACH_TYPE(ANYCCL_CASE) }
#undef ANYCCL_CASE
}

ANYCCL_INLINE void reduceWords(DataType type, PackedJob job, bool tails_only) {
#define ANYCCL_CASE(T) \
  case DataType::T:    \
    return foldWords<T>(job, tails_only);
  switch (type) { ANYCCL_FOR_EACH_TYPE(ANYCCL_CASE) }
#undef ANYCCL_CASE
}

#endif

}  // namespace anyccl
