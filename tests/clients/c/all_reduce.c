// An all-reduce between two ranks. Prints its memory map.

#include <stdio.h>

#ifdef WITH_RCCL
#include <rccl/rccl.h>
#else
#include <nccl.h>
#endif

int main(void) {
  ncclComm_t comms[2];
  int values[] = {3, 4};
  int failed = ncclCommInitAll(comms, 2, NULL) || ncclGroupStart();
  for (int r = 0; r < 2 && !failed; r++)
    failed = ncclAllReduce(values + r, values + r, 1, ncclInt, ncclSum, comms[r], 0);
  if (failed || ncclGroupEnd() || values[0] != 7 || values[1] != 7) return 1;

  FILE* map = fopen("/proc/self/maps", "r");
  for (int letter; (letter = getc(map)) != EOF;) putchar(letter);
  return 0;
}
