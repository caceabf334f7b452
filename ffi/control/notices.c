/*
 * Spreading the news that a communicator's collectives cannot go on, and writing it into that communicator's page.
 *
 * A failure floods all control links, also those of members that are not in the communicator, which has none of its
 * own.
 *
 * A loss alone fails nothing: the rank may have finished and gone. But it cannot have completed a call that some other
 * rank has not yet begun (see plan.h). So each rank that hears of a loss dooms the first call that it has not begun,
 * and the lowest such number spreads. Earlier calls go on, and fail only if they turn out to wait for the lost rank.
 * At a job's end every communicator is doomed, so only the root's doom floods. Another's goes to those who wait for it.
 */
#include "control/control.h"

#include <stdlib.h>

/* Those of other ranks' communicators are kept only to end their flood, and for a split that is still being made. */
#define KEPT_NOTICES 1024

typedef struct {
  muster_notice head;
  muster_loss loss;
} doom;

static notice *find_notice(const muster_control *control, const muster_notice *head) {
  notice *each;
  TAILQ_FOREACH(each, &control->notices, chain) {
    if (each->head.comm == head->comm && each->head.scope == head->scope && each->head.member == head->member) break;
  }
  return each;
}

static void drop_notice(muster_control *control, notice *dropped) {
  TAILQ_REMOVE(&control->notices, dropped, chain);
  control->notice_count--;
  free(dropped);
}

static notice *keep_notice(muster_control *control, const char *payload, uint32_t bytes) {
  notice *oldest = control->notice_count < KEPT_NOTICES ? NULL : TAILQ_FIRST(&control->notices);
  while (oldest && find_comm(control, oldest->head.comm)) oldest = TAILQ_NEXT(oldest, chain);
  if (oldest) drop_notice(control, oldest);
  notice *kept = malloc(offsetof(notice, head) + bytes);
  if (!kept) return NULL;
  kept->bytes = bytes;
  memcpy((char *)kept + offsetof(notice, head), payload, bytes);
  TAILQ_INSERT_TAIL(&control->notices, kept, chain);
  control->notice_count++;
  return kept;
}

/* Its unfinished message may hold room in the mailbox, which the inbox's thread frees when it next looks. */
static void lose_sender(muster_comm *comm, int32_t rank, int32_t kind) {
  comm_page *page = comm->comm->page;
  int32_t unlost = MUSTER_LOSS_NONE;
  atomic_compare_exchange_strong(&page->peers[rank].lost, &unlost, kind);
  if (atomic_load(&page->sources) > 0) comm_ring_agent(comm->comm, page->rank);
}

static void apply(muster_comm *comm, const muster_notice *head) {
  comm_page *page = comm->comm->page;
  int32_t rank = head->scope == MUSTER_FAILS_MEMBER ? comm->rank_of[head->member] : NOBODY;
  if (head->scope == MUSTER_FAILS_ALL || rank == page->rank) {
    atomic_store(&page->messages_failed, 1);
  } else if (rank != NOBODY) {
    lose_sender(comm, rank, MUSTER_LOSS_INTERRUPTED);
  }
  lower_to(head->scope == MUSTER_DOOMS ? &page->doomed_from : &page->failed_from, head->from);
  comm_wake(comm->comm);
}

static bool floods(const notice *notice) {
  return notice->head.scope != MUSTER_DOOMS || notice->head.comm == MUSTER_ROOT_COMM;
}

static void spread(muster_control *control, const muster_comm *comm, const notice *notice) {
  if (floods(notice)) {
    flood(control, FRAME_NOTICE, 0, &notice->head, notice->bytes);
    return;
  }
  for (int32_t rank = 0; comm && rank < comm->comm->size; rank++) {
    link_t *link = comm->ranks[rank].is_watching ? control->peers[comm->ranks[rank].member].link : NULL;
    if (link) link_send(control, link, FRAME_NOTICE, 0, &notice->head, notice->bytes);
  }
}

/* Of two notices with the same subject, the first gives the cause and the lower the number. */
static void note(muster_control *control, muster_notice head, const char *payload, uint32_t bytes) {
  muster_comm *comm = find_comm(control, head.comm);
  if (comm && head.scope == MUSTER_DOOMS) head.from = least(head.from, atomic_load(&comm->comm->page->entered) + 1);
  notice *kept = find_notice(control, &head);
  if (kept && kept->head.from <= head.from) return;
  if (!kept && head.scope != MUSTER_DOOMS) post_event(control, MUSTER_EVENT_FAILURE, 0, 0, payload, bytes);
  if (!kept) kept = keep_notice(control, payload, bytes);
  if (kept) {
    kept->head.from = head.from;
    spread(control, comm, kept);
  }
  if (comm) apply(comm, &head);
}

