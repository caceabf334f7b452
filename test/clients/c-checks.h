/* What the checks of the C interface share. Each file includes muster.h for itself, as those of a user's program do. */
#ifndef C_CHECKS_H
#define C_CHECKS_H

#include "muster.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define COUNT(array) (sizeof(array) / sizeof *(array))

extern muster_world *job;
extern int rank;
extern int size;
extern __thread int last_status;

/* It reads `muster_error` in another file than the one that made the call. */
bool error_has(const char *words);
__attribute__((noreturn)) void fail(const char *file, int line, const char *what);

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define FAILS(call, expected, words) CHECK((last_status = (call)) == (expected) && error_has(words))
#define OK(call) CHECK((last_status = (call)) == MUSTER_OK)

/* Bytes that differ with the seed and with their place, and memory of zeros. Both are for `free`. */
unsigned char *patterned(size_t bytes, int seed);
void *zeros(size_t bytes);
void write_pattern(unsigned char *data, size_t bytes, int seed);
bool has_pattern(const unsigned char *data, size_t bytes, int seed);
/* Fails unless a sum over all ranks of the world comes out right. */
void check_usable(muster_world *world);
void await_success(int child);
int agent_pid(void);
/* Returns the exit status. */
int run_shell(const char *script);

typedef struct {
  const char *name;
  void (*run)(void);
} check;

/* Each ends with a null name. */
extern const check COLLECTIVE_CHECKS[], MESSAGE_CHECKS[], WORLD_CHECKS[], FAILURE_CHECKS[];

#endif
