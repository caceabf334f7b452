/* Memory that JavaScript cannot hold itself. */
#include "os/base.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef F_OFD_SETLK
#define F_OFD_SETLK 37
#endif

int32_t muster_memory_file(void) {
  enum { CLOSE_ON_EXEC = 1 };
  int file = (int)syscall(SYS_memfd_create, "muster", CLOSE_ON_EXEC);
  return file < 0 ? -errno : file;
}

void *muster_map(int32_t file, uint64_t bytes, int32_t writable, int32_t *error) {
  void *address = mmap(NULL, bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, file, 0);
  if (address != MAP_FAILED) return address;
  *error = errno;
  return NULL;
}

void muster_unmap(void *address, uint64_t bytes) {
  munmap(address, bytes);
}

int32_t muster_lock_range(int32_t file, uint64_t offset, uint64_t bytes, int32_t take) {
  struct flock lock = {.l_type = take ? F_WRLCK : F_UNLCK, .l_start = (off_t)offset, .l_len = (off_t)bytes};
  return fcntl(file, F_OFD_SETLK, &lock) == 0 ? 0 : -errno;
}

int32_t muster_reserve(int32_t file, uint64_t bytes) {
  if (bytes == 0 || fallocate(file, 0, 0, (off_t)bytes) == 0) return 0;
  if (errno != EOPNOTSUPP && errno != ENOSYS) return -errno;
  return ftruncate(file, (off_t)bytes) == 0 ? 0 : -errno;
}

void *muster_resize(void *address, uint64_t bytes) {
  if (bytes) return realloc(address, bytes);
  free(address);
  return NULL;
}
