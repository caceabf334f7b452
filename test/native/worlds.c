/* worlds TUNING...: runs each script in worlds of several shapes, and prints how many jobs that made. */
#include "check.h"
#include "threads.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

char current_case[512];

static int32_t try_call(participant *self, const call *call, bool in_place) {
  operands operands;
  uint8_t *reduced = reduced_inputs(call);
  operands_init(&operands, call, reduced, self->rank, in_place);
  int32_t status = await_call(self, begin_call(self, call, &operands));
  if (status == MUSTER_DONE) operands_check(&operands, self->rank);
  operands_destroy(&operands);
  free(reduced);
  return status;
}

static int32_t barrier(participant *self, uint64_t name) {
  return try_call(self, &(call){.seed = name, .size = self->job->size, .element = 1}, false);
}

static void collectives(participant *self) {
  uint64_t random = self->job->seed;
  uint64_t most_bytes = self->job->tuning.segment > 64 * KIB ? MIB : 8 * KIB;
  for (int32_t turn = 0; turn < 2 * COLLECTIVES; turn++) {
    call call = random_call(&random, self->job->size, turn % COLLECTIVES, most_bytes);
    int32_t status = try_call(self, &call, (turn + self->rank) % 2);
    CHECK(status == MUSTER_DONE, "rank %d ends call %d with status %d", self->rank, turn, status);
  }
}

/* Each rank writes to the next. Letters are taken last first, and the last is larger than the whole mailbox. */
static void mail(participant *self) {
  static const uint64_t sizes[] = {0, 1, 5000, MAILBOX_BYTES - 1000, 600 * KIB};
  int32_t size = self->job->size;
  int32_t from = (self->rank + size - 1) % size;
  uint8_t *text = malloc(600 * KIB + MOST_THREADS);
  for (uint64_t at = 0; at < 600 * KIB + MOST_THREADS; at++) text[at] = (uint8_t)scramble(at);
  for (uint32_t tag = 0; tag < COUNT(sizes); tag++) {
    CHECK(muster_send(self->world, (self->rank + 1) % size, tag, tag + 7, text + self->rank, sizes[tag]) > 0, "unsent");
  }
  for (uint32_t tag = COUNT(sizes); tag-- > 0;) {
    uint64_t facts[2];
    int32_t error = 0;
    const void *letter = NULL;
    while (!(letter = muster_peek(self->world, from, tag, facts, &error))) await_event(self, MUSTER_EVENT_MAIL);
    CHECK(facts[0] == sizes[tag] && facts[1] == tag + 7 && !memcmp(letter, text + from, facts[0]), "letter %u", tag);
    muster_consume(self->world, from, tag);
  }
  for (size_t sent = 0; sent < COUNT(sizes); sent++)
    CHECK(await_event(self, MUSTER_EVENT_SENT).code == 0, "undelivered");
  free(text);
}

static void questions(participant *self) {
  const uint8_t wrong_key[MUSTER_KEY_BYTES] = {0};
  const job *job = self->job;
  char route[2 * ROUTE_BYTES];
  (void)snprintf(route, sizeof route, "%s 127.0.0.1 ", job->participants[(self->rank + 1) % job->size].route);
  int32_t id = muster_ask(self->world, route, job->key, self->route, ROUTE_BYTES, 30000);
  notice question = await_event(self, MUSTER_EVENT_QUESTION);
  muster_answer(self->world, question.id, question.payload, (uint32_t)question.bytes);
  notice answer = await_event(self, MUSTER_EVENT_ANSWER);
  CHECK(answer.id == id && answer.code == 0 && !strcmp(answer.payload, self->route), "answer %d", answer.code);
  muster_ask(self->world, route, wrong_key, "", 0, 30000);
  CHECK(await_event(self, MUSTER_EVENT_ANSWER).code == EKEYREJECTED, "a wrong key is not named");
  line_up(self);
  muster_withdraw(self->world, muster_ask(self->world, route, job->key, "", 0, 30000));
  route[0] = route[0] == '0' ? '1' : '0';
  muster_ask(self->world, route, job->key, "", 0, 30000);
  CHECK(await_event(self, MUSTER_EVENT_ANSWER).code == ESRCH, "another listener passes for the one wanted");
}

