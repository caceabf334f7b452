/* What the C test programs share: a check that ends the program, and seeded random numbers. */
#ifndef MUSTER_TEST_CHECK_H
#define MUSTER_TEST_CHECK_H

#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The case under way, which a failed check shows. Each program defines it. */
extern char current_case[512];
#define NAME_CASE(...) (void)snprintf(current_case, sizeof current_case, __VA_ARGS__)

#define CHECK(condition, ...)                                                                                          \
  do {                                                                                                                 \
    if (condition) break;                                                                                              \
    (void)fprintf(stderr, "%s:%d: %s\nin: %s\n", __FILE__, __LINE__, #condition, current_case);                        \
    (void)fprintf(stderr, __VA_ARGS__);                                                                                \
    _exit(1);                                                                                                          \
  } while (0)

static inline uint64_t scramble(uint64_t value) {
  value = (value ^ (value >> 31)) * 0xd6e8feb86659fd93U;
  value = (value ^ (value >> 32)) * 0xd6e8feb86659fd93U;
  return value ^ (value >> 32);
}

static inline uint64_t next_random(uint64_t *state) {
  return scramble(*state += 0x9e3779b97f4a7c15U);
}

static inline uint64_t random_below(uint64_t *state, uint64_t limit) {
  return limit ? next_random(state) % limit : 0;
}

#endif
