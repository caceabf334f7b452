#include "os/base.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

const char *muster_error_text(int32_t error) {
  return strerror(error);
}

int start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  /* A fault kills the process outright if its signal is blocked. */
  sigdelset(&blocked, SIGBUS);
  sigdelset(&blocked, SIGSEGV);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  int error = pthread_create(thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return error;
}

int join_within(pthread_t thread, int64_t nanoseconds) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  int64_t end = now.tv_nsec + nanoseconds;
  return pthread_timedjoin_np(thread, NULL, &(struct timespec){now.tv_sec + end / SECOND, end % SECOND});
}

void close_quietly(int descriptor) {
  int error = errno;
  if (descriptor >= 0) close(descriptor);
  errno = error;
}
