/* The control plane's questions, a client's channel, and links that are reset. */
#include "scripts.h"

#include <errno.h>

void questions(participant *self) {
  const uint8_t wrong_key[MUSTER_KEY_BYTES] = {0};
  const job *job = self->job;
  muster_control *control = self->control;
  char route[2 * ROUTE_BYTES];
  (void)snprintf(route, sizeof route, "%s 127.0.0.1 ", job->participants[rank_after(self, self->rank)].route);
  int32_t id = muster_control_ask(control, route, job->key, self->route, ROUTE_BYTES, PATIENCE_MS);
  heard_event question = await_event(self, MUSTER_EVENT_QUESTION, ANY_ID);
  muster_control_answer(control, question.id, question.payload, (uint32_t)question.bytes);
  heard_event answer = await_event(self, MUSTER_EVENT_ANSWER, id);
  CHECK(answer.code == 0 && !strcmp(answer.payload, self->route), "answer %d", answer.code);
  id = muster_control_ask(control, route, wrong_key, "", 0, PATIENCE_MS);
  CHECK(await_event(self, MUSTER_EVENT_ANSWER, id).code == EKEYREJECTED, "a wrong key is not named");
  line_up(self);
  muster_control_withdraw(control, muster_control_ask(control, route, job->key, "", 0, PATIENCE_MS));
  route[0] = route[0] == '0' ? '1' : '0';
  id = muster_control_ask(control, route, job->key, "", 0, PATIENCE_MS);
  CHECK(await_event(self, MUSTER_EVENT_ANSWER, id).code == ESRCH, "another listener passes for the one wanted");
}

void client_questions(participant *self) {
  caller caller = client_of(self, self->root);
  answer answer;
  muster_question asked = {.topic = MUSTER_ASK_SPLIT};
  char text[PACKET_TEXT_BYTES];
  memset(text, 'x', sizeof text);
  CHECK(client_ask(caller.client, &asked, text, sizeof text, -1, &answer) == 0, "%s", answer.text);
  CHECK(strlen(answer.text) == sizeof text && answer.rank_count == 1 && answer.ranks[0] == self->rank, "wrong answer");
  task *recv = start(new_recv(&caller, self->rank, 0, 0, GIVEN_ROOM));
  while (!client_describe_wait(caller.client, &recv->request, SECOND, &answer)) continue;
  expect(recv, cancel(recv), MUSTER_FAULT_CANCELLED);
  /* The agent leaves this topic unanswered. */
  asked.topic = MUSTER_ASK_FREE;
  CHECK(client_ask(caller.client, &asked, NULL, 0, MILLISECOND, &answer) == STATUS_TIMEOUT, "%s", answer.text);
  CHECK(!client_connect(self->path, "99", -1, &answer) && answer.status == STATUS_USAGE, "a world that is not there");
  hang_up(&caller);
  CHECK(await_event(self, MUSTER_EVENT_CLIENT_GONE, ANY_ID).bytes == 0, "an end between calls fails the world");
  muster_activity doing;
  muster_activity last;
  muster_comm_activity(self->root, &doing, &last);
  CHECK(doing.began < 0 && last.ended >= 0 && last.call.operation == MUSTER_OP_RECV, "the last call is not shown");
}

/* Both ends of a TCP link see what they would of a firewall's reset. Returns false for any other socket. */
static bool reset(int socket) {
  if (socket < 0 || connect(socket, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) < 0)
    return false;
  shutdown(socket, SHUT_RDWR);
  return true;
}

/* Nobody is taken for lost, and news that was on its way still arrives. */
void reset_control_links(participant *self) {
  muster_control *control = self->control;
  muster_comm *part = make_comm(self, 1, (int32_t[]){0, 1, 2, 3, 4, 5, 6, 7}, self->job->size);
  caller in_part = any_caller(self, part);
  caller caller = any_caller(self, self->root);
  line_up(self);
  if (is_chosen(self)) {
    link_t *link;
    pthread_mutex_lock(&control->lock);
    TAILQ_FOREACH(link, &control->links, chain) {
      if (link->state == LINK_OPEN && link->purpose == FOR_CONTROL) reset(link->socket);
    }
    /* The service thread cannot have dialed again yet. */
    muster_notice news = {part->id, 1, MUSTER_FAILS_ALL, 0};
    take_notice(control, (const char *)&news, sizeof news);
    pthread_mutex_unlock(&control->lock);
  }
  await_event(self, MUSTER_EVENT_FAILURE, ANY_ID);
  CHECK(barrier(&in_part, 1) == MUSTER_FAULT_FAILED, "rank %d misses a failure", self->rank);
  CHECK(barrier(&caller, 1) == MUSTER_FAULT_NONE, "a reset is taken for a loss");
  send_one(&caller, rank_after(self, self->rank), 0, 8, 0);
  recv_one(&caller, rank_before(self, self->rank), 0, 8, 0);
  line_up(self);
  hang_up(&in_part);
  hang_up(&caller);
  free_comm(part);
}

/* The calls that need the link fail, and blame no rank's death. */
void reset_data_links(participant *self) {
  caller caller = any_caller(self, self->root);
  CHECK(barrier(&caller, 1) == MUSTER_FAULT_NONE, "the first call fails");
  line_up(self);
  int broken = 0;
  for (int32_t rank = 1; self->rank == 0 && rank < self->job->size; rank++) {
    broken += reset(self->root->comm->peers[rank].links[WANT_DATA_LINK]);
  }
  CHECK(self->rank > 0 || broken > 0, "no link to reset");
  int32_t kind = barrier(&caller, 2);
  CHECK(kind == MUSTER_FAULT_LINK || kind == MUSTER_FAULT_FAILED, "rank %d ends with fault %d", self->rank, kind);
  hang_up(&caller);
}

void reset_message_link(participant *self) {
  const uint64_t bytes = 4 * MIB;
  caller caller = any_caller(self, self->root);
  int32_t receiver = 0;
  while (self->job->host_of[receiver] == 0) receiver++;
  task *task = NULL;
  if (self->rank == 0) task = start_by_hand(new_send(&caller, receiver, 0, bytes, 0));
  if (self->rank == 0) send_one(&caller, receiver, 1, 8, 0);
  if (self->rank == receiver) settle(task = start(new_recv(&caller, 0, 0, bytes, ASKED_ROOM)));
  line_up(self);
  if (self->rank == 0) CHECK(reset(self->root->comm->peers[receiver].links[WANT_MESSAGE_LINK]), "no link to reset");
  line_up(self);
  if (task) expect(task, finish(task), self->rank == 0 ? MUSTER_FAULT_LINK : MUSTER_FAULT_PEER_LOST);
  if (self->rank == receiver) recv_one(&caller, 0, 1, 8, 0);
  hang_up(&caller);
}