static bool is_chosen(const participant *self) {
  return (uint64_t)self->rank == self->job->seed % (uint64_t)self->job->size;
}

/* A rank that leaves straight after a call spoils that call for nobody, and the next for everybody. */
static void loss(participant *self) {
  CHECK(barrier(self, 1) == MUSTER_DONE, "rank %d fails a call that all made", self->rank);
  if (is_chosen(self)) {
    leave(self);
    return;
  }
  int32_t status = barrier(self, 2);
  if (status == MUSTER_FAILED) return;
  CHECK(status == MUSTER_PEER_LOST, "rank %d misses a loss", self->rank);
  int32_t culprit = muster_last_fault(self->world)->ranks[0];
  CHECK(is_chosen(&self->job->participants[culprit]), "rank %d blames rank %d", self->rank, culprit);
  /* Ranks that were already in the call may be waiting for this one. Telling them is the caller's part. */
  muster_fail(self->world, "loss", 4);
}

static void failure(participant *self) {
  CHECK(barrier(self, 1) == MUSTER_DONE, "rank %d fails a call that all made", self->rank);
  if (is_chosen(self)) muster_fail(self->world, "out of coal", 11);
  CHECK(barrier(self, 2) == MUSTER_FAILED, "rank %d misses a failure", self->rank);
  CHECK(!strcmp(await_event(self, MUSTER_EVENT_FAILURE).payload, "out of coal"), "the cause is lost");
}

static void mismatch(participant *self) {
  int32_t status = barrier(self, is_chosen(self));
  CHECK(status == MUSTER_MISMATCH || status == MUSTER_FAILED, "rank %d ends with status %d", self->rank, status);
  if (status == MUSTER_FAILED) return;
  const muster_fault *fault = muster_last_fault(self->world);
  CHECK(strcmp(fault->labels[0], fault->labels[1]) != 0, "both sides show %s", fault->labels[0]);
  muster_fail(self->world, "mismatch", 8);
}

/* Worlds close with a call and a letter under way, while their links are still being made. */
static void abrupt_close(participant *self) {
  static const char text[4 * MAILBOX_BYTES];
  call call = {.size = self->job->size, .element = 1};
  operands operands;
  operands_init(&operands, &call, NULL, self->rank, false);
  muster_send(self->world, (self->rank + 1) % call.size, 0, 0, text, sizeof text);
  if (!is_chosen(self)) CHECK(begin_call(self, &call, &operands) != MUSTER_DONE, "a barrier lets a rank through");
  leave(self);
  operands_destroy(&operands);
}

static int open_descriptors(void) {
  int count = 0;
  DIR *directory = opendir("/proc/self/fd");
  CHECK(directory, "no /proc");
  while (readdir(directory)) count++;
  closedir(directory);
  return count;
}

int main(int count, char **arguments) {
  static void (*const scripts[])(participant *) = {collectives, mail, questions, loss, failure, mismatch, abrupt_close};
  static const int32_t sizes[] = {2, 3, 5};
  static job job;
  muster_tuning real_tuning = given_tuning(count - 1, arguments + 1);
  int descriptors = open_descriptors();
  uint64_t random = 1;
  int jobs = 0;
  for (size_t shape = 0; shape < COUNT(sizes) * IN_TURN; shape++) {
    job.size = sizes[shape / IN_TURN];
    place_ranks(&random, (placement)(shape % IN_TURN), job.size, job.host_of);
    /* After the scripts, the collectives run again with each algorithm and tiny thresholds. */
    for (size_t turn = 0; turn <= COUNT(scripts) + MUSTER_HOST; turn++, jobs++) {
      NAME_CASE("%d ranks, placement %zu, turn %zu", job.size, shape % IN_TURN, turn);
      job.script = turn < COUNT(scripts) ? scripts[turn] : collectives;
      job.tuning = turn < COUNT(scripts) ? real_tuning : shrunken_tuning(&random, turn - COUNT(scripts));
      job.seed = next_random(&random);
      run_job(&job);
      CHECK(open_descriptors() == descriptors, "descriptors are left open");
    }
  }
  printf("%d jobs\n", jobs);
  return 0;
}
