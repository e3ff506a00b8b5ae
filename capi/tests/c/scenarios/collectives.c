// What the collectives compute.

#include "harness.h"

static Value reduce(ncclRedOp_t op, ncclDataType_t type, Value a, Value b) {
  bool isUnsigned = type == ncclUint8 || type == ncclUint32 || type == ncclUint64;
  bool less = isUnsigned ? (uint64_t)a < (uint64_t)b : a < b;
  return (Value[]){a + b, a * b, less ? b : a, less ? a : b, (a + b) / 2}[op];
}

// Signs tell the integers apart, and products the floats.
SCENARIO(every_type_and_operation) {
  enum { COUNT = 4 };
  const Value values[2][COUNT] = {{-2, 4, 2, 0}, {4, 2, 2, 2}};
  Rank ranks[2];
  initAll(ranks, 2);
  for (ncclDataType_t type = 0; type < ncclNumTypes; type++) {
    void *in[2], *out[2];
    for (int r = 0; r < 2; r++)
      in[r] = upload(ranks[r], type, values[r], COUNT), out[r] = upload(ranks[r], type, NULL, COUNT);
    for (ncclRedOp_t op = 0; op < ncclNumOps; op++) {
      Value expected[COUNT];
      for (int i = 0; i < COUNT; i++) expected[i] = reduce(op, type, values[0][i], values[1][i]);
      GROUP(2, ncclAllReduce(in[r], out[r], COUNT, type, op, ranks[r].comm, ranks[r].stream));
      for (int r = 0; r < 2; r++) CHECK(holds(ranks[r], out[r], type, expected, COUNT));
    }
  }
}

// Calls a collective under its plain name or the one that takes a config.
#define COLLECTIVE(name, ...)                                                                         \
  GROUP(3, configured ? name##Config(__VA_ARGS__, ranks[r].comm, ranks[r].stream, r ? &config : NULL) \
                      : name(__VA_ARGS__, ranks[r].comm, ranks[r].stream))

SCENARIO(every_collective) {
  Rank ranks[3];
  initAll(ranks, 3);
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  config.maxCTAs = 2;
  for (int configured = 0; configured < 2; configured++) {
    int *in[3], *out[3];
    for (int r = 0; r < 3; r++)
      in[r] = INTS(ranks[r], 10 * r + 1, 10 * r + 2, 10 * r + 3), out[r] = INTS(ranks[r], 0, 0, 0);
    COLLECTIVE(ncclAllReduce, in[r], out[r], 3, ncclInt, ncclSum);
    for (int r = 0; r < 3; r++) HOLDS(ranks[r], out[r], 33, 36, 39);
    COLLECTIVE(ncclBroadcast, r == 1 ? in[r] : NULL, out[r], 2, ncclInt, 1);
    for (int r = 0; r < 3; r++) HOLDS(ranks[r], out[r], 11, 12, 39);
    COLLECTIVE(ncclReduce, in[r], r == 1 ? out[r] : NULL, 3, ncclInt, ncclMax, 1);
    HOLDS(ranks[1], out[1], 21, 22, 23);
    COLLECTIVE(ncclAllGather, in[r], out[r], 1, ncclInt);
    for (int r = 0; r < 3; r++) HOLDS(ranks[r], out[r], 1, 11, 21);
    COLLECTIVE(ncclReduceScatter, in[r], out[r], 1, ncclInt, ncclAvg);
    for (int r = 0; r < 3; r++) HOLDS(ranks[r], out[r], 11 + r, 11, 21);
    COLLECTIVE(ncclAlltoAll, in[r], out[r], 1, ncclInt);
    for (int r = 0; r < 3; r++) HOLDS(ranks[r], out[r], 1 + r, 11 + r, 21 + r);
    COLLECTIVE(ncclGather, in[r] + 1, r == 2 ? out[r] : NULL, 1, ncclInt, 2);
    HOLDS(ranks[2], out[2], 2, 12, 22);
    COLLECTIVE(ncclScatter, r == 2 ? in[r] : NULL, out[r], 1, ncclInt, 2);
    for (int r = 0; r < 3; r++) HOLDS(ranks[r], out[r], 21 + r);
    COLLECTIVE(ncclAllGather, out[r] + r, out[r], 1, ncclInt);
    for (int r = 0; r < 3; r++) HOLDS(ranks[r], out[r], 21, 12, 22);
    COLLECTIVE(ncclAllReduce, NULL, NULL, 0, ncclInt, ncclSum);
    GROUP(3, ncclAllToAll(in[r], out[r], 1, ncclInt, ranks[r].comm, ranks[r].stream));
    GROUP(3, ncclBcast(out[r], 2, ncclInt, 2, ranks[r].comm, ranks[r].stream));
    for (int r = 0; r < 3; r++) HOLDS(ranks[r], out[r], 3, 13, 21 + r);
  }
}

