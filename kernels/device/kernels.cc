// The entry points. A block needs at least 128 threads: one for each rank of an island, and for each word of `Team`.
#include "lane.h"

using namespace anyccl;

static_assert(sizeof(Team) / 8 <= 128 && kMaxIsland <= 128 && kMaxChannels <= 128);

ANYCCL_KERNEL(anyccl_run, Batch, batch) { runRow(batch); }

// Writes to peers as `anyccl_run` does, so that the host can see whether such writes arrive.
ANYCCL_KERNEL(anyccl_probe, Probe, probe) {
  if (threadIndex() < kMaxIsland && probe.addresses[threadIndex()] != 0) {
    storeRelaxed<u64>(probe.addresses[threadIndex()], probe.value);
    fenceRelease();
  }
  if (threadIndex() == 0 && probe.clock != 0) {
    storeRelaxed<u64>(probe.clock, steadyClock());
    fenceRelease();
  }
}
