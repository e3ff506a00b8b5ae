// Tells the host which calls have begun and what they wait for, in the format of `anyccl_core::journal`. The stores
// cross the bus, but nothing waits for them.
#pragma once

#include "block.h"

namespace anyccl {

ANYCCL_INLINE Address journalWord(u32 index) { return block().team.status + kJournalAt + 8 * index; }

// Every call of a GPU rank begins here, in a replay of a graph too.
ANYCCL_INLINE void noteCall() {
  if (blockX() != 0 || !isScribe()) return;
  const Block& b = block();
  const u64 number = b.number, order = b.order;
  const Address entry = journalWord(1 + kJournalWaits + 3 * (b.work.track * kJournalDepth + b.number % kJournalDepth));
  storeRelaxed<u64>(entry, order << 32 | number);
  storeRelaxed<u64>(entry + 8, number << 48 | b.work.bytes);
  storeRelaxed<u64>(entry + 16, (number | 1u << 31) << 32 | b.work.kinds);
  storeRelaxed<u64>(journalWord(0), order);
}

// Waits that share a word take turns in it.
ANYCCL_INLINE void noteWait(u32 peer_rank, u32 pulse) {
  const Block& b = block();
  const u64 word = u64(b.work.track << 16 | peer_rank) << 32 | (b.number << 16 | u16(pulse));
  storeRelaxed<u64>(journalWord(1 + (b.work.track + 31 * peer_rank) % kJournalWaits), word);
}

}  // namespace anyccl
