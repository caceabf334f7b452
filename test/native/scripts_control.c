/* The control plane's questions, and a client's channel. */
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
