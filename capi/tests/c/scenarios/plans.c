#include <sys/syscall.h>

#include "harness.h"

#define STEP(position, type, chunk) \
  "<step s='" #position "' type='" type "' srcbuf='i' srcoff='" #chunk "' dstbuf='o' dstoff='" #chunk "' cnt='1'/>"
#define GPU(rank, peer, sum)                                                                                       \
  "<gpu id='" #rank "' i_chunks='2' o_chunks='2'><tb id='0' send='" #peer "' recv='" #peer "'>" STEP(0, "s", peer) \
      STEP(1, sum, rank) STEP(2, "r", peer) "</tb></gpu>"
#define RING(sum) "<algo coll='allreduce' ngpus='2'>" GPU(0, 1, sum) GPU(1, 0, "rrcs") "</algo>"

// The path is good until the next call.
static const char* fileWith(const char* text) {
  static char path[40];
  const int file = syscall(SYS_memfd_create, "plan", 0);
  CHECK(write(file, text, strlen(text)) == (ssize_t)strlen(text));
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  return path;
}

SCENARIO(plans_load_run_and_unload) {
  Rank ranks[2];
  initAll(ranks, 2);
  mscclAlgoHandle_t plan;
  FAILS(ncclInvalidArgument, "cannot read it", mscclLoadAlgo("/nowhere.xml", &plan, 0));
  FAILS(ncclInvalidArgument, "rank 0, block 0, step 1", mscclLoadAlgo(fileWith(RING("rcs")), &plan, 0));
  FAILS(ncclInvalidArgument, "rank 2", mscclLoadAlgo(fileWith(RING("rrcs")), &plan, 2));
  FAILS(ncclInvalidArgument, "NULL", mscclLoadAlgo(NULL, &plan, 0));
  OK(mscclLoadAlgo(fileWith(RING("rrcs")), &plan, 0));

  int* in[] = {INTS(ranks[0], 1, 2, 3, 40), INTS(ranks[1], 10, 20, 30, 4)};
  int* out[] = {INTS(ranks[0], 0, 0, 0, 0), in[1]};
#define RUN(r, count, op) \
  mscclRunAlgo(in[r], NULL, NULL, out[r], NULL, NULL, count, ncclInt, 0, 0, op, plan, ranks[r].comm, ranks[r].stream)
  GROUP(2, RUN(r, 4, ncclMax));
  for (int r = 0; r < 2; r++) HOLDS(ranks[r], out[r], 10, 20, 30, 40);
  HOLDS(ranks[0], in[0], 1, 2, 3, 40);
  FAILS(ncclInvalidArgument, "multiple of 2", RUN(0, 3, ncclSum));

  // A group keeps the plan for a call that it has not seen before.
  OK(ncclGroupStart());
  GROUP(2, RUN(r, 2, ncclSum));
  OK(mscclUnloadAlgo(plan));
  OK(ncclGroupEnd());
  HOLDS(ranks[0], out[0], 11, 22, 30, 40);
  FAILS(ncclInvalidArgument, "unloaded", RUN(0, 4, ncclSum));
  FAILS(ncclInvalidArgument, "unloaded", mscclUnloadAlgo(plan));
  checkSums(ranks, 2);
}
