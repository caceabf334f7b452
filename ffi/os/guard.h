/* Survives the SIGBUS that comes from touching a mapped file that was cut short, or whose disk is full. */
#ifndef MUSTER_GUARD_H
#define MUSTER_GUARD_H

#include "os/base.h"

/* Runs the function, and returns null, or the address of the bad page at which it was abandoned. It may hold no lock.
 */
const void *run_guarded(void (*function)(void *), void *argument);

#endif
