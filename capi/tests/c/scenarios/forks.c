// Forked children and exit handlers.

#include "harness.h"

static Rank ranks[2];

static void destroyInVain(void) { FAILS(ncclInvalidUsage, "forked", ncclCommDestroy(ranks[0].comm)); }

SCENARIO(a_child_is_refused_and_harmless) {
  initAll(ranks, 2);
  checkSums(ranks, 2);
  for (int isInGroup = 0; isInGroup < 2; isInGroup++) {
    if (isInGroup) OK(ncclGroupStart() || anycclBarrier(ranks[0].comm, NULL));
    pid_t child = fork();
    if (child == 0) {
      alarm(60);
      ncclComm_t comm;
      FAILS(ncclInvalidUsage, "forked", anycclBarrier(ranks[0].comm, NULL));
      FAILS(ncclInvalidUsage, "forked", ncclGroupEnd());
      FAILS(ncclInvalidUsage, "forked", ncclCommAbort(ranks[1].comm));
      FAILS(ncclInvalidUsage, "forked", ncclCommInitAll(&comm, 1, NULL));
      FAILS(ncclInvalidUsage, "forked", ncclMemAlloc(&(void*){NULL}, 1));
      atexit(destroyInVain);
      exit(0);
    }
    reap(child);
    if (isInGroup) OK(anycclBarrier(ranks[1].comm, NULL) || ncclGroupEnd());
    checkSums(ranks, 2);
  }
}

static int lifeline[2];

static void dieAndLeaveChild(Rank rank) {
  checkSum(rank, 2);
  if (rank.number == 1) {
    FAILS(ncclRemoteError, "rank 0", anycclBarrier(rank.comm, NULL));
  } else if (fork() == 0) {
    // Until the scenario's other processes have ended.
    close(lifeline[1]);
    CHECK(read(lifeline[0], &(char){0}, 1) == 0);
  }
}

SCENARIO(a_lingering_child_hides_no_death) {
  CHECK(pipe(lifeline) == 0);
  inProcesses(2, dieAndLeaveChild);
}

static void checkPair(Rank rank) { checkSum(rank, 2); }

SCENARIO(a_child_of_an_idle_process_may_join) {
  initAll(ranks, 2);
  checkSums(ranks, 2);
  GROUP(2, ncclCommDestroy(ranks[r].comm));
  inProcesses(2, checkPair);
}

static void cleanUp(void) {
  checkSums(ranks, 2);
  GROUP(2, ncclCommDestroy(ranks[r].comm));
}

// It runs after the thread's destructors.
SCENARIO(an_exit_handler_may_call) {
  atexit(cleanUp);
  initAll(ranks, 2);
  checkSums(ranks, 2);
}
