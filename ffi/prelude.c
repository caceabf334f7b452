/*
 * Runs in muster's executable before any of Bun, which would obey its own variables, refuse a deleted directory, crash
 * at a limit, and change what a child inherits. src/util/starting-context.ts reads what this leaves in the environment.
 *
 * scripts/add-prelude.ts adds it as one read-only segment that nothing links. So it can have no variables and no tables
 * of pointers, and it finds the C library's functions by name.
 */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <linux/limits.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CONTEXT "MUSTER_INTERNAL_CONTEXT="
#define ASIDE "MUSTER_INTERNAL_ASIDE_"
/* Under this name, the executable only restores the context that its parent started in, and runs its arguments. */
#define RESTORER "muster-exec"
/* Under this one it restores the same, and is a slot of `muster map`. Its argument is the C library, open as
 * descriptor 3. */
#define SLOT "muster-slot"

enum {
  MIB = 1 << 20,
  /* Below these, Bun fails as it starts, and does not say why. */
  LEAST_ADDRESS_MIB = 192,
  LEAST_DATA_MIB = 128,
  LEAST_STACK_KIB = 192,
  /* Below these, Bun is told to take less. */
  AMPLE_MEMORY_MIB = 16384,
  AMPLE_FOR_STACKS_MIB = 2048,
  AMPLE_PROCESSES = 1024,
  UNLIMITED_STACK_MIB = 8,
  RUNTIME_STACK_KIB = 768,
  ADDED_VARIABLES = 8,
  CONTEXT_BYTES = 128,
  THREAD_TRIES = 100,
  THREAD_PAUSE_MICROSECONDS = 20000,
};

/* What add-prelude.ts writes over this image's ELF header. Bun calls each named function through its slot. */
typedef struct {
  void (*first_initializer)(int, char **, char **);
  void **dlsym, **pthread_create, **pthread_getattr_np, **getrlimit, **getcwd, **getcwd_pointer;
} runtime_addresses;

extern const runtime_addresses runtime __asm__("__ehdr_start") __attribute__((visibility("hidden")));

/* Calls dlsym as the procedure linkage table would, since its slot may not be bound yet. */
__attribute__((visibility("hidden"))) void *call_dlsym(void *handle, const char *name, void **slot);
#ifdef __aarch64__
__asm__(".pushsection .text\n.balign 4\ncall_dlsym: mov x16, x2\nldr x17, [x16]\nbr x17\n.popsection");
#else
__asm__(".pushsection .text\ncall_dlsym: jmp *(%rdx)\n.popsection");
#endif

#define LIBC(name) ((__typeof__(&(name)))call_dlsym(NULL, #name, runtime.dlsym))
#define ERRNO (*LIBC(__errno_location)())
#define FAIL(status, ...) (LIBC(dprintf)(STDERR_FILENO, "muster: " __VA_ARGS__), LIBC(_exit)(status))

/* What follows the prefix, if the text starts with it. */
static char *after(char *text, const char *prefix) {
  for (; *prefix; text++, prefix++)
    if (*text != *prefix) return NULL;
  return text;
}

static bool steers_runtime(char *variable) {
  return after(variable, "BUN_") || after(variable, "MIMALLOC_") || after(variable, "NODE_CHANNEL_") ||
         after(variable, "UV_THREADPOOL_SIZE=");
}

static struct rlimit limit_on(int resource) {
  struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  LIBC(getrlimit)(resource, &limit);
  return limit;
}

static rlim_t soft_limit(int resource) {
  return limit_on(resource).rlim_cur;
}

static rlim_t memory_mib(void) {
  rlim_t addresses = soft_limit(RLIMIT_AS), data = soft_limit(RLIMIT_DATA);
  return (addresses < data ? addresses : data) / MIB;
}

static void require_kib(int resource, rlim_t least, const char *what) {
  rlim_t limit = soft_limit(resource) / 1024;
  if (limit < least) FAIL(1, "the limit on %s, is %lu KiB; muster needs %lu\n", what, limit, least);
}

static void require_room(void) {
  require_kib(RLIMIT_AS, LEAST_ADDRESS_MIB * 1024UL, "address space, ulimit -v");
  require_kib(RLIMIT_DATA, LEAST_DATA_MIB * 1024UL, "data, ulimit -d");
  require_kib(RLIMIT_STACK, LEAST_STACK_KIB, "the stack, ulimit -s");
}

