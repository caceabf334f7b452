/* Which addresses a rank offers, and listening on them. */
#include "control/control.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* The host's own name only decides which address comes first, so a slow resolver is not waited for. */
#define OWN_NAME_NS (200 * MILLISECOND)
#define GIVEN_NAME_NS (10 * SECOND)

typedef struct {
  int count;
  char items[MAX_ADDRESSES][INET6_ADDRSTRLEN];
} address_list;

static bool contains(const address_list *list, const char *text) {
  for (int index = 0; index < list->count; index++) {
    if (strcmp(list->items[index], text) == 0) return true;
  }
  return false;
}

/* Link-local IPv6 addresses are left out: they mean nothing without an interface of the host that dials. */
static void add_address(address_list *list, const struct sockaddr *any, const address_list *only) {
  const struct sockaddr_in *v4 = (const void *)any;
  const struct sockaddr_in6 *v6 = (const void *)any;
  if (!any || list->count == MAX_ADDRESSES) return;
  if (any->sa_family != AF_INET && (any->sa_family != AF_INET6 || IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr))) return;
  char *text = list->items[list->count];
  inet_ntop(any->sa_family, any->sa_family == AF_INET ? (const void *)&v4->sin_addr : &v6->sin6_addr, text,
            INET6_ADDRSTRLEN);
  if (!contains(list, text) && (!only || contains(only, text))) list->count++;
}

static bool is_loopback(const struct sockaddr *any) {
  const struct sockaddr_in *v4 = (const void *)any;
  const struct sockaddr_in6 *v6 = (const void *)any;
  if (any->sa_family == AF_INET6) return IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr);
  return any->sa_family == AF_INET && ntohl(v4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static int add_interface(address_list *list, const char *name) {
  struct ifaddrs *interfaces;
  if (getifaddrs(&interfaces) < 0) return errno;
  bool found = false;
  for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
    if (strcmp(each->ifa_name, name) != 0) continue;
    found = true;
    add_address(list, each->ifa_addr, NULL);
  }
  freeifaddrs(interfaces);
  return found ? 0 : ENODEV;
}

/*
 * Every address that may lead off this host. Those of an interface with no carrier, as an idle bridge, come last. So do
 * those on the loopback interface, where a routed host keeps its only one.
 */
static void add_usable(address_list *list, const address_list *only) {
  struct ifaddrs *interfaces;
  if (getifaddrs(&interfaces) < 0) return;
  for (int pass = 0; pass < 2; pass++) {
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
      bool is_likely = (each->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING;
      if (!(each->ifa_flags & IFF_UP) || !each->ifa_addr || is_loopback(each->ifa_addr)) continue;
      if (is_likely == (pass == 0)) add_address(list, each->ifa_addr, only);
    }
  }
  freeifaddrs(interfaces);
}

