#include "harness.h"

// No other mapping has this size.
enum { COUNT = 7 * 16384 };

static int mappedBuffers(void) {
  FILE* maps = fopen("/proc/self/maps", "r");
  char line[4096];
  int found = 0;
  for (size_t start, end; fgets(line, sizeof line, maps);) {
    found += strstr(line, "memfd:anyccl") && sscanf(line, "%zx-%zx", &start, &end) == 2 &&
             end - start == COUNT * sizeof(int);
  }
  fclose(maps);
  return found;
}

static void checkMapped(Rank rank, int expected) {
  checkSum(rank, 2);
  CHECK(onGpu() || mappedBuffers() == expected);
  checkSum(rank, 2);
}

static void useRegistered(Rank rank) {
  static Value values[COUNT];
  for (int i = 0; i < COUNT; i++) values[i] = i;
  void *buffer = upload(rank, ncclInt, values, COUNT), *registration;
  OK(ncclCommRegister(rank.comm, buffer, COUNT * sizeof(int), &registration));
  checkMapped(rank, 2);
  OK(ncclCommSuspend(rank.comm, NCCL_SUSPEND_MEM));
  OK(ncclCommResume(rank.comm));
  checkMapped(rank, 2);

  OK(ncclAllReduce(buffer, buffer, COUNT, ncclInt, ncclSum, rank.comm, rank.stream));
  for (int i = 0; i < COUNT; i++) values[i] *= 2;
  CHECK(holds(rank, buffer, ncclInt, values, COUNT));

  OK(ncclCommDeregister(rank.comm, registration));
  FAILS(ncclInvalidArgument, "not a registration", ncclCommDeregister(rank.comm, registration));
  checkMapped(rank, 1);
  OK(ncclCommRegister(rank.comm, buffer, COUNT * sizeof(int), &registration));
  OK(ncclMemFree(buffer));
  checkMapped(rank, 0);
  FAILS(ncclInvalidArgument, "not from ncclMemAlloc", ncclMemFree((char*)buffer + 1));
  OK(ncclCommDeregister(rank.comm, registration));
  OK(ncclCommDestroy(rank.comm));
}

SCENARIO(registration) { inProcesses(2, useRegistered); }
