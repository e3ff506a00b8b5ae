#include <dlfcn.h>

#include "harness.h"

static bool isBackend(const char* name) { return strcmp(getenv("ANYCCL_BACKEND"), name) == 0; }

bool onGpu(void) { return !isBackend("host"); }

bool hasFnuz(void) { return isBackend("hip") && strcmp(getenv("VGPU_HIP_ARCH"), "gfx942") == 0; }

// All arguments are words.
static void call(const char* cuda, const char* hip, const uintptr_t words[5]) {
  void* driver = dlopen(isBackend("cuda") ? "libcuda.so.1" : "libamdhip64.so", RTLD_NOW);
  CHECK(driver);
  int (*function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t) =
      dlsym(driver, isBackend("cuda") ? cuda : hip);
  CHECK(function && function(words[0], words[1], words[2], words[3], words[4]) == 0);
}

#define DRIVER(cuda, hip, ...) call(cuda, hip, (const uintptr_t[5]){__VA_ARGS__})
#define WORD(pointer) ((uintptr_t)(pointer))

void useDevice(int number) {
  if (!onGpu()) return;
  uintptr_t device = number;
  if (isBackend("cuda")) {
    DRIVER("cuInit", NULL, 0);
    DRIVER("cuDevicePrimaryCtxRetain", NULL, WORD(&device), number);
  }
  DRIVER("cuCtxSetCurrent", "hipSetDevice", device);
}

cudaStream_t newStream(void) {
  enum { NON_BLOCKING = 1 };
  cudaStream_t stream = NULL;
  if (onGpu()) DRIVER("cuStreamCreate", "hipStreamCreateWithFlags", WORD(&stream), NON_BLOCKING);
  return stream;
}

void synchronize(cudaStream_t stream) {
  if (onGpu()) DRIVER("cuStreamSynchronize", "hipStreamSynchronize", WORD(stream));
}

void enqueueCopy(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  enum { HIP_ANY_DIRECTION = 4 };
  if (isBackend("cuda")) DRIVER("cuMemcpyAsync", NULL, WORD(to), WORD(from), bytes, WORD(stream));
  if (isBackend("hip")) DRIVER(NULL, "hipMemcpyAsync", WORD(to), WORD(from), bytes, HIP_ANY_DIRECTION, WORD(stream));
  if (!onGpu()) memcpy(to, from, bytes);
}

void beginCapture(cudaStream_t stream) { DRIVER("cuStreamBeginCapture_v2", "hipStreamBeginCapture", WORD(stream)); }

void* endCapture(cudaStream_t stream) {
  void *definition, *graph;
  DRIVER("cuStreamEndCapture", "hipStreamEndCapture", WORD(stream), WORD(&definition));
  DRIVER("cuGraphInstantiateWithFlags", "hipGraphInstantiate", WORD(&graph), WORD(definition));
  return graph;
}

void replay(void* graph, cudaStream_t stream) { DRIVER("cuGraphLaunch", "hipGraphLaunch", WORD(graph), WORD(stream)); }

size_t freeDeviceBytes(void) {
  size_t available = 0, total;
  if (onGpu()) DRIVER("cuMemGetInfo_v2", "hipMemGetInfo", WORD(&available), WORD(&total));
  return available;
}
