// Runs the scenario that its argument names, under a time limit, and counts allocations.

#include <dlfcn.h>

#include "harness.h"

_Thread_local size_t allocations;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void*, size_t);

void* malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }
void* realloc(void* old, size_t bytes) { return allocations++, __libc_realloc(old, bytes); }

int main(int count, char** arguments) {
  CHECK(count == 2);
  char name[100];
  snprintf(name, sizeof name, "scenario_%s", arguments[1]);
  void (*scenario)(void) = dlsym(RTLD_DEFAULT, name);
  CHECK(scenario);
  alarm(120);
  scenario();
  return 0;
}