static bool can_bind(const struct addrinfo *candidate) {
  int probe = socket(candidate->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  bool bound = probe >= 0 && bind(probe, candidate->ai_addr, candidate->ai_addrlen) == 0;
  close_quietly(probe);
  return bound;
}

/* Shared by the asking thread and the resolving one; whichever lets go last frees it. */
typedef struct {
  _Atomic int holders;
  bool resolved;
  address_list found;
  char name[];
} lookup;

static void let_go(lookup *lookup) {
  if (atomic_fetch_sub(&lookup->holders, 1) == 1) free(lookup);
}

static void *resolve(void *argument) {
  lookup *lookup = argument;
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
  struct addrinfo *results;
  lookup->resolved = getaddrinfo(lookup->name, NULL, &hints, &results) == 0;
  for (const struct addrinfo *each = lookup->resolved ? results : NULL; each; each = each->ai_next) {
    if (can_bind(each)) add_address(&lookup->found, each->ai_addr, NULL);
  }
  if (lookup->resolved) freeaddrinfo(results);
  let_go(lookup);
  return NULL;
}

/* The name's addresses that are this host's own. */
static int look_up(address_list *list, const char *name, int64_t patience) {
  size_t name_bytes = strlen(name) + 1;
  lookup *lookup = calloc(1, sizeof *lookup + name_bytes);
  if (!lookup) return ENOMEM;
  lookup->holders = 2;
  memcpy(lookup->name, name, name_bytes);
  pthread_t thread;
  int error = start_thread(&thread, resolve, lookup);
  if (error) {
    free(lookup);
    return error;
  }
  error = join_within(thread, patience);
  if (error) {
    pthread_detach(thread);
  } else {
    *list = lookup->found;
    error = lookup->resolved ? 0 : ENODEV;
  }
  let_go(lookup);
  return error;
}

static void add_defaults(address_list *list) {
  address_list named = {0};
  char name[256] = "";
  add_usable(list, NULL);
  if (list->count < 2 || gethostname(name, sizeof name - 1) < 0 || look_up(&named, name, OWN_NAME_NS) != 0) return;
  list->count = 0;
  add_usable(list, &named);
  add_usable(list, NULL);
}

int32_t muster_device_addresses(int32_t device, const char *name, char *text, int32_t capacity) {
  address_list list = {0};
  int error = 0;
  if (device == MUSTER_DEVICE_DEFAULT) {
    add_defaults(&list);
  } else {
    error = device == MUSTER_DEVICE_INTERFACE ? add_interface(&list, name) : look_up(&list, name, GIVEN_NAME_NS);
    if (!error && list.count == 0) error = EADDRNOTAVAIL;
  }
  int32_t length = 0;
  for (int index = 0; index < list.count && length + INET6_ADDRSTRLEN < capacity; index++) {
    length += snprintf(text + length, (size_t)(capacity - length), "%s ", list.items[index]);
  }
  return error ? -error : length;
}

static address local_address(const uint8_t *instance) {
  address local;
  local.length = abstract_name(&local.local, "muster-", instance);
  return local;
}

static void set_port(address *address, int32_t port) {
  if (address->any.sa_family == AF_INET) address->v4.sin_port = htons((uint16_t)port);
  if (address->any.sa_family == AF_INET6) address->v6.sin6_port = htons((uint16_t)port);
}

bool parse_address(const char **text, int32_t port, const uint8_t *instance, address *parsed) {
  char word[INET6_ADDRSTRLEN] = "";
  *text += strspn(*text, " ");
  size_t length = strcspn(*text, " \n");
  memcpy(word, *text, least(length, sizeof word - 1));
  *text += length;
  memset(parsed, 0, sizeof *parsed);
  if (strcmp(word, "@") == 0) {
    *parsed = local_address(instance);
  } else if (inet_pton(AF_INET, word, &parsed->v4.sin_addr) == 1) {
    parsed->any.sa_family = AF_INET;
    parsed->length = sizeof parsed->v4;
  } else if (inet_pton(AF_INET6, word, &parsed->v6.sin6_addr) == 1) {
    parsed->any.sa_family = AF_INET6;
    parsed->length = sizeof parsed->v6;
  }
  set_port(parsed, port);
  return parsed->length > 0;
}

static int open_listener(const address *address) {
  const int on = 1;
  const int off = 0;
  const int quiet_seconds = 30;
  int family = address->any.sa_family;
  int listener = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (listener < 0) return -errno;
  if (family == AF_INET6) setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  if (family != AF_UNIX) {
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    /* A connection that says nothing stays in the kernel, and costs no descriptor. */
    setsockopt(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, &quiet_seconds, sizeof quiet_seconds);
  }
  if (bind(listener, &address->any, address->length) == 0 && listen(listener, 65535) == 0) return listener;
  close_quietly(listener);
  return -errno;
}

static int adopt_listeners(muster_control *control, const int *listeners, int count) {
  int error = 0;
  pthread_mutex_lock(&control->lock);
  for (int index = 0; index < count; index++) {
    if (!link_add(control, listeners[index], LINK_LISTENING)) error = ENOMEM;
  }
  pthread_mutex_unlock(&control->lock);
  return -error;
}

/* One port on all of the addresses, or on none. */
static int32_t listen_on_port(muster_control *control, const char *addresses, int32_t port) {
  int listeners[MAX_LISTENERS];
  int count = 0;
  address address;
  while (count < MAX_LISTENERS && parse_address(&addresses, port, control->instance, &address)) {
    int listener = open_listener(&address);
    if (listener < 0) {
      while (count > 0) close(listeners[--count]);
      return listener;
    }
    listeners[count++] = listener;
    getsockname(listener, &address.any, &address.length);
    port = ntohs(address.any.sa_family == AF_INET ? address.v4.sin_port : address.v6.sin6_port);
  }
  int error = adopt_listeners(control, listeners, count);
  return error ? error : port;
}

int32_t muster_control_listen(muster_control *control, const char *addresses, int32_t first_port, int32_t last_port) {
  enum { TRIES_FOR_ANY_PORT = 16 };
  int32_t result = -EADDRINUSE;
  int32_t tries = first_port ? last_port - first_port + 1 : TRIES_FOR_ANY_PORT;
  for (int32_t tried = 0; tried < tries && (result == -EADDRINUSE || result == -EACCES); tried++) {
    int32_t port = first_port ? last_port - tried : 0;
    result = listen_on_port(control, *addresses ? addresses : "::", port);
    if (!*addresses && result < 0 && result != -EADDRINUSE) result = listen_on_port(control, "0.0.0.0", port);
  }
  return result;
}

int32_t muster_control_listen_locally(muster_control *control) {
  address local = local_address(control->instance);
  int file = sealed_memory_file();
  if (file < 0) return file;
  /* Under a tight limit on the size of files, not even the first communicators' segments would fit. */
  struct rlimit limit;
  uint64_t members = least((uint64_t)control->size, 128);
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur / 4 / members < muster_segment_bytes((int32_t)members)) {
    close_quietly(file);
    return -EFBIG;
  }
  pthread_mutex_lock(&control->lock);
  control->segment_file = file;
  pthread_mutex_unlock(&control->lock);
  int listener = open_listener(&local);
  return listener < 0 ? listener : adopt_listeners(control, &listener, 1);
}

/* A listener on every address sees IPv4 in IPv6's form. */
static address own_end(int socket) {
  address own = {.length = sizeof own.local};
  getsockname(socket, &own.any, &own.length);
  if (own.any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&own.v6.sin6_addr)) return own;
  address v4 = {.length = sizeof v4.v4, .v4.sin_family = AF_INET};
  memcpy(&v4.v4.sin_addr, &own.v6.sin6_addr.s6_addr[12], sizeof v4.v4.sin_addr);
  return v4;
}

void note_reached_at(muster_control *control, int socket) {
  if (control->reached_at.length) return;
  address own = own_end(socket);
  if (own.any.sa_family != AF_UNIX && !is_loopback(&own.any)) control->reached_at = own;
}

int32_t muster_control_reached_at(muster_control *control, char *text, int32_t capacity) {
  address_list list = {0};
  pthread_mutex_lock(&control->lock);
  add_address(&list, &control->reached_at.any, NULL);
  pthread_mutex_unlock(&control->lock);
  return snprintf(text, (size_t)capacity, "%s", list.items[0]);
}
