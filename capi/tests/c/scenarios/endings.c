// Finalizing, aborting, failing and suspending.

#include <stdatomic.h>

#include "harness.h"

static void finalizeLate(Rank rank) {
  int *value = INTS(rank, 1), copied = 0;
  if (rank.number == 1) usleep(50000);
  OK(ncclAllReduce(value, value, 1, ncclInt, ncclSum, rank.comm, rank.stream));
  OK(ncclCommFinalize(rank.comm));
  // This stream is not ordered after the call.
  cudaStream_t other = newStream();
  enqueueCopy(&copied, value, sizeof copied, other);
  synchronize(other);
  CHECK(copied == 2);
  OK(settled(rank.comm));
  FAILS(ncclInvalidUsage, "finalized", anycclBarrier(rank.comm, rank.stream));
  FAILS(ncclInvalidArgument, "already", ncclCommFinalize(rank.comm));
  OK(ncclCommDestroy(rank.comm));
}

SCENARIO(finalize_waits) { inProcesses(2, finalizeLate); }

static void* abortSoon(void* comm) {
  usleep(50000);
  OK(ncclCommAbort(comm));
  return NULL;
}

// The CPU returns the error from the call, and a GPU has it once the stream is done.
static ncclResult_t outcomeOfBarrier(Rank rank) {
  ncclResult_t result = anycclBarrier(rank.comm, rank.stream);
  useDevice(rank.number);
  synchronize(rank.stream);
  return result == ncclSuccess ? settled(rank.comm) : result;
}

SCENARIO(abort_stops_a_call) {
  Rank ranks[2];
  initAll(ranks, 2);
  checkSums(ranks, 2);
  pthread_t watchdog;
  pthread_create(&watchdog, NULL, abortSoon, ranks[0].comm);
  ncclResult_t result = anycclBarrier(ranks[0].comm, ranks[0].stream);
  CHECK(onGpu() || result != ncclSuccess);
  useDevice(0);
  synchronize(ranks[0].stream);
  pthread_join(watchdog, NULL);
  FAILS(ncclRemoteError, "rank 0", outcomeOfBarrier(ranks[1]));
  FAILS(ncclRemoteError, "rank 0", settled(ranks[1].comm));
  OK(ncclCommDestroy(ranks[1].comm));
}

// As PyTorch aborts its groups. The first to be aborted has a kernel behind one of the second's, which waits in vain.
SCENARIO(a_group_aborts_communicators_that_share_a_stream) {
  Rank stuck[2], behind[2];
  initAll(stuck, 2);
  initAll(behind, 2);
  checkSums(stuck, 2);
  checkSums(behind, 2);
  useDevice(0);
  OK(anycclBarrier(stuck[0].comm, stuck[0].stream));
  OK(anycclBarrier(behind[0].comm, stuck[0].stream));
  GROUP(2, ncclCommAbort((r ? stuck : behind)[0].comm));
  synchronize(stuck[0].stream);
  FAILS(ncclInvalidArgument, "destroyed", anycclBarrier(behind[0].comm, NULL));
}

static void outliveRankZero(Rank rank) {
  checkSum(rank, 2);
  if (rank.number == 0) return;
  FAILS(ncclRemoteError, "rank 0", outcomeOfBarrier(rank));
  FAILS(ncclRemoteError, "rank 0", ncclCommFinalize(rank.comm));
  OK(ncclCommAbort(rank.comm));
}

SCENARIO(a_dead_peer_is_an_error) { inProcesses(2, outliveRankZero); }

static _Atomic(ncclComm_t) contested;
static atomic_int successes, isOver;

static void* callRegardless(void* unused) {
  while (!isOver) {
    int in = 9, out = 0;
    ncclResult_t result = ncclBroadcast(&in, &out, 1, ncclInt, 0, contested, NULL);
    CHECK(result == ncclSuccess ? out == 9 : result == ncclInvalidArgument || result == ncclInvalidUsage);
    if (result == ncclSuccess)
      successes++;
    else
      usleep(50);
  }
  return unused;
}

