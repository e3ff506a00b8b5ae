// A C++ client of librccl that wraps a function as a profiler does.

#include <rccl/rccl.h>
// After the header that says which streams it has.
#include <anyccl.h>

#include <string>
#include <unordered_map>

#include "check.h"

ncclResult_t ncclCommDump(ncclComm_t comm, std::unordered_map<std::string, std::string>& entries);

static int calls;

extern "C" ncclResult_t ncclAllToAll(const void* input, void* output, size_t count, ncclDataType_t type,
                                     ncclComm_t comm, hipStream_t stream) {
  calls++;
  return pncclAllToAll(input, output, count, type, comm, stream);
}

int main() {
  alarm(60);
  ncclComm_t comm;
  int input = 7, output = 0;
  OK(ncclCommInitAll(&comm, 1, nullptr));
  OK(ncclAllToAll(&input, &output, 1, ncclInt, comm, nullptr));
  CHECK(output == 7 && calls == 1);
  OK(anycclBarrier(comm, hipStream_t{}));

  std::unordered_map<std::string, std::string> entries{{"kept", "yes"}};
  OK(ncclCommDump(comm, entries));
  CHECK(entries.size() == 1);
  OK(ncclCommDestroy(comm));
  FAILS(ncclInvalidArgument, "destroyed", ncclCommDump(comm, entries));
}
