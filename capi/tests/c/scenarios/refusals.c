// Mistakes, and what the library does not offer.

#include "harness.h"

#define INVALID(words, call) FAILS(ncclInvalidArgument, words, call)

SCENARIO(bad_handles) {
  ncclComm_t stale, successor, made;
  OK(ncclCommInitAll(&stale, 1, NULL));
  OK(anycclBarrier(stale, NULL));
  OK(ncclCommDestroy(stale));
  OK(ncclCommInitAll(&successor, 1, NULL));
  int number = 0;
  ncclComm_t handles[] = {NULL, stale, (ncclComm_t)&number, (ncclComm_t)-1};
  for (int i = 0; i < 4; i++) {
    ncclComm_t comm = handles[i];
    const char* words = comm ? "not a communicator" : "is NULL";
    INVALID(words, ncclAllReduce(&number, &number, 1, ncclInt, ncclSum, comm, NULL));
    INVALID(words, ncclAllReduceWithBias(&number, &number, 1, ncclInt, ncclSum, comm, NULL, &number));
    INVALID(words, ncclAlltoAllv(NULL, NULL, NULL, NULL, NULL, NULL, ncclInt, comm, NULL));
    INVALID(words, ncclCommCount(comm, &number));
    INVALID(words, ncclCommGetAsyncError(comm, &(ncclResult_t){0}));
    INVALID(words, ncclCommSplit(comm, 0, 0, &made, NULL));
    INVALID(words, ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    INVALID(words, ncclCommResume(comm));
    INVALID(words, ncclCommMemStats(comm, ncclStatGpuMemTotal, &(uint64_t){0}));
    INVALID(words, ncclCommRegister(comm, &number, 4, &(void*){NULL}));
    INVALID(words, ncclCommDeregister(comm, NULL));
    INVALID(words, ncclCommWindowRegister(comm, &number, 4, &(ncclWindow_t){NULL}, 0));
    INVALID(words, ncclRedOpCreatePreMulSum(&(ncclRedOp_t){0}, &number, ncclInt, ncclScalarHostImmediate, comm));
    INVALID(words, ncclSignal(0, 0, 0, 0, comm, NULL));
    ncclResult_t ending = comm ? ncclInvalidArgument : ncclSuccess;
    CHECK(ncclCommFinalize(comm) == ending && ncclCommDestroy(comm) == ending && ncclCommAbort(comm) == ending);
  }
  OK(anycclBarrier(successor, NULL));
}

SCENARIO(bad_arguments) {
  ncclComm_t comm, made;
  ncclUniqueId id;
  int pair[2] = {0};
  OK(ncclGetUniqueId(&id));
  OK(ncclCommInitAll(&comm, 1, NULL));
  INVALID("data type 12", ncclAllReduce(pair, pair, 1, ncclNumTypes, ncclSum, comm, NULL));
  INVALID("data type -1", ncclAllReduce(pair, pair, 1, -1, ncclSum, comm, NULL));
  INVALID("operation 5", ncclAllReduce(pair, pair, 1, ncclInt, ncclNumOps, comm, NULL));
  INVALID("operation -1", ncclAllReduce(pair, pair, 0, ncclInt, -1, comm, NULL));
  INVALID("peer is -1", ncclSend(pair, 1, ncclInt, -1, comm, NULL));
  INVALID("input buffer is NULL", ncclAllGather(NULL, pair, 1, ncclInt, comm, NULL));
  INVALID("overflows", ncclBcast(pair, SIZE_MAX, ncclInt, 0, comm, NULL));
  INVALID("residence 2", ncclRedOpCreatePreMulSum(&(ncclRedOp_t){0}, pair, ncclInt, 2, comm));
  INVALID("statistic 4", ncclCommMemStats(comm, 4, &(uint64_t){0}));
  INVALID("flags", ncclCommSuspend(comm, 2));
  INVALID("INITIALIZER", ncclAllGatherConfig(pair, pair, 1, ncclInt, comm, NULL, &(ncclCollConfig_t){0}));
  INVALID("NULL", ncclGetVersion(NULL));
  INVALID("NULL", ncclGetUniqueId(NULL));
  INVALID("NULL", ncclCommCount(comm, NULL));
  INVALID("NULL", ncclMemAlloc(NULL, 1));
  INVALID("NULL", ncclCommInitRank(NULL, 1, id, 0));
  INVALID("NULL", ncclCommInitAll(NULL, 1, NULL));
  INVALID("NULL", ncclCommSplit(comm, 0, 0, NULL, NULL));
  INVALID("NULL", ncclCommInitRankScalable(&made, 1, 0, 1, NULL, NULL));
  INVALID("0 unique ids", ncclCommInitRankScalable(&made, 1, 0, 0, &id, NULL));
  INVALID("rank 2", ncclCommInitRank(&made, 2, id, 2));
  INVALID("not 0", ncclCommInitRank(&made, 0, id, 0));
  INVALID("not 1000000", ncclCommInitAll(&made, 1000000, NULL));
  INVALID("unique id", ncclCommInitRank(&made, 1, (ncclUniqueId){{0}}, 0));
  for (ncclResult_t code = 0; code < ncclNumResults; code++) CHECK(!strstr(ncclGetErrorString(code), "unknown"));
  CHECK(strstr(ncclGetErrorString(-1), "unknown"));
  OK(anycclBarrier(comm, NULL));
}

SCENARIO(what_is_missing_says_so) {
  ncclComm_t comm;
  OK(ncclCommInitAll(&comm, 1, NULL));
  INVALID("no such parameter", ncclParamBind(&(ncclParamHandle_t){NULL}, "NCCL_DEBUG"));
  int keys = 1;
  CHECK(ncclParamGetAllParameterKeys(&(const char**){NULL}, &keys) == ncclSuccess && keys == 0);

  ncclEncryptionConfig_t encryption = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
  OK(ncclSetEncryption(&encryption));
  encryption.mode = NCCL_ENCRYPTION_MODE_PSK;
  FAILS(ncclInvalidUsage, "encrypt", ncclSetEncryption(&encryption));
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  config.launchCompletionEvent = (cudaEvent_t)&keys;
  FAILS(ncclInvalidUsage, "Event", ncclAllGatherConfig(NULL, NULL, 0, ncclInt, comm, NULL, &config));
}

// NVIDIA declares these in nccl_device.h.
typedef struct {
  int ranks, rank, stride;
} Team;
typedef struct {
  size_t size;
  unsigned magic, version;
  int rank, ranks, device, nvmlDevice;
  bool hasDeviceApi, hasMultimem;
  int ginType, localTeams;
} Properties;
Team ncclTeamWorld(ncclComm_t), ncclTeamLsa(ncclComm_t), ncclTeamRail(ncclComm_t);
int ncclTeamRankToWorld(ncclComm_t, Team, int);
ncclResult_t ncclCommQueryProperties(ncclComm_t, Properties*), ncclDevCommCreate(ncclComm_t, void*, void*);
ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t, size_t, int, void**);

