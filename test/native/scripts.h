/* What the ranks of a job can be given to do. */
#ifndef MUSTER_TEST_SCRIPTS_H
#define MUSTER_TEST_SCRIPTS_H

#include "tasks.h"

/* scripts_collectives.c */
script collectives, queued_collectives, tickets, splits;
/* scripts_control.c */
script questions;

#endif