/* Without a thread that it wants, Bun crashes or hangs. The user's other processes may soon make room. */
static int create_thread(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *), void *argument) {
  for (int tries = 0; tries < THREAD_TRIES; tries++) {
    int error = LIBC(pthread_create)(thread, attributes, body, argument);
    if (error != EAGAIN) return error;
    LIBC(usleep)(THREAD_PAUSE_MICROSECONDS);
  }
  FAIL(1, "cannot start a thread (the limit on processes, ulimit -u or a control group's pids.max%s)\n",
       memory_mib() < AMPLE_MEMORY_MIB ? ", or on memory, ulimit -v or -d" : "");
  return EAGAIN;
}

typedef struct {
  uintptr_t bottom, top;
} stack_range;

/* The main thread's stack as Bun gets it, or an empty range if unknown. The executable's name lies in the top page. */
static stack_range main_stack(void) {
  const char *name = (const char *)LIBC(getauxval)(AT_EXECFN);
  if (!name) return (stack_range){0, 0};
  uintptr_t page = LIBC(getauxval)(AT_PAGESZ), top = ((uintptr_t)name + LIBC(strlen)(name) + page) & -page;
  rlim_t limit = soft_limit(RLIMIT_STACK), bytes = limit < top ? limit & -page : (rlim_t)UNLIMITED_STACK_MIB * MIB;
  if (bytes < RUNTIME_STACK_KIB * 1024UL) bytes = RUNTIME_STACK_KIB * 1024UL;
  return (stack_range){top - bytes, top};
}

/* Bun takes the limit for the size of its stack. The limit itself stays, for the user's programs to inherit. */
static int describe_limit(int resource, struct rlimit *limit) {
  int result = LIBC(getrlimit)(resource, limit);
  if (result == 0 && resource == RLIMIT_STACK) limit->rlim_cur = RUNTIME_STACK_KIB * 1024UL;
  return result;
}

