// Ranks that meet at NCCL_COMM_ID, with no id passed round.

#include <signal.h>
#include <sys/prctl.h>

#include "harness.h"

// Every rank is on its process's first device.
static Rank join(int number, int count) {
  ncclUniqueId id;
  Rank rank = newRank(0);
  OK(ncclGetUniqueId(&id));
  OK(ncclCommInitRank(&rank.comm, count, id, number));
  return rank;
}

// Ranks of one machine need no free port, and the job's name keeps tests apart.
static void setAddress(void) {
  char address[64];
  snprintf(address, sizeof address, "127.0.0.1:20001/%d", getpid());
  setenv("NCCL_COMM_ID", address, 1);
  setenv("ANYCCL_SECRET", "a test's secret", 1);
}

SCENARIO(every_rank_makes_the_id_of_nccl_comm_id) {
  setAddress();
  pid_t child = fork();
  if (child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
  Rank first = join(child == 0, 2), second = join(child == 0, 2);
  checkSum(first, 2);
  checkSum(second, 2);
  if (child == 0) _exit(0);
  reap(child);
}

SCENARIO(init_all_ignores_nccl_comm_id) {
  setAddress();
  ncclComm_t comms[2][2];
  OK(ncclGroupStart());
  for (int i = 0; i < 2; i++) OK(ncclCommInitAll(comms[i], 2, NULL));
  OK(ncclGroupEnd());
  for (int i = 0; i < 2; i++) checkSums((Rank[]){{.comm = comms[i][0]}, {.comm = comms[i][1], .number = 1}}, 2);
}

// Every order of adding these rounds differently.
static float term(int number, size_t index) { return 1.0f / (3 + number + index % 1009); }

static void printDigestOfSum(Rank rank, int number, int count, size_t length) {
  float *values = malloc(length * sizeof(float)), *array = upload(rank, ncclFloat, NULL, length);
  for (size_t i = 0; i < length; i++) values[i] = term(number, i);
  enqueueCopy(array, values, length * sizeof(float), rank.stream);
  OK(ncclAllReduce(array, array, length, ncclFloat, ncclSum, rank.comm, rank.stream));
  enqueueCopy(values, array, length * sizeof(float), rank.stream);
  synchronize(rank.stream);
  uint64_t digest = 0;
  for (size_t i = 0; i < length; i++) {
    double sum = 0;
    for (int r = 0; r < count; r++) sum += term(r, i);
    CHECK(values[i] > sum * 0.99999 && values[i] < sum * 1.00001);
    uint32_t bits;
    memcpy(&bits, &values[i], sizeof bits);
    digest = digest * 1000003 + bits;
  }
  printf("%llx ", (unsigned long long)digest);
}

// Prints one line, which must be the same on all ranks.
SCENARIO(one_rank_of_a_cluster) {
  int number = atoi(getenv("ANYCCL_RANK")), count = atoi(getenv("ANYCCL_RANKS"));
  Rank rank = join(number, count);
  for (size_t length = 3; length < 200000; length *= 37) printDigestOfSum(rank, number, count, length);

  Value own[count], expected[count];
  for (int r = 0; r < count; r++) own[r] = 10 * number + r, expected[r] = 10 * r + number;
  void *input = upload(rank, ncclInt, own, count), *output = upload(rank, ncclInt, NULL, count);
  OK(ncclAlltoAll(input, output, 1, ncclInt, rank.comm, rank.stream));
  CHECK(holds(rank, output, ncclInt, expected, count));

  ncclResult_t fp8 = ncclAllReduce(input, output, 1, ncclFloat8e4m3, ncclSum, rank.comm, rank.stream);
  printf("%s\n", fp8 == ncclSuccess ? "one kind of fp8" : ncclGetLastError(NULL));
  checkSum(rank, count);
  OK(ncclCommDestroy(rank.comm));
}
