/*
 * What the launcher needs and Bun does not offer: children that die with their parent, orphans to adopt and reap, and
 * real pipes, since a child cannot open /dev/stdout on Bun's socket pairs.
 */
#include "os/base.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIGNALLED = 256, SPAWN_STACK_BYTES = 64 * 1024 };

typedef struct {
  const char *path;
  char **argv, **envp;
  const int32_t *stdio;
  bool supervisor;
  int32_t descriptors;
  pid_t parent;
  int error;
} spawn_request;

int32_t muster_adopt_orphans(void) {
  return prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 ? 0 : -errno;
}

static bool is_ignored(int number) {
  struct sigaction action;
  return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

static bool redirect(const int32_t stdio[3]) {
  for (int target = 0; target < 3; target++) {
    int source = stdio[target] >= 0 ? stdio[target] : open("/dev/null", O_RDWR | O_CLOEXEC);
    if (source < 0 || (source == target ? fcntl(target, F_SETFD, 0) : dup2(source, target)) < 0) return false;
  }
  return true;
}

/* Bun has raised its own limit, past what select(2) can take. */
static bool limit_descriptors(int32_t count) {
  struct rlimit limit;
  if (count == 0 || getrlimit(RLIMIT_NOFILE, &limit) < 0 || (rlim_t)count > limit.rlim_max) return true;
  limit.rlim_cur = (rlim_t)count;
  return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

/* Shares the parent's memory until exec, so no handler of the parent's may run here. */
static int become_child(void *argument) {
  spawn_request *request = argument;
  for (int number = 1; number < NSIG; number++) {
    /* nohup's wish is passed on, and a supervisor must survive the user's signals until it has handlers for them. */
    bool ignore =
        number == SIGHUP ? is_ignored(number) : request->supervisor && (number == SIGUSR1 || number == SIGUSR2);
    struct sigaction action = {.sa_handler = ignore ? SIG_IGN : SIG_DFL};
    sigaction(number, &action, NULL);
  }
  sigset_t none;
  sigemptyset(&none);
  if ((request->supervisor ? setsid() : setpgid(0, 0)) >= 0 &&
      prctl(PR_SET_PDEATHSIG, request->supervisor ? SIGALRM : SIGKILL) == 0 && getppid() == request->parent &&
      redirect(request->stdio) && limit_descriptors(request->descriptors) && sigprocmask(SIG_SETMASK, &none, NULL) == 0)
    execvpe(request->path, request->argv, request->envp);
  request->error = errno;
  _exit(127);
}

static char *point_at(char **pointers, int32_t count, char *strings) {
  for (int32_t index = 0; index < count; index++, strings += strlen(strings) + 1) pointers[index] = strings;
  return strings;
}

int32_t muster_spawn(const char *path, char *strings, int32_t arguments, int32_t variables, const int32_t stdio[3],
                     int32_t supervisor, int32_t descriptors) {
  /* For a script without "#!", execvpe copies the argument pointers onto the stack. */
  size_t stack_bytes = SPAWN_STACK_BYTES + 16 * (size_t)arguments;
  char *stack = malloc(stack_bytes);
  char **pointers = calloc((size_t)arguments + (size_t)variables + 2, sizeof *pointers);
  int32_t result = -ENOMEM;
  if (stack && pointers) {
    spawn_request request = {path,     pointers, pointers + arguments + 1, stdio, supervisor != 0, descriptors,
                             getpid(), 0};
    point_at(request.envp, variables, point_at(request.argv, arguments, strings));
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = clone(become_child, stack + stack_bytes, CLONE_VM | CLONE_VFORK | SIGCHLD, &request);
    result = pid < 0 ? -errno : request.error ? -request.error : pid;
    if (request.error) waitpid(pid, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
  }
  free((void *)pointers);
  free(stack);
  return result;
}

int32_t muster_ended_child(void) {
  siginfo_t info = {0};
  return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0 ? info.si_pid : -errno;
}

int32_t muster_reap(int32_t pid) {
  int status = 0;
  if (waitpid(pid, &status, WNOHANG) < 0) return -errno;
  return WIFSIGNALED(status) ? SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}

int32_t muster_shares_group(int32_t pid) {
  return getpgid(pid) == getpgrp();
}

/* Only the read end is non-blocking: programs expect their output to block. */
int32_t muster_pipe(int32_t ends[2]) {
  if (pipe2(ends, O_CLOEXEC) < 0) return -errno;
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return 0;
}

/* Whether a server could bind the port on every address of both families. */
int32_t muster_try_port(int32_t port) {
  struct sockaddr_in6 any6 = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)};
  struct sockaddr_in any4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
  int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0), off = 0, bound;
  if (probe >= 0) {
    setsockopt(probe, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    bound = bind(probe, (struct sockaddr *)&any6, sizeof any6);
  } else {
    probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0) return -errno;
    bound = bind(probe, (struct sockaddr *)&any4, sizeof any4);
  }
  int32_t result = bound == 0 ? 0 : -errno;
  close(probe);
  return result;
}
