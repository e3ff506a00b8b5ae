// What `ncclCommGetAsyncError` and `ncclGetLastError` say of each kind of failure, on every route.

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "harness.h"

enum { RANKS = 3, ROUTES = 3 };

// Runs a job on each route, side by side. The last rank of each may be a victim, which need not succeed.
static void onEveryRoute(void (*body)(Rank rank), bool hasVictim) {
  const char* networks[ROUTES] = {NULL, "Socket", "libfabric:tcp"};
  pid_t children[ROUTES][RANKS];
  for (int route = 0; route < ROUTES; route++) {
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    for (int r = 0; r < RANKS; r++) {
      if ((children[route][r] = fork()) != 0) continue;
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (networks[route]) {
        setenv("NCCL_NET", networks[route], 1);
        setenv("NCCL_IB_HCA", "=lo", 1);
        setenv("NCCL_HOSTID", (char[]){'a' + r, 0}, 1);
      }
      Rank rank = newRank(r);
      OK(ncclCommInitRank(&rank.comm, RANKS, id, r));
      body(rank);
      OK(ncclCommAbort(rank.comm));
      _exit(0);
    }
  }
  for (int route = 0; route < ROUTES; route++) {
    for (int r = 0; r < RANKS - hasVictim; r++) reap(children[route][r]);
  }
}

static ncclResult_t asyncError(Rank rank) {
  ncclResult_t state;
  while ((state = settled(rank.comm)) == ncclSuccess) usleep(2000);
  return state;
}

// The CPU returns the error from the call, and a GPU has it once its kernel has been released.
static ncclResult_t errorOfSum(Rank rank, size_t count) {
  void* array = upload(rank, ncclFloat, NULL, count);
  ncclResult_t result = ncclAllReduce(array, array, count, ncclFloat, ncclSum, rank.comm, rank.stream);
  synchronize(rank.stream);
  return result == ncclSuccess ? settled(rank.comm) : result;
}

static void outliveAKill(Rank rank) {
  if (rank.number == 2) raise(SIGKILL);
  FAILS(ncclRemoteError, "rank 2 has died", rank.number == 0 ? errorOfSum(rank, 1) : asyncError(rank));
}

SCENARIO(a_kill_is_an_async_error) { onEveryRoute(outliveAKill, true); }

static void outliveAFreeze(Rank rank) {
  if (rank.number == 2) raise(SIGSTOP);
  FAILS(ncclRemoteError, "rank 2 was silent for 1.5s", rank.number == 0 ? errorOfSum(rank, 1) : asyncError(rank));
}

SCENARIO(a_freeze_is_an_async_error) {
  setenv("ANYCCL_HEARTBEAT_TIMEOUT", "1.5", 1);
  onEveryRoute(outliveAFreeze, true);
}

static void outliveAnExit(Rank rank) {
  checkSum(rank, RANKS);
  if (rank.number == 2) exit(0);
  usleep(600000);
  OK(settled(rank.comm));
  FAILS(ncclRemoteError, "rank 2 has left", errorOfSum(rank, 1));
}

SCENARIO(an_exit_fails_only_later_calls) { onEveryRoute(outliveAnExit, false); }

static void disagree(Rank rank) {
  FAILS(ncclInvalidUsage,
        "rank 0 made collective #1 (all_reduce of 1024 x f32, sum), but "
        "rank 1 made collective #1 (all_reduce of 1025 x f32, sum)",
        rank.number == 2 ? asyncError(rank) : errorOfSum(rank, 1024 + rank.number));
}

SCENARIO(a_mismatch_shows_both_calls) { onEveryRoute(disagree, false); }

static void runOutOfTime(Rank rank) {
  FAILS(ncclTimeout, "rank 0 has waited 300ms for ranks 1-2",
        rank.number == 0 ? errorOfSum(rank, 1) : asyncError(rank));
}

SCENARIO(limits_end_waits) {
  setenv("ANYCCL_CALL_TIMEOUT", "300ms", 1);
  onEveryRoute(runOutOfTime, false);

  ncclUniqueId id;
  ncclComm_t comm;
  setenv("ANYCCL_INIT_TIMEOUT", "0.1", 1);
  OK(ncclGetUniqueId(&id));
  useDevice(0);
  FAILS(ncclTimeout, "ranks [1, 2] did not arrive", ncclCommInitRank(&comm, RANKS, id, 0));
}