SCENARIO(ending_races_with_calls) {
  pthread_t callers[2];
  for (int i = 0; i < 2; i++) pthread_create(&callers[i], NULL, callRegardless, NULL);
  for (int turn = 0; turn < 60; turn++) {
    ncclComm_t comm;
    OK(ncclCommInitAll(&comm, 1, NULL));
    contested = comm;
    for (successes = 0; successes < 50;) usleep(50);
    OK((turn % 2 ? ncclCommAbort : ncclCommDestroy)(comm));
  }
  isOver = true;
  for (int i = 0; i < 2; i++) pthread_join(callers[i], NULL);
}

static uint64_t statistic(Rank rank, ncclCommMemStat_t which) {
  uint64_t value;
  OK(ncclCommMemStats(rank.comm, which, &value));
  return value;
}

static void suspendTwice(Rank rank) {
  uint64_t held = statistic(rank, ncclStatGpuMemTotal);
  CHECK((held > 0) == onGpu() && statistic(rank, ncclStatGpuMemSuspend) == held);
  CHECK(statistic(rank, ncclStatGpuMemPersist) == 0 && statistic(rank, ncclStatGpuMemSuspended) == 0);
  FAILS(ncclInvalidUsage, "not suspended", ncclCommResume(rank.comm));
  for (int turn = 0; turn < 2; turn++) {
    size_t before = freeDeviceBytes();
    OK(ncclCommSuspend(rank.comm, NCCL_SUSPEND_MEM));
    CHECK(freeDeviceBytes() >= before + held);
    CHECK(statistic(rank, ncclStatGpuMemTotal) == 0 && statistic(rank, ncclStatGpuMemSuspended) == 1);
    FAILS(ncclInvalidUsage, "suspended", anycclBarrier(rank.comm, rank.stream));
    FAILS(ncclInvalidUsage, "suspended", ncclCommSuspend(rank.comm, NCCL_SUSPEND_MEM));
    OK(ncclCommResume(rank.comm));
    CHECK(statistic(rank, ncclStatGpuMemTotal) == held);
    checkSum(rank, 2);
  }
  OK(ncclCommDestroy(rank.comm));
}

SCENARIO(suspending_frees_memory) {
  inProcesses(2, suspendTwice);
  Rank ranks[2];
  initAll(ranks, 2);
  size_t expected = freeDeviceBytes() + statistic(ranks[1], ncclStatGpuMemSuspend);
  GROUP(2, ncclCommSuspend(ranks[r].comm, NCCL_SUSPEND_MEM));
  CHECK(freeDeviceBytes() >= expected);
  GROUP(2, ncclCommResume(ranks[r].comm));
  checkSums(ranks, 2);
}

// Only rank 0 captures, which rank 1 has to learn.
static void suspendWithGraph(Rank rank) {
  int* value = INTS(rank, 1);
  void* graph = NULL;
  if (rank.number == 0) {
    beginCapture(rank.stream);
    OK(ncclAllReduce(value, value, 1, ncclInt, ncclSum, rank.comm, rank.stream));
    graph = endCapture(rank.stream);
    CHECK(statistic(rank, ncclStatGpuMemSuspend) == 0);
  }
  OK(ncclCommSuspend(rank.comm, NCCL_SUSPEND_MEM));
  CHECK(statistic(rank, ncclStatGpuMemPersist) > 0 && statistic(rank, ncclStatGpuMemSuspended) == 1);
  OK(ncclCommResume(rank.comm));
  if (graph) replay(graph, rank.stream);
  if (!graph) OK(ncclAllReduce(value, value, 1, ncclInt, ncclSum, rank.comm, rank.stream));
  HOLDS(rank, value, 2);
  OK(ncclCommDestroy(rank.comm));
}

SCENARIO(a_graph_survives_suspension) { inProcesses(2, suspendWithGraph); }
