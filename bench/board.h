// How the ranks meet without the library that they time: through a page of shared memory.

#ifndef BENCH_BOARD_H_
#define BENCH_BOARD_H_

#pragma GCC visibility push(hidden)

extern int rank, ranks;

// In microseconds, on a clock that all ranks share.
double now(void);
// Lets the ranks go on at nearly the same moment.
void start_together(void);
// Waits for the others and leaves the core to them. `progress` may be NULL.
void wait_for_all(void (*progress)(void));
// Waits likewise, and widens a begin and an end to the first and the last of all ranks.
void widen(double span[2], void (*progress)(void));
// Binds ranks that outnumber the cores, in blocks. The kernel would take longer than a turn to spread them.
void share_cores_evenly(void);
// On rank 0, the microseconds that a cache line takes to the last rank's core and back.
double distance_of_cores(void);

#pragma GCC visibility pop

#endif
