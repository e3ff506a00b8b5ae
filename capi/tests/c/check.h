// Checks that end the process. Include a header of NCCL's API first.

#pragma once

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                                       \
  do {                                                                                         \
    if (!(condition)) {                                                                        \
      fprintf(stderr, "%s:%d: not true: %s\nlast error: %s\n", __FILE__, __LINE__, #condition, \
              ncclGetLastError(NULL));                                                         \
      _exit(1);                                                                                \
    }                                                                                          \
  } while (0)

#define OK(call) CHECK((call) == ncclSuccess)
#define FAILS(code, words, call) CHECK((call) == (code) && strstr(ncclGetLastError(NULL), words))

// Waits for the end of a non-blocking call, and returns its result.
static inline ncclResult_t settled(ncclComm_t comm) {
  for (;; usleep(200)) {
    ncclResult_t state;
    OK(ncclCommGetAsyncError(comm, &state));
    if (state != ncclInProgress) return state;
  }
}
