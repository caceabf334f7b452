#include "transport/shm_segment.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static size_t board_bytes(int32_t members) {
  return sizeof(board) + (size_t)members * sizeof(desk);
}

board *board_map(int file, int32_t members) {
  if (ftruncate(file, (off_t)board_bytes(members)) < 0) return NULL;
  void *address = mmap(NULL, board_bytes(members), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  return address == MAP_FAILED ? NULL : address;
}

void board_unmap(board *board, int32_t members) {
  if (board) munmap(board, board_bytes(members));
}

uint32_t board_doze(board *board, int32_t member) {
  uint32_t bell = atomic_load(&board->desks[member].bell);
  atomic_fetch_add(&board->sleepers, 1);
  atomic_store(&board->desks[member].asleep, 1);
  return bell;
}

void board_sleep(board *board, int32_t member, uint32_t bell, int64_t nanoseconds) {
  struct timespec limit = {nanoseconds / SECOND, nanoseconds % SECOND};
  syscall(SYS_futex, &board->desks[member].bell, FUTEX_WAIT, bell, &limit, NULL, 0);
}

void board_rise(board *board, int32_t member) {
  atomic_store(&board->desks[member].asleep, 0);
  atomic_fetch_sub(&board->sleepers, 1);
}

void board_ring(board *board, int32_t member) {
  atomic_fetch_add(&board->desks[member].bell, 1);
  syscall(SYS_futex, &board->desks[member].bell, FUTEX_WAKE, 1, NULL, NULL, 0);
}
