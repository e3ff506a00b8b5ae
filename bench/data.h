// What the buffers hold.

#ifndef BENCH_DATA_H_
#define BENCH_DATA_H_

#include "harness.h"

#pragma GCC visibility push(hidden)

// Gives the input known values, and the output wrong ones.
void fill(const struct step*);
// Whether the output is what the call makes of all ranks' known values.
bool is_right(const struct step*, bool sums);

#pragma GCC visibility pop

#endif
