// A rank over MPI, whose errors end the job.

#include <mpi.h>
#include <stdint.h>

#include "harness.h"

#define WORLD MPI_COMM_WORLD

static int rank, ranks;
static MPI_Datatype type;
static MPI_Op sum, bf16_sum;

// Standard MPI has no bf16. The compiler turns this into the machine's widest vectors.
static void add_bf16(void* in, void* in_out, int* count, MPI_Datatype* unused) {
  const uint16_t* restrict terms = in;
  uint16_t* restrict sums = in_out;
  (void)unused;
  for (int i = 0, end = *count; i < end; i++) {
    union {
      uint32_t bits;
      float value;
    } term = {(uint32_t)terms[i] << 16}, total = {(uint32_t)sums[i] << 16};
    total.value += term.value;
    sums[i] = (total.bits + 0x7fff + (total.bits >> 16 & 1)) >> 16;
  }
}

static void all_reduce(const struct step* s) { MPI_Allreduce(MPI_IN_PLACE, s->output, s->count, type, sum, WORLD); }
static void reduce(const struct step* s) {
  MPI_Reduce(s->outputs ? MPI_IN_PLACE : s->input, s->outputs ? s->output : NULL, s->count, type, sum, s->root, WORLD);
}
static void reduce_scatter(const struct step* s) {
  MPI_Reduce_scatter_block(s->input, s->output, s->count, type, sum, WORLD);
}
static void broadcast(const struct step* s) { MPI_Bcast(s->output, s->count, type, s->root, WORLD); }
static void all_gather(const struct step* s) {
  MPI_Allgather(s->input, s->count, type, s->output, s->count, type, WORLD);
}
static void all_to_all(const struct step* s) {
  MPI_Alltoall(s->input, s->count, type, s->output, s->count, type, WORLD);
}
static void gather(const struct step* s) {
  MPI_Gather(s->input, s->count, type, s->output, s->count, type, s->root, WORLD);
}
static void scatter(const struct step* s) {
  MPI_Scatter(s->input, s->count, type, s->output, s->count, type, s->root, WORLD);
}
static void barrier(const struct step* s) { (void)s, MPI_Barrier(WORLD); }
static void transfer(const struct step* s) {
  if (s->inputs) MPI_Send(s->input, s->inputs, type, s->root, 0, WORLD);
  if (s->outputs) MPI_Recv(s->output, s->outputs, type, s->root, 0, WORLD, MPI_STATUS_IGNORE);
}
static void all_to_all_v(const struct step* s) {
  int sends[MAX_RANKS], from[MAX_RANKS], receives[MAX_RANKS], to[MAX_RANKS];
  for (int r = 0, sent = 0, received = 0; r < ranks; r++) {
    from[r] = sent, sent += sends[r] = s->sends[r];
    to[r] = received, received += receives[r] = s->receives[r];
  }
  MPI_Alltoallv(s->input, sends, from, type, s->output, receives, to, type, WORLD);
}
static void exchange(const struct step* s) {
  MPI_Request requests[2 * MAX_RANKS], *next = requests;
  char *input = s->input, *output = s->output;
  for (int r = 0; r < ranks; output += s->receives[r++] * s->element)
    if (s->receives[r]) MPI_Irecv(output, s->receives[r], type, r, 0, WORLD, next++);
  for (int r = 0; r < ranks; input += s->sends[r++] * s->element)
    if (s->sends[r]) MPI_Isend(input, s->sends[r], type, r, 0, WORLD, next++);
  MPI_Waitall(next - requests, requests, MPI_STATUSES_IGNORE);
}

static action* prepare(const struct step* s, size_t index) {
  const MPI_Datatype by_size[] = {[1] = MPI_UINT8_T, [2] = MPI_UINT16_T, [4] = MPI_FLOAT, [8] = MPI_INT64_T};
  (void)index, type = by_size[s->element], sum = s->element == 2 ? bf16_sum : MPI_SUM;
  return bench_find(ACTIONS, s);
}

static void* allocate(size_t bytes) {
  void* memory;
  MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory);
  return memory;
}

static void release(void* memory) { MPI_Free_mem(memory); }

static void progress(void) {
  int found;
  MPI_Iprobe(MPI_ANY_SOURCE, 1, WORLD, &found, MPI_STATUS_IGNORE);
}

int main(void) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  MPI_Op_create(add_bf16, true, &bf16_sum);
  bench_open(rank, ranks);
  bench_serve(&(struct library){.prepare = prepare, .allocate = allocate, .release = release, .progress = progress});
  return MPI_Finalize();
}
