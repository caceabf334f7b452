#ifndef MUSTER_TEST_FUZZ_INBOX_H
#define MUSTER_TEST_FUZZ_INBOX_H

#include "control/control.h"

/* Does at once what the inbox's thread would, for a control plane with one message link. */
void inbox_take_turn(muster_comm *comm);

#endif
