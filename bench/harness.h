// The one timing loop of `cargo xtask compare`, so that a ratio compares libraries and not harnesses. A program for
// each library and interface tells it how to make a call. rank.rs and harness.py repeat these declarations.

#ifndef BENCH_HARNESS_H_
#define BENCH_HARNESS_H_

#include <stdbool.h>
#include <stddef.h>

enum { MAX_RANKS = 16 };

// One call of one rank, as xtask/src/compare/steps.rs describes it. Sizes count elements.
struct step {
  void (*action)(const struct step*);
  // The same for a call in place.
  char *input, *output;
  size_t inputs, outputs;
  // The elements of one block.
  size_t count;
  // Or the peer of a send or receive.
  size_t root;
  // In bytes, which tells the type: u8, bf16, f32 or i64.
  size_t element;
  char call[32];
  // What goes to each rank and comes from it, and where the latter starts in that rank's input.
  size_t sends[MAX_RANKS], receives[MAX_RANKS], origins[MAX_RANKS];
};

typedef void action(const struct step*);

struct library {
  // Called for each step of a cell in turn. All have one type.
  action* (*prepare)(const struct step*, size_t index);
  // The rest may be NULL. These two are the library's own allocator.
  void* (*allocate)(size_t bytes);
  void (*release)(void*);
  // For a library that finishes a call only while it is being called.
  void (*progress)(void);
  // Runs steps in place of their actions, and notes when it began and ended: an interpreter is too slow to call back.
  void (*loop)(size_t first, size_t count, size_t repeats, bool rewrites, double* microseconds);
};

void bench_open(int rank, int ranks);
// Gives all ranks the bytes of rank 0, up to 256.
void bench_share(void* bytes, size_t length);
// Writes a step's input anew, as the program that produces it would.
void bench_rewrite(const struct step*);
// Times cells until the driver hangs up.
void bench_serve(const struct library*);
_Noreturn void bench_die(const char* cause);

// For a `prepare` in C: the action of a step's call, among the functions that are named after the calls.
struct named_action {
  const char* call;
  action* action;
};
action* bench_find(const struct named_action*, const struct step*);
#define NAMED(call) {#call, call}
#define ACTIONS                                                                                                      \
  (const struct named_action[]) {                                                                                    \
    NAMED(all_reduce), NAMED(reduce), NAMED(reduce_scatter), NAMED(broadcast), NAMED(all_gather), NAMED(all_to_all), \
        NAMED(all_to_all_v), NAMED(gather), NAMED(scatter), NAMED(barrier), NAMED(transfer), NAMED(exchange), {0}    \
  }

#endif
