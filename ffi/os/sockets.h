/* Unix sockets: names that need no file, and messages that carry descriptors. */
#ifndef MUSTER_SOCKETS_H
#define MUSTER_SOCKETS_H

#include "os/base.h"

#include <sys/socket.h>
#include <sys/un.h>

enum { MAX_PASSED_FILES = 4 };

/* An abstract name, which exactly the processes that share this network stack see. Returns its length. */
socklen_t abstract_name(struct sockaddr_un *name, const char *prefix, const uint8_t *instance);
/* As send, with no waiting and no signal. */
ssize_t send_with_files(int socket, const void *data, size_t bytes, const int *files, int count);
/* As recv. Of the `count` files, those that did not come are -1. */
ssize_t receive_with_files(int socket, void *data, size_t bytes, int *files, int count, int flags);

#endif
