#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "harness.h"

Rank newRank(int number) {
  useDevice(number);
  return (Rank){.stream = newStream(), .number = number};
}

void initAll(Rank* ranks, int count) {
  ncclComm_t comms[count];
  OK(ncclCommInitAll(comms, count, NULL));
  for (int r = 0; r < count; r++) {
    ranks[r] = newRank(r);
    ranks[r].comm = comms[r];
  }
}

void reap(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

void inProcesses(int count, void (*body)(Rank rank)) {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  for (int r = 0; r < count; r++) {
    if (fork() != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Rank rank = newRank(r);
    OK(ncclCommInitRank(&rank.comm, count, id, r));
    body(rank);
    _exit(0);
  }
  for (int r = 0, status; r < count; r++) CHECK(wait(&status) > 0 && status == 0);
}

void checkSum(Rank rank, int count) {
  int* value = INTS(rank, 3);
  OK(ncclAllReduce(value, value, 1, ncclInt, ncclSum, rank.comm, rank.stream));
  HOLDS(rank, value, 3 * count);
}

void checkSums(Rank* ranks, int count) {
  int* values[count];
  for (int r = 0; r < count; r++) values[r] = INTS(ranks[r], 3);
  GROUP(count, ncclAllReduce(values[r], values[r], 1, ncclInt, ncclSum, ranks[r].comm, ranks[r].stream));
  for (int r = 0; r < count; r++) HOLDS(ranks[r], values[r], 3 * count);
}
