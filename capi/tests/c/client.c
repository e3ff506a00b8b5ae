// A program that is valid C and C++, and that compiles against any version of NVIDIA's header and against ours.

#include <nccl.h>

#include "check.h"

enum { RANKS = 2 };

int main(void) {
  alarm(60);
  int version;
  OK(ncclGetVersion(&version));
  CHECK(version >= NCCL_VERSION_CODE);

  ncclUniqueId id;
  ncclComm_t comms[RANKS], alone[RANKS];
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  OK(ncclGetUniqueId(&id));
  config.nvlsCTAs = -1;
  FAILS(ncclInvalidArgument, "nvlsCTAs", ncclCommInitRankConfig(comms, RANKS, id, 0, &config));
  config.nvlsCTAs = config.maxCTAs = 4;
  config.commName = "client";
  config.blocking = 0;
  for (int rank = 0; rank < RANKS; rank++) {
    CHECK(ncclCommInitRankConfig(&comms[rank], RANKS, id, rank, &config) == ncclInProgress);
  }
  for (int rank = 0; rank < RANKS; rank++) OK(settled(comms[rank]));

  float values[RANKS] = {1, 4};
  OK(ncclGroupStart());
  for (int rank = 0; rank < RANKS; rank++) {
    OK(ncclAllReduce(&values[rank], &values[rank], 1, ncclFloat, ncclAvg, comms[rank], NULL));
  }
  CHECK(ncclGroupEnd() == ncclInProgress);
  for (int rank = 0; rank < RANKS; rank++) CHECK(settled(comms[rank]) == ncclSuccess && values[rank] == 2.5f);

  config.blocking = 1;
  for (int rank = 0; rank < RANKS; rank++) {
    CHECK(ncclCommSplit(comms[rank], rank, 0, &alone[rank], &config) == ncclInProgress);
  }
  for (int rank = 0; rank < RANKS; rank++) OK(settled(comms[rank]));

  ncclSimInfo_t simulation = NCCL_SIM_INFO_INITIALIZER;
  OK(ncclGroupStart());
  OK(ncclBcast(values, RANKS, ncclFloat, 0, alone[0], NULL));
  OK(ncclGroupSimulateEnd(&simulation));
  CHECK(simulation.estimatedTime > 0);

#ifdef NCCL_COLLCONFIG_INITIALIZER
  ncclCollConfig_t hints = NCCL_COLLCONFIG_INITIALIZER;
  hints.algSelection = "ring";
  FAILS(ncclInvalidUsage, "algorithm", ncclAllGatherConfig(values, values, 1, ncclFloat, alone[0], NULL, &hints));
  hints.forceAlgSelection = 0;
  OK(ncclAllGatherConfig(values, values, 1, ncclFloat, alone[0], NULL, &hints));
#endif

  for (int rank = 0; rank < RANKS; rank++) {
    OK(ncclCommDestroy(alone[rank]));
    OK(ncclCommDestroy(comms[rank]));
  }
  return 0;
}
