/* What the ranks of a job can be given to do. */
#ifndef MUSTER_TEST_SCRIPTS_H
#define MUSTER_TEST_SCRIPTS_H

#include "tasks.h"

/* scripts_collectives.c */
script collectives, queued_collectives, tickets, splits;
/* scripts_control.c */
script questions, client_questions, reset_control_links, reset_data_links, reset_message_link;
/* scripts_messages.c */
script awaited_messages, stored_messages, messages_last_first, full_mailbox, any_source, revoked_grants, late_cancels,
    threads_at_once, crowded_doorbell;
/* scripts_failures.c */
script lost_rank, departed_rank, lost_senders, announced_failure, mismatches, interrupted_collectives,
    interrupted_sends, lone_recovery, bad_pages, abrupt_close;
/* scripts_kills.c */
script killed_caller, killed_receiver;
/* What a process that is to be killed does. It returns only if that goes wrong. */
void run_victim(const char *path, const char *work);

#endif
