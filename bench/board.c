#define _GNU_SOURCE
#include "board.h"

#include <fcntl.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "harness.h"

int rank, ranks;

static struct {
  _Alignas(128) atomic_ulong arrivals;
  _Alignas(128) atomic_ulong ball;
  _Alignas(128) double spans[MAX_RANKS][2];
  char shared[256];
}* board;

// Those of the whole launch, whose first process is not bound.
static cpu_set_t cores;

void bench_open(int my_rank, int all_ranks) {
  rank = my_rank, ranks = all_ranks;
  // Each launch has a /dev/shm and process ids of its own.
  int file = open("/dev/shm/board", O_RDWR | O_CREAT, 0600);
  if (file < 0 || ftruncate(file, sizeof *board)) bench_die("cannot make the board");
  board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (board == MAP_FAILED || sched_getaffinity(1, sizeof cores, &cores)) bench_die("cannot map the board");
  close(file);
}

double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static void await(atomic_ulong* counter, unsigned long value, long spins, void (*progress)(void)) {
  while (atomic_load(counter) < value) {
    if (spins-- > 0) continue;
    if (progress) progress();
    sched_yield();
  }
}

static void barrier(long spins, void (*progress)(void)) {
  static unsigned long expected;
  atomic_fetch_add(&board->arrivals, 1);
  await(&board->arrivals, expected += ranks, spins, progress);
}

void wait_for_all(void (*progress)(void)) { barrier(0, progress); }

void start_together(void) {
  wait_for_all(NULL);
  barrier(ranks <= CPU_COUNT(&cores) ? 100000 : 0, NULL);
}

void widen(double span[2], void (*progress)(void)) {
  memcpy(board->spans[rank], span, sizeof board->spans[rank]);
  wait_for_all(progress);
  for (int r = 0; r < ranks; r++) {
    span[0] = fmin(span[0], board->spans[r][0]);
    span[1] = fmax(span[1], board->spans[r][1]);
  }
}

void bench_share(void* bytes, size_t length) {
  if (rank == 0) memcpy(board->shared, bytes, length);
  wait_for_all(NULL);
  memcpy(bytes, board->shared, length);
}

static void move_to_core(int index) {
  cpu_set_t one;
  CPU_ZERO(&one);
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
    if (CPU_ISSET(cpu, &cores) && index-- == 0) CPU_SET(cpu, &one);
  sched_setaffinity(0, sizeof one, &one);
}

void share_cores_evenly(void) {
  if (ranks > CPU_COUNT(&cores)) move_to_core(rank * CPU_COUNT(&cores) / ranks);
}

double distance_of_cores(void) {
  enum { TRIES = 8, RALLIES = 32 };
  static unsigned long hits;
  double least = INFINITY;
  if (CPU_COUNT(&cores) < 2) return 1;
  if (rank == 0 || rank == ranks - 1) {
    int side = rank > 0;
    cpu_set_t usual;
    sched_getaffinity(0, sizeof usual, &usual);
    if (CPU_COUNT(&usual) > 1) move_to_core(side);
    for (int try = 0; try < TRIES; try++) {
      double begin = now();
      for (int rally = 0; rally < RALLIES; rally++, hits += 2) {
        await(&board->ball, hits + side, 100000, NULL);
        atomic_store_explicit(&board->ball, hits + side + 1, memory_order_release);
      }
      least = fmin(least, (now() - begin) / RALLIES);
    }
    sched_setaffinity(0, sizeof usual, &usual);
  }
  wait_for_all(NULL);
  return least;
}
