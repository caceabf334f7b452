/* Memory that JavaScript cannot hold itself. */
#include "os/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef F_OFD_SETLK
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif

int32_t muster_memory_file(void) {
  enum { CLOSE_ON_EXEC = 1 };
  int file = (int)syscall(SYS_memfd_create, "muster", CLOSE_ON_EXEC);
  return file < 0 ? -errno : file;
}

int sealed_memory_file(void) {
  enum { CLOSE_ON_EXEC = 1, ALLOW_SEALING = 2, ADD_SEALS = 1033, SEAL_SHRINK = 2 };
  int file = (int)syscall(SYS_memfd_create, "muster", CLOSE_ON_EXEC | ALLOW_SEALING);
  if (file >= 0 && fcntl(file, ADD_SEALS, SEAL_SHRINK) == 0) return file;
  close_quietly(file);
  return -errno;
}

int grow_file(int file, uint64_t bytes) {
  struct rlimit limit;
  /* Past that limit the kernel would send a signal. */
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) return EFBIG;
  /* The seal refuses if another process has made it longer. */
  return ftruncate(file, (off_t)bytes) == 0 || errno == EPERM ? 0 : errno;
}

void *map_shared(int file, uint64_t offset, uint64_t bytes) {
  int flags = file < 0 ? MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
  void *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, file, file < 0 ? 0 : (off_t)offset);
  if (address == MAP_FAILED) return NULL;
  madvise(address, bytes, MADV_DONTFORK);
  return address;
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

int32_t muster_lock_range(int32_t file, uint64_t offset, uint64_t bytes, int32_t action) {
  static const short types[] = {F_UNLCK, F_WRLCK, F_RDLCK, F_WRLCK};
  struct flock lock = {.l_type = types[action], .l_start = (off_t)offset, .l_len = (off_t)bytes};
  if (fcntl(file, action == MUSTER_LOCK_TEST ? F_OFD_GETLK : F_OFD_SETLK, &lock) < 0) return -errno;
  return action == MUSTER_LOCK_TEST && lock.l_type != F_UNLCK ? -EAGAIN : 0;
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
