// A rank over NCCL's C API, under MPICH's launcher.

#include <anyccl.h>
#include <stdlib.h>

#include "harness.h"

static int ranks;
static ncclComm_t comm;
static ncclDataType_t type;
static struct {
  void *memory, *registration;
} owned[2];

static void check(ncclResult_t result) {
  if (result != ncclSuccess) bench_die(ncclGetLastError(comm));
}

static void all_reduce(const struct step* s) {
  check(ncclAllReduce(s->input, s->output, s->count, type, ncclSum, comm, NULL));
}
static void reduce(const struct step* s) {
  check(ncclReduce(s->input, s->output, s->count, type, ncclSum, s->root, comm, NULL));
}
static void reduce_scatter(const struct step* s) {
  check(ncclReduceScatter(s->input, s->output, s->count, type, ncclSum, comm, NULL));
}
static void broadcast(const struct step* s) {
  check(ncclBroadcast(s->input, s->output, s->count, type, s->root, comm, NULL));
}
static void all_gather(const struct step* s) { check(ncclAllGather(s->input, s->output, s->count, type, comm, NULL)); }
static void all_to_all(const struct step* s) { check(ncclAlltoAll(s->input, s->output, s->count, type, comm, NULL)); }
static void gather(const struct step* s) {
  check(ncclGather(s->input, s->output, s->count, type, s->root, comm, NULL));
}
static void scatter(const struct step* s) {
  check(ncclScatter(s->input, s->output, s->count, type, s->root, comm, NULL));
}
static void barrier(const struct step* s) { (void)s, check(anycclBarrier(comm, NULL)); }
static void transfer(const struct step* s) {
  if (s->inputs) check(ncclSend(s->input, s->inputs, type, s->root, comm, NULL));
  if (s->outputs) check(ncclRecv(s->output, s->outputs, type, s->root, comm, NULL));
}
static void exchange(const struct step* s) {
  char *input = s->input, *output = s->output;
  check(ncclGroupStart());
  for (int r = 0; r < ranks; r++) {
    if (s->sends[r]) check(ncclSend(input, s->sends[r], type, r, comm, NULL));
    if (s->receives[r]) check(ncclRecv(output, s->receives[r], type, r, comm, NULL));
    input += s->sends[r] * s->element, output += s->receives[r] * s->element;
  }
  check(ncclGroupEnd());
}
// NCCL has no call for it.
static void all_to_all_v(const struct step* s) { exchange(s); }

static action* prepare(const struct step* s, size_t index) {
  static const ncclDataType_t by_size[] = {[1] = ncclUint8, [2] = ncclBfloat16, [4] = ncclFloat32, [8] = ncclInt64};
  (void)index, type = by_size[s->element];
  return bench_find(ACTIONS, s);
}

static void* allocate(size_t bytes) {
  int free = owned[0].memory != NULL;
  check(ncclMemAlloc(&owned[free].memory, bytes));
  check(ncclCommRegister(comm, owned[free].memory, bytes, &owned[free].registration));
  return owned[free].memory;
}

static void release(void* memory) {
  int which = owned[1].memory == memory;
  check(ncclCommDeregister(comm, owned[which].registration));
  check(ncclMemFree(memory));
  owned[which].memory = NULL;
}

int main(void) {
  int rank = atoi(getenv("PMI_RANK"));
  bench_open(rank, ranks = atoi(getenv("PMI_SIZE")));
  ncclUniqueId id;
  if (rank == 0) check(ncclGetUniqueId(&id));
  bench_share(&id, sizeof id);
  check(ncclCommInitRank(&comm, ranks, id, rank));
  bench_serve(&(struct library){.prepare = prepare, .allocate = allocate, .release = release});
  check(ncclCommDestroy(comm));
}
