// Making communicators.

#include <sys/mman.h>

#include "harness.h"

static ncclUniqueId newId(void) {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  return id;
}

static void checkSeat(ncclComm_t comm, int rank, int ranks, int device) {
  int found[3];
  OK(ncclCommUserRank(comm, &found[0]));
  OK(ncclCommCount(comm, &found[1]));
  OK(ncclCommCuDevice(comm, &found[2]));
  CHECK(found[0] == rank && found[1] == ranks && found[2] == (onGpu() ? device : 0));
}

// Each struct ends where its page does, and has nonsense in its padding.
SCENARIO(configs_of_every_version) {
  const struct {
    unsigned version, size, used;
  } versions[] = {{21400, 24, 20}, {21700, 40, 40}, {21800, 48, 44}, {22600, 48, 48},   {22700, 72, 72},
                  {22800, 80, 80}, {22900, 88, 88}, {23007, 96, 96}, {23207, 120, 116}, {30000, 256, 116}};
  size_t page = sysconf(_SC_PAGESIZE);
  char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(mprotect(pages + page, page, PROT_NONE) == 0);
  ncclComm_t comm;
  for (size_t i = 0; i < sizeof versions / sizeof *versions; i++) {
    ncclConfig_t whole = NCCL_CONFIG_INITIALIZER;
    whole.size = versions[i].size, whole.version = versions[i].version, whole.blocking = 0;
    void* config = memset(pages + page - whole.size, 0xee, whole.size);
    memcpy(config, &whole, versions[i].used);
    CHECK(ncclCommInitRankConfig(&comm, 1, newId(), 0, config) == ncclInProgress);
    OK(settled(comm));
    OK(ncclCommDestroy(comm));
  }

#define REFUSES(field)                                                                         \
  do {                                                                                         \
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;                                             \
    config.field = -5;                                                                         \
    FAILS(ncclInvalidArgument, #field, ncclCommInitRankConfig(&comm, 1, newId(), 0, &config)); \
  } while (0)
  REFUSES(blocking);
  REFUSES(cgaClusterSize);
  REFUSES(minCTAs);
  REFUSES(maxCTAs);
  REFUSES(splitShare);
  REFUSES(collnetEnable);
  REFUSES(CTAPolicy);
  REFUSES(shrinkShare);
  REFUSES(nvlsCTAs);
  REFUSES(nChannelsPerNetPeer);
  REFUSES(nvlinkCentricSched);
  REFUSES(graphUsageMode);
  REFUSES(numRmaCtx);
  REFUSES(maxP2pPeers);
  REFUSES(graphStreamOrdering);
  REFUSES(launchOrderImplicit);
  REFUSES(numRmaSig);
  REFUSES(rmaEagerInit);
  REFUSES(hostCftMode);
  REFUSES(nvlsHostMode);
  FAILS(ncclInvalidArgument, "INITIALIZER", ncclCommInitRankConfig(&comm, 1, newId(), 0, &(ncclConfig_t){0}));
  CHECK(comm == NULL);
}

SCENARIO(one_thread_joins_several_ranks) {
  Rank ranks[3];
  ncclUniqueId ids[] = {newId(), newId()};
  for (int r = 0; r < 3; r++) ranks[r] = newRank(r);
  GROUP(3, (useDevice(r), ncclCommInitRankScalable(&ranks[r].comm, 3, 2 - r, 2, ids, NULL)));
  for (int r = 0; r < 3; r++) checkSeat(ranks[r].comm, 2 - r, 3, r);
  checkSums(ranks, 3);

  ncclComm_t comms[2];
  OK(ncclCommInitAll(comms, 2, (int[]){2, 0}));
  checkSeat(comms[0], 0, 2, 2);
  checkSeat(comms[1], 1, 2, 0);
}

SCENARIO(split) {
  Rank ranks[3], pair[2];
  ncclComm_t parts[3], singles[3];
  initAll(ranks, 3);
  OK(ncclGroupStart());
  for (int r = 0; r < 3; r++) {
    OK(ncclCommSplit(ranks[r].comm, r == 1 ? NCCL_SPLIT_NOCOLOR : 7, -r, &parts[r], NULL));
    OK(ncclCommSplit(ranks[r].comm, r, 0, &singles[r], NULL));
  }
  OK(ncclGroupEnd());
  CHECK(parts[1] == NULL);
  checkSeat(parts[0], 1, 2, 0);
  checkSeat(parts[2], 0, 2, 2);
  for (int r = 0; r < 3; r++) checkSeat(singles[r], 0, 1, r);
  checkSums(ranks, 3);
  for (int r = 0; r < 3; r++) OK(ncclCommDestroy(ranks[r].comm));
  for (int r = 0; r < 2; r++) pair[r] = ranks[2 * r], pair[r].comm = parts[2 * r];
  checkSums(pair, 2);
}

static void startJoining(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  CHECK(ncclCommInitRankConfig(comm, ranks, id, rank, &config) == ncclInProgress && *comm);
}

static bool isInProgress(ncclComm_t comm) {
  ncclResult_t state;
  OK(ncclCommGetAsyncError(comm, &state));
  return state == ncclInProgress;
}

SCENARIO(non_blocking) {
  ncclUniqueId id = newId();
  Rank ranks[2];
  int* values[2];
  for (int r = 0; r < 2; r++) {
    ranks[r] = newRank(r);
    values[r] = INTS(ranks[r], 4);
    startJoining(&ranks[r].comm, 2, id, r);
    if (r == 1) break;
    CHECK(isInProgress(ranks[0].comm));
    FAILS(ncclInvalidArgument, "in progress", anycclBarrier(ranks[0].comm, NULL));
    FAILS(ncclInvalidArgument, "in progress", ncclCommDestroy(ranks[0].comm));
  }
  for (int r = 0; r < 2; r++) OK(settled(ranks[r].comm));

  // With no group, and the second time by the short way.
  for (int total = 8; total <= 16; total *= 2) {
    for (int r = 0; r < 2; r++) {
      ncclResult_t result = ncclAllReduce(values[r], values[r], 1, ncclInt, ncclSum, ranks[r].comm, ranks[r].stream);
      CHECK(result == (onGpu() ? ncclSuccess : ncclInProgress));
      if (r == 0 && !onGpu()) FAILS(ncclInvalidArgument, "in progress", anycclBarrier(ranks[0].comm, NULL));
    }
    for (int r = 0; r < 2; r++) {
      OK(settled(ranks[r].comm));
      HOLDS(ranks[r], values[r], total);
    }
  }

  ncclComm_t parts[2];
  CHECK(ncclCommSplit(ranks[0].comm, 0, 0, &parts[0], NULL) == ncclInProgress);
  CHECK(isInProgress(ranks[0].comm) && isInProgress(parts[0]));
  CHECK(ncclCommSplit(ranks[1].comm, 0, 0, &parts[1], NULL) == ncclInProgress);
  for (int r = 0; r < 2; r++) {
    OK(settled(ranks[r].comm));
    checkSeat(parts[r], r, 2, r);
    CHECK(ncclCommFinalize(parts[r]) == ncclInProgress);
    OK(settled(parts[r]));
    OK(ncclCommDestroy(parts[r]));
  }

  CHECK(ncclCommSplit(ranks[0].comm, 0, 0, &parts[0], NULL) == ncclInProgress);
  OK(ncclCommAbort(ranks[0].comm));
  FAILS(ncclInvalidUsage, "aborted", settled(parts[0]));
  OK(ncclCommDestroy(parts[0]));
}

static void* abortOnceMade(void* place) {
  while (!__atomic_load_n((ncclComm_t*)place, __ATOMIC_ACQUIRE)) usleep(200);
  OK(ncclCommAbort(*(ncclComm_t*)place));
  return NULL;
}

SCENARIO(abort_ends_a_pending_init) {
  ncclUniqueId id = newId();
  ncclComm_t comm, twin;
  startJoining(&comm, 2, id, 0);
  startJoining(&twin, 2, id, 0);
  while (isInProgress(comm) && isInProgress(twin)) usleep(200);
  FAILS(ncclInvalidUsage, "already joined", settled(isInProgress(comm) ? twin : comm));
  OK(ncclCommAbort(comm));
  OK(ncclCommAbort(twin));

  pthread_t watchdog;
  comm = NULL;
  pthread_create(&watchdog, NULL, abortOnceMade, &comm);
  FAILS(ncclInvalidUsage, "aborted", ncclCommInitRank(&comm, 2, id, 0));
  pthread_join(watchdog, NULL);
  CHECK(comm == NULL);
}

SCENARIO(abort_ends_a_pending_split) {
  ncclComm_t parents[2], child = NULL;
  pthread_t watchdog;
  OK(ncclCommInitAll(parents, 2, NULL));
  pthread_create(&watchdog, NULL, abortOnceMade, &child);
  FAILS(ncclInvalidUsage, "aborted", ncclCommSplit(parents[0], 0, 0, &child, NULL));
  pthread_join(watchdog, NULL);
  for (int r = 0; r < 2; r++) OK(ncclCommAbort(parents[r]));
}

SCENARIO(options) {
  ncclComm_t comms[2];
  const char* backend;
  anycclOptions_t options = ANYCCL_OPTIONS_INITIALIZER;
  options.device = onGpu();
  OK(anycclCommInitRank(comms, 1, newId(), 0, NULL, &options));
  checkSeat(comms[0], 0, 1, 1);
  OK(anycclCommBackend(comms[0], &backend));
  CHECK(strcmp(backend, getenv("ANYCCL_BACKEND")) == 0);

  options.backend = "host", options.device = 0, options.initTimeoutMs = 1;
  OK(anycclCommInitRank(comms, 1, newId(), 0, NULL, &options));
  OK(anycclCommBackend(comms[0], &backend));
  CHECK(strcmp(backend, "host") == 0);
  FAILS(ncclTimeout, "did not arrive", anycclCommInitRank(comms, 2, newId(), 0, NULL, &options));

  // A choice has arrived if ranks that differ in it refuse each other.
  options.initTimeoutMs = 60000;
  anycclOptions_t others[] = {options, options, options, options};
  others[0].algorithms = "ring", others[1].protocols = "simple", others[2].reproducible = 1, others[3].zeroCopy = 0;
  for (int i = 0; i < 4; i++) {
    ncclUniqueId id = newId();
    OK(ncclGroupStart());
    for (int r = 0; r < 2; r++) OK(anycclCommInitRank(&comms[r], 2, id, r, NULL, r ? &others[i] : &options));
    FAILS(ncclInvalidUsage, "differ", ncclGroupEnd());
  }
}
