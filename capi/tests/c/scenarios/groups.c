#include "harness.h"

SCENARIO(groups_nest_and_fail_whole) {
  Rank rank;
  initAll(&rank, 1);
  int *in = INTS(rank, 7), *out = INTS(rank, 0, 0);
  FAILS(ncclInvalidUsage, "no group", ncclGroupEnd());
  OK(ncclGroupStart());
  GROUP(1, ncclBroadcast(in, out, 1, ncclInt, 0, rank.comm, rank.stream));
  HOLDS(rank, out, 0, 0);
  OK(ncclGroupEnd());
  HOLDS(rank, out, 7, 0);

  ncclComm_t unborn;
  OK(ncclGroupStart());
  OK(ncclBroadcast(in, out + 1, 1, ncclInt, 0, rank.comm, rank.stream));
  OK(ncclCommInitAll(&unborn, 1, NULL));
  FAILS(ncclInvalidArgument, "root 1", ncclBroadcast(in, out, 1, ncclInt, 1, rank.comm, rank.stream));
  FAILS(ncclInvalidArgument, "root 1", ncclGroupEnd());
  HOLDS(rank, out, 7, 0);
  FAILS(ncclInvalidArgument, "not a communicator", anycclBarrier(unborn, NULL));

  OK(ncclGroupStart());
  OK(ncclBroadcast(in, out + 1, 1, ncclInt, 0, rank.comm, rank.stream));
  OK(ncclCommFinalize(rank.comm));
  OK(ncclCommDestroy(rank.comm));
  OK(ncclGroupEnd());
  HOLDS(rank, out, 7, 7);
}

static float simulate(Rank* ranks, int count, int* buffer, size_t elements, int calls) {
  ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
  OK(ncclGroupStart());
  for (int i = 0; i < count * calls; i++)
    OK(ncclAllReduce(buffer, buffer, elements, ncclInt, ncclSum, ranks[i % count].comm, NULL));
  OK(ncclGroupSimulateEnd(&info));
  return info.estimatedTime;
}

SCENARIO(simulation_estimates_and_runs_nothing) {
  enum { MANY = 1000000 };
  Rank ranks[2];
  initAll(ranks, 2);
  int* buffer = upload(ranks[0], ncclInt, NULL, MANY);
  fill(ranks[0], buffer, ncclInt, VALUES(1));
  float large = simulate(ranks, 1, buffer, MANY, 1), small = simulate(ranks, 1, buffer, 1, 1);
  CHECK(small > 0 && small < 1 && large > 50 && large < 2000);
  CHECK(simulate(ranks, 2, buffer, MANY, 1) == large && simulate(ranks, 1, buffer, MANY, 2) == 2 * large);
  HOLDS(ranks[0], buffer, 1);
  OK(ncclGroupStart());
  FAILS(ncclInvalidArgument, "INITIALIZER", ncclGroupSimulateEnd(&(ncclSimInfo_t){0}));
  checkSums(ranks, 2);
}

static void repeat(Rank rank) {
  int *value = INTS(rank, 0, 0), *other = INTS(rank, 0, 0), many[100];
  const size_t counts[] = {1, 1}, offsets[] = {0, 1};
  for (int turn = 0; turn < 40; turn++) {
    size_t before = allocations;
    OK(ncclAllReduce(value, value, 1, ncclInt, ncclSum, rank.comm, NULL));
    OK(ncclAlltoAllv(value, counts, offsets, other, counts, offsets, ncclInt, rank.comm, NULL));
    GROUP(2, ncclAllReduceWithBias(value + r, value + r, 1, ncclInt, ncclSum, rank.comm, NULL, other));
    GROUP(100, r % 2 ? ncclSend(value, 1, ncclInt, 1 - rank.number, rank.comm, NULL)
                     : ncclRecv(many + r, 1, ncclInt, 1 - rank.number, rank.comm, NULL));
    // The room for a group settles once it is in one piece.
    CHECK(turn == 0 ? allocations > before : turn < 3 || allocations == before);
  }
}

SCENARIO(repeated_calls_allocate_nothing) { inProcesses(2, repeat); }

static void makeKnownCalls(Rank rank) {
  int values[250] = {0}, received[25];
  for (int call = 0; call < 7; call++) OK(ncclAllReduce(values, values, 250, ncclInt, ncclSum, rank.comm, NULL));
  GROUP(2, r ? ncclSend(values, 25, ncclInt, 1 - rank.number, rank.comm, NULL)
             : ncclRecv(received, 25, ncclInt, 1 - rank.number, rank.comm, NULL));
}

static void* makeKnownCallsOf(void* rank) { return makeKnownCalls(*(Rank*)rank), NULL; }

// Its test reads the profile.
SCENARIO(known_calls) {
  Rank ranks[2];
  pthread_t other;
  initAll(ranks, 2);
  CHECK(pthread_create(&other, NULL, makeKnownCallsOf, &ranks[1]) == 0);
  makeKnownCalls(ranks[0]);
  CHECK(pthread_join(other, NULL) == 0);
}