/* Bun's machine code needs more stack than a low limit lets the kernel add, so the rest is mapped right below it. */
static void extend_stack(void) {
  if (soft_limit(RLIMIT_STACK) >= RUNTIME_STACK_KIB * 1024UL) return;
  *runtime.getrlimit = (void *)describe_limit;
  stack_range stack = main_stack();
  uintptr_t page = LIBC(getauxval)(AT_PAGESZ), mapped = stack.top;
  while (mapped > stack.bottom && LIBC(msync)((void *)(mapped - page), page, MS_ASYNC) == 0) mapped -= page;
  if (mapped == stack.bottom) return;
  /* An error that does not mean "unmapped" must not lead to mapping over frames that are in use. */
  if (ERRNO != ENOMEM || LIBC(mmap)((void *)stack.bottom, mapped - stack.bottom, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
    require_kib(RLIMIT_STACK, RUNTIME_STACK_KIB, "the stack, ulimit -s");
}

/*
 * Once the environment has left the stack, Bun asks glibc where the main thread's is. That takes /proc, and Bun does
 * not check for a failure.
 */
static int describe_thread(pthread_t thread, pthread_attr_t *attributes) {
  stack_range stack = main_stack();
  if (!stack.top || thread != LIBC(pthread_self)() || LIBC(syscall)(SYS_gettid) != LIBC(getpid)())
    return LIBC(pthread_getattr_np)(thread, attributes);
  LIBC(pthread_attr_init)(attributes);
  return LIBC(pthread_attr_setstack)(attributes, (void *)stack.bottom, stack.top - stack.bottom);
}

/*
 * A directory that is deleted, too deep or below a forbidden one still has a name in /proc, under which a relative path
 * means what it would to any program.
 */
static char *name_directory(char *buffer, size_t size) {
  char *name = LIBC(getcwd)(buffer, size);
  if (name && (LIBC(access)(name, F_OK) == 0 || LIBC(access)("/proc/self/cwd", F_OK) != 0)) return name;
  if (!name && ERRNO != ENOENT && !(ERRNO == ERANGE && size >= PATH_MAX)) return NULL;
  if (!buffer) LIBC(free)(name);
  if (!buffer) return LIBC(strdup)("/proc/self/cwd");
  return (size_t)LIBC(snprintf)(buffer, size, "/proc/self/cwd") < size ? buffer : NULL;
}

/* Signal N is bit N - 1. */
static unsigned long ignored_signals(void) {
  __typeof__(&sigaction) examine = LIBC(sigaction);
  unsigned long ignored = 0;
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action;
    if (examine(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN) ignored |= 1UL << (number - 1);
  }
  return ignored;
}

/* Bun reserves gigabytes and starts threads by the number of CPUs, and glibc reserves 64 MiB for each thread. */
static char **add_economies(char **next) {
  if (memory_mib() < AMPLE_MEMORY_MIB) {
    LIBC(mallopt)(M_ARENA_MAX, 1);
    *next++ = "BUN_JSC_jitMemoryReservationSize=33554432";
    *next++ = "BUN_JSC_structureHeapSizeInKB=65536";
    *next++ = "MIMALLOC_ARENA_RESERVE=32768";
  }
  if (soft_limit(RLIMIT_NPROC) >= AMPLE_PROCESSES && memory_mib() >= AMPLE_FOR_STACKS_MIB) return next;
  *next++ = "BUN_JSC_numberOfGCMarkers=1";
  *next++ = "BUN_JSC_useConcurrentJIT=0";
  *next++ = "UV_THREADPOOL_SIZE=2";
  return next;
}

/* The strings that came in are left alone, so /proc still shows them. */
static char **runtime_environment(char **given) {
  size_t slots = ADDED_VARIABLES, bytes = CONTEXT_BYTES;
  for (char **each = given; *each; each++, slots++)
    if (steers_runtime(*each)) bytes += sizeof ASIDE + LIBC(strlen)(*each);
  char **variables =
      LIBC(mmap)(NULL, slots * sizeof(char *) + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (variables == MAP_FAILED) FAIL(1, "cannot start: out of memory\n");
  char **next = variables, *text = (char *)(variables + slots);
  for (char **each = given; *each; each++) {
    if (after(*each, CONTEXT)) continue;
    *next++ = steers_runtime(*each) ? text : *each;
    if (steers_runtime(*each)) text += LIBC(sprintf)(text, ASIDE "%s", *each) + 1;
  }
  *next++ = text;
  struct rlimit files = limit_on(RLIMIT_NOFILE);
  LIBC(sprintf)
  (text, CONTEXT "%lu %lu %lu %lu", ignored_signals(), files.rlim_cur, files.rlim_max, soft_limit(RLIMIT_FSIZE));
  *add_economies(next) = NULL;
  return variables;
}

static void restore_context(const char *context) {
  unsigned long ignored = 0;
  struct rlimit files = limit_on(RLIMIT_NOFILE);
  LIBC(sscanf)(context, "%lu %lu", &ignored, &files.rlim_cur);
  LIBC(setrlimit)(RLIMIT_NOFILE, &files);
  for (int number = 1; number < NSIG; number++) LIBC(signal)(number, ignored >> (number - 1) & 1 ? SIG_IGN : SIG_DFL);
}

/* `variables` are those that `runtime_environment` made in the parent. */
static void restore(char **variables) {
  char **next = variables;
  for (char **each = variables; *each; each++) {
    char *context = after(*each, CONTEXT), *aside = after(*each, ASIDE);
    if (context)
      restore_context(context);
    else if (!steers_runtime(*each))
      *next++ = aside ? aside : *each;
  }
  *next = NULL;
}

static void run_slot(const char *path, char **variables) {
  restore(variables);
  void *library = LIBC(dlopen)(path, RTLD_LAZY);
  if (!library) FAIL(1, "cannot load muster's C library: %s\n", LIBC(dlerror)());
  LIBC(close)(3);
  LIBC(_exit)(((int32_t(*)(void))call_dlsym(library, "muster_task_slot", runtime.dlsym))());
}

static void run_restored(char **arguments, char **variables) {
  restore(variables);
  LIBC(execvp)(arguments[0], arguments);
  int error = ERRNO;
  FAIL(error == ENOENT ? 127 : 126, "cannot run %s: %s\n", arguments[0], LIBC(strerror)(error));
}

/* The parent may have ended already. */
static void end_with_parent(const char *pid) {
  LIBC(prctl)(PR_SET_PDEATHSIG, SIGKILL);
  if (LIBC(getppid)() != LIBC(strtol)(pid, NULL, 10)) LIBC(raise)(SIGKILL);
}

__attribute__((visibility("default"))) void prelude(int count, char **arguments) {
  char ***variables = LIBC(environ);
  char *rest = count > 1 ? after(arguments[0], RESTORER) : NULL, *slot = count > 1 ? after(arguments[0], SLOT) : NULL;
  if (rest && *rest == ':') end_with_parent(rest + 1);
  if (rest && (!*rest || *rest == ':')) run_restored(arguments + 1, *variables);
  if (slot && !*slot) run_slot(arguments[1], *variables);
  require_room();
  extend_stack();
  *variables = runtime_environment(*variables);
  /* While this is ignored, the kernel discards the exit status of every child. */
  LIBC(signal)(SIGCHLD, SIG_DFL);
  *runtime.pthread_create = (void *)create_thread;
  *runtime.pthread_getattr_np = (void *)describe_thread;
  *runtime.getcwd = *runtime.getcwd_pointer = (void *)name_directory;
  runtime.first_initializer(count, arguments, *variables);
}
