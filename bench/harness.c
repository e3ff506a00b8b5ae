// Each rank connects to the socket in BENCH_FOLDER and says its number. Then it reads a line for each turn:
//
//   ELEMENT_BYTES OWN_BUFFERS CHECKS BATCH MICROSECONDS STEPS, and for each step
//   CALL IN_PLACE SUMS COUNT ROOT INPUTS OUTPUTS, and for each rank SENDS RECEIVES ORIGIN
//
// Rank 0 answers with the median microseconds of a pass through the steps, and the cores' distance before and after.
// A BATCH of 0 times each pass alone, once its input is rewritten. Otherwise that many run back to back, rewrites and
// all.

#define _GNU_SOURCE
#include "harness.h"

#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "board.h"
#include "data.h"

enum { MAX_STEPS = 1024, MAX_SAMPLES = 1001, PAGE = 4096 };

static const struct library* library;
static struct {
  int own_buffers, checks, in_place[MAX_STEPS], sums[MAX_STEPS];
  size_t batch, count;
  double budget;
  struct step steps[MAX_STEPS];
} turn;

void bench_die(const char* cause) {
  fprintf(stderr, "rank %d: %s\n", rank, cause);
  _exit(1);
}

action* bench_find(const struct named_action* table, const struct step* step) {
  for (; table->call; table++)
    if (!strcmp(table->call, step->call)) return table->action;
  bench_die("unknown call");
}

static FILE* connect_to_driver(void) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s/driver", getenv("BENCH_FOLDER"));
  int driver = socket(AF_UNIX, SOCK_STREAM, 0);
  if (connect(driver, (struct sockaddr*)&address, sizeof address)) bench_die("cannot reach the driver");
  dprintf(driver, "%d\n", rank);
  return fdopen(driver, "r");
}

static bool read_turn(FILE* driver) {
  struct step common = {0};
  if (fscanf(driver, "%zu %d %d %zu %lf %zu", &common.element, &turn.own_buffers, &turn.checks, &turn.batch,
             &turn.budget, &turn.count) != 6)
    return false;
  if (turn.count > MAX_STEPS) bench_die("too many steps");
  for (size_t i = 0; i < turn.count; i++) {
    struct step* s = &turn.steps[i];
    *s = common;
    int fields = fscanf(driver, "%31s %d %d %zu %zu %zu %zu", s->call, &turn.in_place[i], &turn.sums[i], &s->count,
                        &s->root, &s->inputs, &s->outputs);
    for (int r = 0; r < ranks; r++)
      fields += fscanf(driver, "%zu %zu %zu", &s->sends[r], &s->receives[r], &s->origins[r]);
    if (fields != 7 + 3 * ranks) bench_die("a step is cut short");
  }
  return true;
}

// All steps share one input buffer and one output buffer.
static void allocate_and_prepare(char* buffers[2]) {
  size_t bytes[2] = {0};
  for (size_t i = 0; i < turn.count; i++) {
    const struct step* s = &turn.steps[i];
    bytes[0] = fmax(bytes[0], s->inputs * s->element);
    bytes[!turn.in_place[i]] = fmax(bytes[!turn.in_place[i]], s->outputs * s->element);
  }
  for (int b = 0; b < 2; b++) {
    size_t whole = (bytes[b] / PAGE + 1) * PAGE;
    buffers[b] = turn.own_buffers ? library->allocate(whole) : aligned_alloc(PAGE, whole);
    if (!buffers[b]) bench_die("out of memory");
  }
  for (size_t i = 0; i < turn.count; i++) {
    struct step* s = &turn.steps[i];
    s->input = buffers[0], s->output = buffers[!turn.in_place[i]];
    s->action = library->prepare(s, i);
  }
}

// Leaves in `span` when the first rank began and the last ended. A rank's own time would miss what ran in its stead.
static void run(size_t first, size_t count, size_t repeats, bool rewrites, double span[2]) {
  start_together();
  if (library->loop) {
    library->loop(first, count, repeats, rewrites, span);
  } else {
    span[0] = now();
    while (repeats--) {
      for (const struct step* s = &turn.steps[first]; s < &turn.steps[first + count]; s++) {
        if (rewrites) bench_rewrite(s);
        s->action(s);
      }
    }
    span[1] = now();
  }
  widen(span, library->progress);
}

static double sample(size_t repeats, double span[2]) {
  for (size_t i = 0; !turn.batch && i < turn.count; i++) bench_rewrite(&turn.steps[i]);
  run(0, turn.count, repeats, turn.batch, span);
  return (span[1] - span[0]) / repeats;
}

static void check(double span[2]) {
  for (size_t i = 0; i < turn.count; i++) {
    fill(&turn.steps[i]);
    run(i, 1, 1, false, span);
    if (!is_right(&turn.steps[i], turn.sums[i])) bench_die("wrong result");
  }
}

static int ascending(const void* a, const void* b) { return (*(double*)a > *(double*)b) - (*(double*)a < *(double*)b); }

// Every rank sees the same spans, and so stops at the same sample.
static double measure(double span[2]) {
  // Warms up, and cuts the batch short for a library that is too slow for it.
  size_t repeats = 1, count = 0;
  while (repeats < turn.batch && fmin(sample(repeats, span), sample(repeats, span)) * repeats < turn.budget / 8)
    repeats *= 10;
  double times[MAX_SAMPLES], begin = span[1];
  do times[count++] = sample(repeats, span);
  while (count < MAX_SAMPLES && span[1] - begin < turn.budget * (count < 5 ? 8 : 1));
  // The first fifth is still warming up.
  double* settled = times + (count + 3) / 5;
  count -= settled - times;
  qsort(settled, count, sizeof *times, ascending);
  return settled[(count - 1) / 2];
}

void bench_serve(const struct library* timed) {
  library = timed;
  // Only now, so that the library has seen how few cores there are.
  share_cores_evenly();
  FILE* driver = connect_to_driver();
  while (read_turn(driver)) {
    char* buffers[2];
    double span[2];
    allocate_and_prepare(buffers);
    // Either touches every page.
    turn.checks ? check(span) : (void)sample(1, span);
    double before = distance_of_cores(), time = measure(span), after = distance_of_cores();
    for (int b = 0; b < 2; b++) (turn.own_buffers ? library->release : free)(buffers[b]);
    // The other libraries need the memory for their turns.
    if (mallinfo2().fordblks > 64 << 20) malloc_trim(0);
    wait_for_all(library->progress);
    if (rank == 0) dprintf(fileno(driver), "%f %f %f\n", time, before, after);
  }
}
