#include "harness.h"

// Integers have no exponent.
static const struct {
  int bytes, exponentBits;
} FORMATS[ncclNumTypes] = {{1, 0}, {1, 0}, {4, 0},  {4, 0}, {8, 0}, {8, 0},
                           {2, 5}, {4, 8}, {8, 11}, {2, 8}, {1, 4}, {1, 5}};

size_t bytesOf(ncclDataType_t type) { return FORMATS[type].bytes; }

static uint64_t bitsOf(Value value, ncclDataType_t type) {
  int width = 8 * FORMATS[type].bytes, exponentBits = FORMATS[type].exponentBits;
  if (exponentBits == 0 || value == 0) return value;
  int fractionBits = width - 1 - exponentBits, bias = (1 << (exponentBits - 1)) - 1 + (width == 8 && hasFnuz());
  uint64_t magnitude = llabs(value), exponent = 63 - __builtin_clzll(magnitude);
  uint64_t scaled = (magnitude - (1ull << exponent)) << fractionBits, fraction = scaled >> exponent;
  CHECK(fraction << exponent == scaled);
  return (uint64_t)(value < 0) << (width - 1) | (exponent + bias) << fractionBits | fraction;
}

static char* encode(ncclDataType_t type, const Value* values, size_t count) {
  char* bytes = calloc(count + 1, bytesOf(type));
  for (size_t i = 0; values && i < count; i++) {
    memcpy(bytes + i * bytesOf(type), &(uint64_t){bitsOf(values[i], type)}, bytesOf(type));
  }
  return bytes;
}

static void copy(Rank rank, void* to, const void* from, size_t bytes) {
  useDevice(rank.number);
  enqueueCopy(to, from, bytes, rank.stream);
  synchronize(rank.stream);
}

void fill(Rank rank, void* array, ncclDataType_t type, const Value* values, size_t count) {
  char* bytes = encode(type, values, count);
  copy(rank, array, bytes, count * bytesOf(type));
  free(bytes);
}

void* upload(Rank rank, ncclDataType_t type, const Value* values, size_t count) {
  void* array;
  useDevice(rank.number);
  OK(ncclMemAlloc(&array, count * bytesOf(type)));
  fill(rank, array, type, values, count);
  return array;
}

bool holds(Rank rank, const void* array, ncclDataType_t type, const Value* values, size_t count) {
  char *expected = encode(type, values, count), *found = encode(type, NULL, count);
  copy(rank, found, array, count * bytesOf(type));
  bool same = memcmp(expected, found, count * bytesOf(type)) == 0;
  if (!same) fprintf(stderr, "rank %d has other values of type %d\n", rank.number, type);
  free(expected);
  free(found);
  return same;
}
