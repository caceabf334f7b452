/* What an agent needs from the system to live and end with its owner. */
#include "os/base.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

typedef struct {
  int process;
  int socket;
} exit_watch;

static void *await_process(void *argument) {
  exit_watch *watch = argument;
  struct pollfd process = {.fd = watch->process, .events = POLLIN};
  while (poll(&process, 1, -1) < 0 && errno == EINTR) continue;
  close(watch->process);
  close(watch->socket);
  free(watch);
  return NULL;
}

int32_t muster_await_exit(int32_t pid) {
  int sockets[2] = {-1, -1};
  int error = ENOMEM;
  pthread_t thread;
  exit_watch *watch = malloc(sizeof *watch);
  if (!watch) return -error;
  watch->process = (int)syscall(SYS_pidfd_open, pid, 0);
  if (watch->process < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, sockets) < 0) {
    error = errno;
    goto fail;
  }
  watch->socket = sockets[1];
  error = start_thread(&thread, await_process, watch);
  if (error) goto fail;
  pthread_detach(thread);
  return sockets[0];

fail:
  close_quietly(watch->process);
  close_quietly(sockets[0]);
  close_quietly(sockets[1]);
  free(watch);
  return -error;
}

int32_t muster_silence(int32_t descriptor) {
  int null = open("/dev/null", O_RDWR | O_CLOEXEC);
  int result = null < 0 || dup2(null, descriptor) < 0 ? -errno : 0;
  close_quietly(null);
  return result;
}

int32_t muster_is_locked(const char *path) {
  struct flock lock = {.l_type = F_WRLCK};
  int file = open(path, O_RDONLY | O_CLOEXEC);
  bool is_locked = file >= 0 && fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  close_quietly(file);
  return is_locked;
}

int32_t muster_hung_up(int32_t descriptor) {
  struct pollfd socket = {.fd = descriptor};
  return poll(&socket, 1, 0) > 0;
}