void lose_rank(muster_comm *comm, muster_loss loss) {
  comm_page *page = comm->comm->page;
  int32_t rank = comm->rank_of[loss.member];
  if (rank == NOBODY || comm->ranks[rank].is_lost) return;
  comm->ranks[rank].is_lost = true;
  loss.is_end = loss.is_end && can_vouch_for_ends(comm->control);
  if (loss.kind == MUSTER_LOSS_FREED) post_event(comm->control, MUSTER_EVENT_LOSS, 0, 0, &loss, sizeof loss);
  lose_sender(comm, rank, loss.kind);
  if (page->first_lost == NOBODY) atomic_store(&page->first_lost, rank);
  doom doom = {{comm->id, UINT64_MAX, MUSTER_DOOMS, 0}, loss};
  note(comm->control, doom.head, (const char *)&doom, sizeof doom);
  comm_wake(comm->comm);
}

bool take_notice(muster_control *control, const char *payload, uint32_t bytes) {
  doom doom;
  memcpy(&doom, payload, least(bytes, sizeof doom));
  const muster_notice *head = &doom.head;
  if (head->scope < 0 || head->scope > MUSTER_DOOMS || head->member < 0 || head->member >= control->size) return false;
  if (head->scope == MUSTER_DOOMS) {
    if (bytes != sizeof doom || !loss_is_valid(&doom.loss, control->size)) return false;
    muster_comm *comm = find_comm(control, head->comm);
    if (doom.loss.kind != MUSTER_LOSS_FREED) note_loss(control, doom.loss);
    if (comm) lose_rank(comm, doom.loss);
    if (comm ? comm->comm->page->first_lost == NOBODY : head->comm != MUSTER_ROOT_COMM) return true;
  }
  note(control, *head, payload, bytes);
  return true;
}

void muster_control_fail(muster_control *control, uint64_t id, int32_t scope, const void *cause, uint32_t bytes) {
  pthread_mutex_lock(&control->lock);
  muster_comm *comm = find_comm(control, id);
  muster_notice head = {id, comm ? atomic_load(&comm->comm->page->completed) + 1 : 1, scope, 0};
  if (scope == MUSTER_FAILS_MEMBER) head.member = control->member;
  char *payload = malloc(sizeof head + bytes);
  if (payload) memcpy(mempcpy(payload, &head, sizeof head), cause, bytes);
  if (comm && comm->comm->size == 1 && scope != MUSTER_FAILS_ALL) {
    atomic_fetch_add(&comm->comm->page->epoch, 1);
    comm_wake(comm->comm);
  } else {
    note(control, head, payload ? payload : (const char *)&head, (uint32_t)sizeof head + (payload ? bytes : 0));
  }
  free(payload);
  pthread_mutex_unlock(&control->lock);
}

void tell_notices(muster_control *control, link_t *link, uint64_t comm) {
  notice *each;
  TAILQ_FOREACH(each, &control->notices, chain) {
    if (each->head.comm == comm) link_send(control, link, FRAME_NOTICE, 0, &each->head, each->bytes);
  }
}

void tell_flooded_notices(muster_control *control, link_t *link) {
  notice *each;
  TAILQ_FOREACH(each, &control->notices, chain) {
    bool is_own = each->head.comm == MUSTER_ROOT_COMM || find_comm(control, each->head.comm);
    if (is_own && floods(each)) link_send(control, link, FRAME_NOTICE, 0, &each->head, each->bytes);
  }
}

void apply_notices(muster_comm *comm) {
  muster_control *control = comm->control;
  notice *each;
  TAILQ_FOREACH(each, &control->notices, chain) {
    if (each->head.comm == comm->id) apply(comm, &each->head);
  }
  for (int32_t rank = 0; rank < comm->comm->size; rank++) {
    muster_loss loss = control->peers[comm->ranks[rank].member].loss;
    if (loss.kind != MUSTER_LOSS_NONE) lose_rank(comm, loss);
  }
}

void forget_notices(muster_control *control, const muster_comm *comm) {
  for (notice *each = TAILQ_FIRST(&control->notices), *next; each; each = next) {
    next = TAILQ_NEXT(each, chain);
    if (!comm || (each->head.comm == comm->id && each->head.scope == MUSTER_DOOMS)) drop_notice(control, each);
  }
}
