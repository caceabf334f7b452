/* Survives the SIGBUS that comes from touching a mapped file that was cut short, or whose disk is full. */
#ifndef MUSTER_GUARD_H
#define MUSTER_GUARD_H

#include "os/base.h"

/* Returns false if the function was abandoned at a bad page. It may take no lock. Only the agent calls this. */
bool run_guarded(void (*function)(void *), void *argument);

#endif
