// Tells the profiler when each call and each step began and ended. Only the scribe does so, and it never waits for the
// host.
#pragma once

#include "block.h"

namespace anyccl {

ANYCCL_INLINE bool keeps(Log log) { return block().team.logs[u32(log)] != 0 && isScribe(); }

ANYCCL_INLINE void beginSpan(Log log) {
  if (keeps(log)) block().began[u32(log)] = steadyClock();
}

// Only if this thread `keeps` the log. The next span begins where this one ends.
ANYCCL_INLINE void endSpan(Log log, u64 bytes, u8 form, u8 blocks) {
  Block& b = block();
  const u64 now = steadyClock(), began = b.began[u32(log)];
  b.began[u32(log)] = now;
  const u32 index = fetchAddPrivate(b.team.logged + 4 * u32(log), 1);
  const Address record = b.team.logs[u32(log)] + index % kLogRecords * sizeof(Record);
  const auto put = [&](u32 at, u64 value) {
    storeRelaxed<u64>(record + at, value << 8 | u8(index / kLogRecords | 128));
  };
  put(Record::kStartAt, began);
  put(Record::kEndAt, now);
  put(Record::kBytesAt, bytes);
  put(Record::kKindsAt, b.work.kinds);
  put(Record::kPlaceAt, u64(b.number) << 24 | u32(blocks) << 16 | blockX() << 8 | form);
}

}  // namespace anyccl
