/* Socket settings for the HTTP store that Bun's server does not offer. It hides its descriptors too, so they are found
 * by their port. Both are improvements only: a failure leaves a store that works. */
#include "bindings.h"

#include <dirent.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

/* For this long, a connection that has sent nothing stays in the kernel and takes no descriptor. */
static const int silence_seconds = 600;

static int32_t local_port(int fd) {
  union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
  } address = {0};
  socklen_t length = sizeof address;
  if (getsockname(fd, &address.any, &length) != 0) return -1;
  if (address.any.sa_family == AF_INET) return ntohs(address.v4.sin_port);
  return address.any.sa_family == AF_INET6 ? ntohs(address.v6.sin6_port) : -1;
}

static void for_sockets_on(int32_t port, void (*apply)(int fd)) {
  DIR *descriptors = opendir("/proc/self/fd");
  if (!descriptors) return;
  for (const struct dirent *entry = readdir(descriptors); entry; entry = readdir(descriptors)) {
    /* Not strtol: new C libraries give it a symbol that old ones lack. */
    int fd = 0;
    const char *digit = entry->d_name;
    for (; *digit >= '0' && *digit <= '9'; digit++) fd = (fd * 10) + (*digit - '0');
    if (*digit == '\0' && local_port(fd) == port) apply(fd);
  }
  closedir(descriptors);
}

static void widen_queue(int fd) {
  int listening = 0;
  socklen_t length = sizeof listening;
  if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &length) != 0 || !listening) return;
  (void)listen(fd, INT_MAX);
  (void)setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &silence_seconds, sizeof silence_seconds);
}

static void reset_on_close(int fd) {
  const struct linger at_once = {.l_onoff = 1, .l_linger = 0};
  (void)setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

void muster_port_widen_queue(int32_t port) {
  for_sockets_on(port, widen_queue);
}

void muster_port_reset_on_close(int32_t port) {
  for_sockets_on(port, reset_on_close);
}
