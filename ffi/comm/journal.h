/*
 * A driver may be killed in the middle of a change to the mailbox, and must lose no message. So it saves each old value
 * in the page before it overwrites it, and holds back what the sender could see until the change is whole. The agent
 * then undoes the change, or finishes it. All of this needs the mailbox's lock.
 *
 * Free cells, and the bytes of a message past those that have arrived, mean nothing, and are not saved.
 */
#ifndef MUSTER_JOURNAL_H
#define MUSTER_JOURNAL_H

#include "comm/comm.h"

/* A change concerns one source, whose ring must be mapped. This saves that ring's state and the mailbox's counts. */
void journal_begin(comm *comm, int32_t source);
/* For a field of up to 8 bytes, in the pool, the page or that ring. */
void journal_save(const comm *comm, const void *field, uint32_t bytes);
#define JOURNAL_SAVE(comm, field) journal_save(comm, &(field), sizeof(field))
void journal_commit(comm *comm);
/* For the agent, once the lock's holder has ended. Returns false if the memory cannot be mapped. */
bool journal_recover(comm *comm);

static inline bool journal_is_open(const comm *comm) {
  return atomic_load_explicit(&comm->page->journal.state, memory_order_relaxed) == JOURNAL_OPEN;
}

#endif
