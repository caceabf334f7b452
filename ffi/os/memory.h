/* Memory that processes share. */
#ifndef MUSTER_MEMORY_H
#define MUSTER_MEMORY_H

#include "os/base.h"

/* In the largest page size of any supported system. */
static inline uint64_t whole_pages(uint64_t bytes) {
  return (bytes + 64 * KIB - 1) & ~(64 * KIB - 1);
}

/* A memfd that can never shrink, so that no access to a mapping of it can fault. Returns a negative errno on failure.
 */
int sealed_memory_file(void);
/* Makes a sealed file at least this long. Returns 0 or an errno. */
int grow_file(int file, uint64_t bytes);
/* With no file, fresh memory. A forked child does not get it. Null with errno set on failure. */
void *map_shared(int file, uint64_t offset, uint64_t bytes);

#endif