SCENARIO(no_symmetric_memory) {
  ncclComm_t comms[2];
  OK(ncclCommInitAll(comms, 2, NULL));
  ncclComm_t comm = comms[1];
  int number = 0;
  void* pointer = &number;
  ncclWindow_t window = pointer;
  CHECK(ncclCommWindowRegister(comm, &number, 4, &window, NCCL_WIN_COLL_SYMMETRIC) == ncclSuccess && window == NULL);
  INVALID("0 bytes", ncclCommWindowRegister(comm, &number, 0, &window, 0));
  CHECK(ncclWinGetUserPtr(comm, window, &pointer) == ncclSuccess && pointer == NULL);
  OK(ncclCommWindowDeregister(comm, window));
  INVALID("symmetric", ncclGetPeerDevicePointer(window, 0, 0, &pointer));
  INVALID("symmetric", ncclPutSignal(&number, 1, ncclInt, 0, window, 0, 0, 0, 0, comm, NULL));
  INVALID("symmetric", ncclSignal(0, 0, 0, 0, comm, NULL));
  INVALID("symmetric", ncclWaitSignal(1, &(ncclWaitSignalDesc_t){.opCnt = 1}, comm, NULL));
  FAILS(ncclInvalidUsage, "symmetric", ncclDevCommCreate(comm, &number, &pointer));

  Properties two[2] = {{ANYCCL_HEAD(Properties), .hasDeviceApi = true, .ginType = 3}, {.rank = 9}};
  OK(ncclCommQueryProperties(comm, two));
  CHECK(two->rank == 1 && two->ranks == 2 && !two->hasDeviceApi && two->ginType == 0 && two->localTeams == 1);
  CHECK(two[1].rank == 9);
  FAILS(ncclInvalidUsage, "INITIALIZER", ncclCommQueryProperties(comm, two + 1));
  Team world = ncclTeamWorld(comm), rail = ncclTeamRail(comm);
  CHECK(world.ranks == 2 && world.rank == 1 && world.stride == 1 && ncclTeamLsa(comm).ranks == 2 && rail.ranks == 1);
  CHECK(ncclTeamRankToWorld(comm, rail, 0) == 1 && ncclTeamWorld(NULL).ranks == 0);
}

// Six ranks, of which the last two are on another machine.
SCENARIO(local_teams_end_with_the_machine) {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  pid_t children[6];
  for (int r = 0; r < 6; r++) {
    if ((children[r] = fork()) != 0) continue;
    setenv("NCCL_HOSTID", r < 4 ? "a" : "b", 1);
    ncclComm_t comm;
    OK(ncclCommInitRank(&comm, 6, id, r));
    Team local = ncclTeamLsa(comm), rail = ncclTeamRail(comm);
    CHECK(local.ranks == 2 && local.rank == r % 2 && rail.ranks == 3 && rail.rank == r / 2 && rail.stride == 2);
    Properties properties = {ANYCCL_HEAD(Properties), .rank = -1};
    OK(ncclCommQueryProperties(comm, &properties));
    CHECK(properties.localTeams == 3 && ncclTeamRankToWorld(comm, rail, 2) == 4 + r % 2);
    OK(ncclCommDestroy(comm));
    _exit(0);
  }
  for (int r = 0; r < 6; r++) reap(children[r]);
}
