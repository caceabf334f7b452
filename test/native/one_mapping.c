/*
 * ThreadSanitizer goes by addresses, so it sees drivers' accesses to a file as related only if they share one mapping
 * of it. The linker's --wrap sends the library's calls here.
 */
#include "check.h"
#include "os/memory.h"

#include <sys/mman.h>
#include <sys/stat.h>

/* More than any file of a test grows to. */
#define MAPPING_BYTES (256 * MIB)

void *__real_map_shared(int file, uint64_t offset, uint64_t bytes);
int __real_munmap(void *address, size_t bytes);

typedef struct {
  ino_t inode;
  char *start;
  int users;
} mapping;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mapping mappings[128];

void *__wrap_map_shared(int file, uint64_t offset, uint64_t bytes) {
  struct stat status;
  CHECK(fstat(file, &status) == 0 && offset + bytes <= MAPPING_BYTES, "cannot share a mapping");
  pthread_mutex_lock(&lock);
  mapping *found = NULL;
  for (mapping *each = mappings; each < mappings + COUNT(mappings); each++) {
    if (each->users ? each->inode == status.st_ino : !found) found = each;
  }
  CHECK(found, "too many files");
  if (!found->users) *found = (mapping){status.st_ino, __real_map_shared(file, 0, MAPPING_BYTES), 0};
  found->users++;
  char *address = found->start + offset;
  pthread_mutex_unlock(&lock);
  return address;
}

int __wrap_munmap(void *address, size_t bytes) {
  pthread_mutex_lock(&lock);
  mapping *found = NULL;
  for (mapping *each = mappings; each < mappings + COUNT(mappings); each++) {
    if (each->users && (uintptr_t)address - (uintptr_t)each->start < MAPPING_BYTES) found = each;
  }
  if (found && --found->users == 0) __real_munmap(found->start, MAPPING_BYTES);
  pthread_mutex_unlock(&lock);
  return found ? 0 : __real_munmap(address, bytes);
}
