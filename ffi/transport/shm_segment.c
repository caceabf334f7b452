#include "transport/shm_segment.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static size_t segment_bytes(int32_t members) {
  return sizeof(shm_segment) + (size_t)members * sizeof(shm_rank);
}

shm_segment *segment_map(int file, int32_t members) {
  if (ftruncate(file, (off_t)segment_bytes(members)) < 0) return NULL;
  void *address = mmap(NULL, segment_bytes(members), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  return address == MAP_FAILED ? NULL : address;
}

void segment_unmap(shm_segment *segment, int32_t members) {
  if (segment) munmap(segment, segment_bytes(members));
}

uint32_t segment_doze(shm_segment *segment, int32_t member) {
  uint32_t bell = atomic_load(&segment->ranks[member].bell);
  atomic_fetch_add(&segment->sleepers, 1);
  atomic_store(&segment->ranks[member].asleep, 1);
  return bell;
}

void segment_sleep(shm_segment *segment, int32_t member, uint32_t bell, int64_t nanoseconds) {
  struct timespec limit = {nanoseconds / SECOND, nanoseconds % SECOND};
  syscall(SYS_futex, &segment->ranks[member].bell, FUTEX_WAIT, bell, &limit, NULL, 0);
}

void segment_rise(shm_segment *segment, int32_t member) {
  atomic_store(&segment->ranks[member].asleep, 0);
  atomic_fetch_sub(&segment->sleepers, 1);
}

void segment_ring(shm_segment *segment, int32_t member) {
  atomic_fetch_add(&segment->ranks[member].bell, 1);
  syscall(SYS_futex, &segment->ranks[member].bell, FUTEX_WAKE, 1, NULL, NULL, 0);
}
