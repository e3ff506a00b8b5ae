// Revoking, shrinking and growing.

#include "harness.h"

static void checkSeat(ncclComm_t comm, int number, int count) {
  int ownNumber, ownCount;
  OK(ncclCommUserRank(comm, &ownNumber) || ncclCommCount(comm, &ownCount));
  CHECK(ownNumber == number && ownCount == count);
}

SCENARIO(shrink_and_grow_back) {
  Rank all[3], two[2], three[3];
  initAll(all, 3);
  for (int r = 0; r < 2; r++) two[r] = three[r] = all[r + 1];
  GROUP(2, ncclCommShrink(all[r + 1].comm, (int[]){0}, 1, &two[r].comm, NULL, NCCL_SHRINK_DEFAULT));
  for (int r = 0; r < 2; r++) checkSeat(two[r].comm, r, 2);
  checkSums(two, 2);
  checkSums(all, 3);

  ncclUniqueId id;
  OK(ncclCommGetUniqueId(two[1].comm, &id));
  three[2] = newRank(0);
  GROUP(3, r < 2 ? ncclCommGrow(two[r].comm, 3, NULL, -1, &three[r].comm, NULL)
                 : ncclCommGrow(NULL, 3, &id, 2, &three[r].comm, NULL));
  for (int r = 0; r < 3; r++) checkSeat(three[r].comm, r, 3);
  checkSums(three, 3);
  checkSums(two, 2);

  ncclComm_t again[2];
  OK(ncclGroupStart());
  for (int r = 0; r < 2; r++) OK(ncclCommGrow(two[r].comm, 3, &id, -1, &again[r], NULL));
  FAILS(ncclInvalidUsage, "must get its unique id", ncclGroupEnd());
  CHECK(again[0] == NULL);
  FAILS(ncclInvalidUsage, "already joined", ncclCommGrow(NULL, 3, &id, 2, again, NULL));
}

static void survive(Rank rank) {
  if (rank.number == 0) _exit(0);
  ncclResult_t result = anycclBarrier(rank.comm, rank.stream);
  CHECK(onGpu() || result == ncclRemoteError);

  Rank named = rank, agreed = rank;
  OK(ncclCommShrink(rank.comm, (int[]){0}, 1, &named.comm, NULL, NCCL_SHRINK_ABORT));
  OK(anycclCommShrinkToSurvivors(rank.comm, &agreed.comm, NULL));
  OK(ncclCommDestroy(rank.comm));
  int former[2];
  OK(anycclCommFormerRanks(agreed.comm, former));
  CHECK(former[0] == 1 && former[1] == 2);
  checkSeat(agreed.comm, rank.number - 1, 2);
  checkSum(named, 2);
  checkSum(agreed, 2);
  OK(ncclCommDestroy(named.comm) || ncclCommDestroy(agreed.comm));
}

SCENARIO(survivors_shrink_without_rank_0) { inProcesses(3, survive); }

SCENARIO(revoke_stops_a_call_and_allows_a_split) {
  Rank ranks[2], children[2];
  ncclUniqueId id;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  OK(ncclGetUniqueId(&id));
  for (int r = 0; r < 2; r++) {
    children[r] = ranks[r] = newRank(r);
    CHECK(ncclCommInitRankConfig(&ranks[r].comm, 2, id, r, &config) == ncclInProgress);
  }
  for (int r = 0; r < 2; r++) OK(settled(ranks[r].comm));
  CHECK(anycclBarrier(ranks[0].comm, ranks[0].stream) == (onGpu() ? ncclSuccess : ncclInProgress));
  for (int r = 0; r < 2; r++) {
    CHECK(ncclCommRevoke(ranks[r].comm, NCCL_REVOKE_DEFAULT) == ncclInProgress);
    OK(settled(ranks[r].comm));
    synchronize(ranks[r].stream);
    FAILS(ncclInvalidUsage, "revoked", anycclBarrier(ranks[r].comm, ranks[r].stream));
    FAILS(ncclInvalidUsage, "revoked", ncclCommFinalize(ranks[r].comm));
  }
  config.blocking = 1;
  for (int r = 0; r < 2; r++) CHECK(ncclCommSplit(ranks[r].comm, 0, -r, &children[r].comm, &config) == ncclInProgress);
  for (int r = 0; r < 2; r++) OK(settled(ranks[r].comm));
  for (int r = 0; r < 2; r++) OK(ncclCommDestroy(ranks[r].comm));
  checkSeat(children[0].comm, 1, 2);
  checkSums(children, 2);
}

SCENARIO(bad_arguments_of_recovery) {
  Rank ranks[2];
  initAll(ranks, 2);
  ncclComm_t comm = ranks[0].comm, made = comm;
  FAILS(ncclInvalidArgument, "at least one rank", ncclCommShrink(comm, (int[]){1}, 0, &made, NULL, NCCL_SHRINK_ABORT));
  CHECK(made == NULL);
  FAILS(ncclInvalidArgument, "not its caller", ncclCommShrink(comm, (int[]){0}, 1, &made, NULL, NCCL_SHRINK_ABORT));
  FAILS(ncclInvalidArgument, "not among the 2", ncclCommShrink(comm, (int[]){2}, 1, &made, NULL, 0));
  FAILS(ncclInvalidArgument, "is NULL", ncclCommShrink(comm, NULL, 1, &made, NULL, 0));
  FAILS(ncclInvalidArgument, "flags", ncclCommShrink(comm, (int[]){1}, 1, &made, NULL, 2));
  FAILS(ncclInvalidArgument, "flags", ncclCommRevoke(comm, 1));
  FAILS(ncclInvalidArgument, "cannot grow to 2", ncclCommGrow(comm, 2, NULL, -1, &made, NULL));
  FAILS(ncclInvalidArgument, "passes -1", ncclCommGrow(comm, 3, NULL, 0, &made, NULL));
  FAILS(ncclInvalidArgument, "is NULL", ncclCommGrow(NULL, 3, NULL, 2, &made, NULL));
  FAILS(ncclInvalidUsage, "not made by a shrink", anycclCommFormerRanks(comm, (int[2]){0}));
  checkSums(ranks, 2);
}