static void transfer(Rank rank) {
  int *value = INTS(rank, 5 + rank.number), *received = INTS(rank, 0, 0);
  if (rank.number == 0) OK(ncclSend(value, 1, ncclInt, 1, rank.comm, rank.stream));
  if (rank.number == 1) OK(ncclRecv(received, 1, ncclInt, 0, rank.comm, rank.stream));
  HOLDS(rank, received, 5 * rank.number);
  OK(ncclGroupStart());
  for (int peer = 0; peer < 2; peer++) {
    OK(ncclRecv(received + peer, 1, ncclInt, peer, rank.comm, rank.stream));
    OK(ncclSend(value, 1, ncclInt, peer, rank.comm, rank.stream));
  }
  OK(ncclGroupEnd());
  HOLDS(rank, received, 5, 6);
  for (int repeat = 0; repeat < 2; repeat++) {
    FAILS(ncclInvalidUsage, "itself", ncclSend(value, 1, ncclInt, rank.number, rank.comm, rank.stream));
  }
  OK(anycclBarrier(rank.comm, rank.stream));
  OK(ncclCommDestroy(rank.comm));
}

SCENARIO(transfers) { inProcesses(2, transfer); }

SCENARIO(pre_multiplied_sums) {
  Rank ranks[2];
  initAll(ranks, 2);
  int *values[] = {INTS(ranks[0], 1), INTS(ranks[1], 10)}, onHost = 2, *onDevice = INTS(ranks[1], 0);
  ncclRedOp_t ops[2];
  OK(ncclRedOpCreatePreMulSum(&ops[0], &onHost, ncclInt, ncclScalarHostImmediate, ranks[0].comm));
  OK(ncclRedOpCreatePreMulSum(&ops[1], onDevice, ncclInt, ncclScalarDevice, ranks[1].comm));
  onHost = 100;
  fill(ranks[1], onDevice, ncclInt, VALUES(3));
  FAILS(ncclInvalidArgument, "is for i32",
        ncclAllReduce(values[0], values[0], 1, ncclFloat, ops[0], ranks[0].comm, NULL));
  FAILS(ncclInvalidArgument, "no reduction",
        ncclAllReduce(values[0], values[0], 1, ncclInt, ops[1], ranks[0].comm, NULL));
  OK(ncclGroupStart());
  for (int r = 0; r < 2; r++) {
    OK(ncclAllReduce(values[r], values[r], 1, ncclInt, ops[r], ranks[r].comm, ranks[r].stream));
    OK(ncclRedOpDestroy(ops[r], ranks[r].comm));
  }
  OK(ncclGroupEnd());
  for (int r = 0; r < 2; r++) HOLDS(ranks[r], values[r], 32);
  FAILS(ncclInvalidArgument, "no reduction", ncclRedOpDestroy(ops[0], ranks[0].comm));
  FAILS(ncclInvalidArgument, "no reduction", ncclRedOpDestroy(ncclSum, ranks[0].comm));
}

SCENARIO(uneven_blocks) {
  Rank ranks[3];
  initAll(ranks, 3);
  int *in[3], *out[3];
  for (int r = 0; r < 3; r++)
    in[r] = INTS(ranks[r], 10 * r + 1, 10 * r + 2, 10 * r + 3, 10 * r + 4), out[r] = INTS(ranks[r], 0, 0, 0, 0);
  const size_t counts[] = {2, 0, 1}, offsets[] = {2, 99, 0};
  GROUP(3, anycclAllGatherV(in[r], out[r], counts, offsets, ncclInt, ranks[r].comm, ranks[r].stream));
  for (int r = 0; r < 3; r++) HOLDS(ranks[r], out[r], 21, 0, 1, 2);
  GROUP(3, anycclReduceScatterV(in[r], out[r], counts, offsets, ncclInt, ncclSum, ranks[r].comm, ranks[r].stream));
  HOLDS(ranks[0], out[0], 39, 42, 1, 2);
  HOLDS(ranks[1], out[1], 21, 0, 1, 2);
  HOLDS(ranks[2], out[2], 33, 0, 1, 2);

  const size_t sent[3][3] = {{1, 2, 0}, {0, 1, 1}, {2, 0, 1}}, from[] = {2, 0, 3};
  const size_t received[3][3] = {{1, 0, 2}, {2, 1, 0}, {0, 1, 1}}, to[3][3] = {{3, 0, 0}, {0, 3, 0}, {0, 2, 1}};
  GROUP(3, (r ? ncclAlltoAllv : ncclAllToAllv)(in[r], sent[r], from, out[r], received[r], to[r], ncclInt, ranks[r].comm,
                                               ranks[r].stream));
  HOLDS(ranks[0], out[0], 23, 24, 1, 3);
  HOLDS(ranks[1], out[1], 1, 2, 1, 11);
  HOLDS(ranks[2], out[2], 33, 24, 14, 2);

  ncclComm_t comm = ranks[0].comm;
  FAILS(ncclInvalidArgument, "counts is NULL", anycclAllGatherV(in[0], out[0], NULL, offsets, ncclInt, comm, NULL));
  FAILS(ncclInvalidArgument, "buffer is NULL", anycclAllGatherV(in[0], NULL, counts, offsets, ncclInt, comm, NULL));
  FAILS(ncclInvalidArgument, "overflows",
        anycclAllGatherV(in[0], out[0], counts, (size_t[]){SIZE_MAX / 2, 0, 0}, ncclInt, comm, NULL));
}

