#include "os/guard.h"

#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>

typedef struct {
  sigjmp_buf escape;
  volatile bool has_faulted;
} guard;

/* A signal handler has no argument of ours, so these are global. */
static pthread_once_t installed = PTHREAD_ONCE_INIT;
static struct sigaction earlier_action;
static __thread guard *volatile current;

static void on_bus_error(int signal, siginfo_t *info, void *context) {
  guard *guard = current;
  if (guard && info->si_code > 0) {
    guard->has_faulted = true;
    siglongjmp(guard->escape, 1);
  }
  if (earlier_action.sa_flags & SA_SIGINFO) {
    earlier_action.sa_sigaction(signal, info, context);
  } else {
    sigaction(signal, &earlier_action, NULL);
    (void)raise(signal);
  }
}

static void install(void) {
  /* With SA_NODEFER there is no mask to restore, which would cost a system call for each guard. */
  struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_NODEFER};
  sigaction(SIGBUS, &action, &earlier_action);
}

bool run_guarded(void (*function)(void *), void *argument) {
  pthread_once(&installed, install);
  guard guard;
  guard.has_faulted = false;
  if (sigsetjmp(guard.escape, 0) == 0) {
    current = &guard;
    function(argument);
  }
  current = NULL;
  return !guard.has_faulted;
}

typedef struct {
  void *target;
  const void *source;
  uint64_t bytes;
} copy;

static void run_copy(void *argument) {
  const copy *copy = argument;
  memcpy(copy->target, copy->source, copy->bytes);
}

int32_t muster_copy(void *target, const void *source, uint64_t bytes) {
  copy copy = {target, source, bytes};
  return bytes && !run_guarded(run_copy, &copy) ? -EFAULT : 0;
}
