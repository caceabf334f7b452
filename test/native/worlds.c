/*
 * worlds SEED SCRIPT TUNING...: runs the scripts whose names contain SCRIPT in jobs of several shapes, and prints how
 * many jobs that made. The agents' sockets go in the current directory.
 */
#include "scripts.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>

char current_case[512];

typedef enum { ANY_JOB, ONE_RANK, SEVERAL_RANKS, SEVERAL_HOSTS } need;

typedef struct {
  const char *name;
  script *script;
  need need;
} entry;

#define SCRIPT(name, need)                                                                                             \
  { #name, name, need }
static const entry SCRIPTS[] = {
    SCRIPT(collectives, ANY_JOB),
    SCRIPT(queued_collectives, ANY_JOB),
    SCRIPT(splits, ANY_JOB),
    SCRIPT(questions, ANY_JOB),
    SCRIPT(client_questions, ANY_JOB),
    SCRIPT(awaited_messages, ANY_JOB),
    SCRIPT(stored_messages, ANY_JOB),
    SCRIPT(messages_last_first, ANY_JOB),
    SCRIPT(full_mailbox, ANY_JOB),
    SCRIPT(any_source, ANY_JOB),
    SCRIPT(revoked_grants, ANY_JOB),
    SCRIPT(late_cancels, ANY_JOB),
    SCRIPT(threads_at_once, ANY_JOB),
    SCRIPT(crowded_doorbell, ANY_JOB),
    SCRIPT(announced_failure, ANY_JOB),
/* ThreadSanitizer leaves a signal blocked when its handler is left by a jump. */
#if !__has_feature(thread_sanitizer)
    SCRIPT(bad_pages, ANY_JOB),
#endif
    SCRIPT(abrupt_close, ANY_JOB),
    SCRIPT(killed_receiver, ANY_JOB),
    SCRIPT(tickets, SEVERAL_RANKS),
    SCRIPT(lost_rank, SEVERAL_RANKS),
    SCRIPT(departed_rank, SEVERAL_RANKS),
    SCRIPT(lost_senders, SEVERAL_RANKS),
    SCRIPT(mismatches, SEVERAL_RANKS),
    SCRIPT(interrupted_collectives, SEVERAL_RANKS),
    SCRIPT(interrupted_sends, SEVERAL_RANKS),
    SCRIPT(killed_caller, SEVERAL_RANKS),
    SCRIPT(reset_control_links, SEVERAL_HOSTS),
    SCRIPT(reset_data_links, SEVERAL_HOSTS),
    SCRIPT(reset_message_link, SEVERAL_HOSTS),
    SCRIPT(lone_recovery, ONE_RANK),
};

static const struct {
  int32_t size;
  placement placement;
} SHAPES[] = {{1, ONE_HOST},  {2, ONE_HOST},  {2, HOST_EACH}, {3, ONE_HOST},
              {3, HOST_EACH}, {3, IN_BLOCKS}, {5, IN_BLOCKS}, {5, IN_TURN}};

static bool suits(need need, int32_t size, placement placement) {
  return need == ANY_JOB || (need == SEVERAL_HOSTS ? placement != ONE_HOST : (need == ONE_RANK) == (size == 1));
}

static int open_descriptors(void) {
  int count = 0;
  DIR *directory = opendir("/proc/self/fd");
  CHECK(directory, "no /proc");
  while (readdir(directory)) count++;
  closedir(directory);
  return count;
}

static int shared_mappings(void) {
  int count = 0;
  char line[512];
  FILE *maps = fopen("/proc/self/maps", "re");
  CHECK(maps, "no /proc");
  while (fgets(line, sizeof line, maps)) count += strstr(line, "memfd:muster") != NULL;
  (void)fclose(maps);
  return count;
}

static void on_alarm(int signal) {
  static const char words[] = "this job does not end: ";
  (void)!write(STDERR_FILENO, words, sizeof words - 1);
  (void)!write(STDERR_FILENO, current_case, strlen(current_case));
  _exit(signal);
}

static void run_and_check(job *job) {
  static int descriptors;
  alarm(PATIENCE_MS / 1000 + 10);
  if (!descriptors) descriptors = open_descriptors();
  run_job(job);
  /* The first client leaves the poller of the process's listening thread. */
  CHECK(open_descriptors() <= descriptors + 1, "descriptors are left open");
  CHECK(shared_mappings() == 0, "memory is left mapped");
}

int main(int count, char **arguments) {
  static job job;
  if (count == 3) run_victim(arguments[1], arguments[2]);
  CHECK(count > 3, "usage: worlds SEED SCRIPT TUNING...");
  const char *wanted = arguments[2];
  muster_tuning real_tuning = given_tuning(count - 3, arguments + 3);
  int jobs = 0;
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
  for (size_t shape = 0; shape < COUNT(SHAPES); shape++) {
    /* After the scripts, the collectives run again with each algorithm and tiny thresholds. */
    for (size_t turn = 0; turn <= COUNT(SCRIPTS) + MUSTER_HOST; turn++) {
      bool is_shrunken = turn >= COUNT(SCRIPTS);
      const entry *entry = &SCRIPTS[is_shrunken ? 0 : turn];
      uint64_t random = scramble(strtoull(arguments[1], NULL, 10) << 32 | shape << 16 | turn);
      job.size = SHAPES[shape].size;
      if (!suits(entry->need, job.size, SHAPES[shape].placement) || !strstr(entry->name, wanted)) continue;
      NAME_CASE("%s, seed %s, %d ranks, placement %d, turn %zu", entry->name, arguments[1], job.size,
                SHAPES[shape].placement, turn);
      place_ranks(&random, SHAPES[shape].placement, job.size, job.host_of);
      job.script = entry->script;
      job.tuning = is_shrunken ? shrunken_tuning(&random, turn - COUNT(SCRIPTS)) : real_tuning;
      job.seed = next_random(&random);
      run_and_check(&job);
      jobs++;
    }
  }
  printf("%d jobs\n", jobs);
  return 0;
}