static void biasFor(int count) {
  enum { LONG = 20001 };
  static Value inputs[LONG], biases[2][LONG], expected[LONG];
  Rank ranks[2];
  initAll(ranks, count);
  void *in[2], *out[2], *bias[2];
  for (int i = 0; i < LONG; i++) inputs[i] = i % 7, biases[0][i] = i % 5, biases[1][i] = i % 11;
  for (int r = 0; r < count; r++) {
    in[r] = upload(ranks[r], ncclFloat, inputs, LONG), out[r] = upload(ranks[r], ncclFloat, NULL, LONG);
    bias[r] = upload(ranks[r], ncclFloat, biases[r], LONG);
  }
  for (ncclRedOp_t op = 0; op < ncclNumOps; op++) {
    size_t length = op == ncclSum ? LONG : 100;
    GROUP(count, ncclAllReduceWithBias(in[r], out[r], length, ncclFloat, op, ranks[r].comm, ranks[r].stream, bias[r]));
    for (int r = 0; r < count; r++) {
      for (int i = 0; i < LONG; i++) {
        Value reduced = count == 1 ? inputs[i] : reduce(op, ncclFloat, inputs[i], inputs[i]);
        expected[i] = reduce(op == ncclAvg ? ncclSum : op, ncclFloat, reduced, biases[r][i]);
      }
      CHECK(holds(ranks[r], out[r], ncclFloat, expected, length));
    }
  }
  FAILS(ncclInvalidArgument, "bias",
        ncclAllReduceWithBias(in[0], out[0], 1, ncclFloat, ncclSum, ranks[0].comm, NULL, NULL));
  FAILS(ncclInvalidArgument, "bias",
        ncclAllReduceWithBias(in[0], out[0], 1, ncclFloat, ncclSum, ranks[0].comm, NULL, out[0]));
  OK(ncclGroupStart());
  OK(ncclAllReduceWithBias(in[0], out[0], 2, ncclFloat, ncclSum, ranks[0].comm, ranks[0].stream, bias[0]));
  FAILS(ncclInvalidUsage, "bias", ncclAllReduce(out[0], in[0], 1, ncclFloat, ncclSum, ranks[0].comm, ranks[0].stream));
  FAILS(ncclInvalidUsage, "bias", ncclGroupEnd());
  checkSums(ranks, count);
}

SCENARIO(bias) {
  biasFor(1);
  biasFor(2);
}

// Each call reads what the one before it in the stream has written.
static void chainInGraph(Rank rank) {
  int *state = INTS(rank, 1, 2), *swapped = INTS(rank, 0, 0), *bias = INTS(rank, 100 * rank.number, 0);
  const size_t counts[] = {1, 1}, forwards[] = {0, 1}, backwards[] = {1, 0};
  beginCapture(rank.stream);
  OK(ncclAllReduceWithBias(state, state, 2, ncclInt, ncclSum, rank.comm, rank.stream, bias));
  OK(ncclAllToAllv(state, counts, forwards, swapped, counts, backwards, ncclInt, rank.comm, rank.stream));
  enqueueCopy(state, swapped, 2 * sizeof(int), rank.stream);
  void* graph = endCapture(rank.stream);
  HOLDS(rank, state, 1, 2);
  replay(graph, rank.stream);
  HOLDS(rank, state, rank.number ? 4 : 102, rank.number ? 4 : 2);
  checkSum(rank, 2);
  replay(graph, rank.stream);
  HOLDS(rank, state, rank.number ? 6 : 206, rank.number ? 6 : 106);
  OK(ncclCommDestroy(rank.comm));
}

SCENARIO(rccl_calls_in_a_graph) { inProcesses(2, chainInGraph); }
