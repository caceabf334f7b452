/* The interface between muster's TypeScript and its C library. It is internal: both ship in one binary. */
#ifndef MUSTER_H
#define MUSTER_H

#include <stdint.h>

#define MUSTER_API __attribute__((visibility("default")))

MUSTER_API const char *muster_error_text(int32_t error);

#endif
