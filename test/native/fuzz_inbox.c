/* The inbox without its thread, so that an input does the same each time. */
#include "fuzz_inbox.h"

#include "control/inbox.c" // NOLINT(bugprone-suspicious-include)

void inbox_take_turn(muster_comm *comm) {
  inbox *inbox = &comm->control->inbox;
  answer_doorbell(comm->control);
  if (!LIST_EMPTY(&inbox->links)) tend_link(inbox, LIST_FIRST(&inbox->links));
  if (comm->due_at) serve_comm(inbox, comm, now_ns());
}
