#include "data.h"

#include <stdint.h>
#include <string.h>

#include "board.h"

enum { CHUNK = 1024 };

// Writes the sums of the values that some ranks have from element `start` on. Each value is below 16, so that every
// type holds each sum exactly, in any order.
static void expect(char* to, size_t element, size_t start, size_t count, int first_rank, int end_rank) {
  int32_t sums[CHUNK] = {0};
  for (uint32_t r = first_rank; r < (uint32_t)end_rank; r++)
    for (uint32_t i = 0; i < count; i++) sums[i] += ((uint32_t)start + i + 7919 * r + 1) * 2654435761u >> 28;
  for (size_t i = 0; i < count; i++) {
    union {
      float value;
      uint32_t bits;
    } real = {sums[i]};
    // The types differ in size.
    if (element == 1) ((uint8_t*)to)[i] = sums[i];
    if (element == 2) ((uint16_t*)to)[i] = real.bits >> 16;
    if (element == 4) ((float*)to)[i] = real.value;
    if (element == 8) ((int64_t*)to)[i] = sums[i];
  }
}

static size_t chunk(size_t done, size_t count) { return count - done < CHUNK ? count - done : CHUNK; }

void fill(const struct step* s) {
  memset(s->output, 0xff, s->outputs * s->element);
  for (size_t i = 0; i < s->inputs; i += CHUNK)
    expect(s->input + i * s->element, s->element, i, chunk(i, s->inputs), rank, rank + 1);
}

bool is_right(const struct step* s, bool sums) {
  _Alignas(8) char expected[CHUNK * 8];
  const char* output = s->output;
  for (int r = 0; r < (sums ? 1 : ranks); r++) {
    for (size_t i = 0; i < s->receives[r]; i += CHUNK) {
      size_t count = chunk(i, s->receives[r]);
      expect(expected, s->element, s->origins[r] + i, count, r, sums ? ranks : r + 1);
      if (memcmp(output, expected, count * s->element)) return false;
      output += count * s->element;
    }
  }
  return true;
}

void bench_rewrite(const struct step* s) {
  static uint32_t round;
  // Near 1 as an f32 and as two bf16. Buffers have room for a last, partial word.
  uint32_t *words = (uint32_t*)s->input, offset = round++, count = (s->inputs * s->element + 3) / 4;
  for (uint32_t i = 0; i < count; i++) words[i] = 0x3f803f80 | ((i + offset) & 127);
}
