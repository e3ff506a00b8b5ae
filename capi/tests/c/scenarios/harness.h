// What the scenarios share. Each runs in a process of its own, on the backend that ANYCCL_BACKEND names.

#pragma once

#include <anyccl.h>
#include <pthread.h>
#include <rccl/rccl.h>
#include <stdbool.h>
#include <stdlib.h>

#include "../check.h"

// The program finds it by name.
#define SCENARIO(name) void scenario_##name(void)

// ---- device.c: the driver, called directly. On the CPU, streams are NULL and memory is ordinary.

bool onGpu(void);
bool hasFnuz(void);
void useDevice(int number);
cudaStream_t newStream(void);
void synchronize(cudaStream_t stream);
void enqueueCopy(void* to, const void* from, size_t bytes, cudaStream_t stream);
void beginCapture(cudaStream_t stream);
void* endCapture(cudaStream_t stream);
void replay(void* graph, cudaStream_t stream);
size_t freeDeviceBytes(void);

// ---- ranks.c

typedef struct {
  ncclComm_t comm;
  cudaStream_t stream;
  int number;
} Rank;

// Makes the rank's device current. It has no communicator yet.
Rank newRank(int number);
void initAll(Rank* ranks, int count);
// Runs `body` in a process for each rank, and checks that all succeed.
void inProcesses(int count, void (*body)(Rank rank));
// Checks that a child has succeeded.
void reap(pid_t child);
// Checks that a communicator of `count` ranks works.
void checkSum(Rank rank, int count);
void checkSums(Rank* ranks, int count);

// One thread makes a call for each rank `r`.
#define GROUP(count, call)                      \
  do {                                          \
    OK(ncclGroupStart());                       \
    for (int r = 0; r < (count); r++) OK(call); \
    OK(ncclGroupEnd());                         \
  } while (0)

// ---- arrays.c: small integers, in any type.

typedef int64_t Value;
size_t bytesOf(ncclDataType_t type);
void fill(Rank rank, void* array, ncclDataType_t type, const Value* values, size_t count);
// NULL values are zeros.
void* upload(Rank rank, ncclDataType_t type, const Value* values, size_t count);
// Waits for the rank's stream first.
bool holds(Rank rank, const void* array, ncclDataType_t type, const Value* values, size_t count);

#define VALUES(...) (const Value[]){__VA_ARGS__}, sizeof((const Value[]){__VA_ARGS__}) / sizeof(Value)
#define INTS(rank, ...) ((int*)upload(rank, ncclInt, VALUES(__VA_ARGS__)))
#define HOLDS(rank, array, ...) CHECK(holds(rank, array, ncclInt, VALUES(__VA_ARGS__)))

// ---- main.c

// How often this thread has asked for heap memory.
extern _Thread_local size_t allocations;
