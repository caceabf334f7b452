/* The interface between muster's TypeScript and its C library. It is internal: both ship in one binary. */
#ifndef MUSTER_BINDINGS_H
#define MUSTER_BINDINGS_H

#include "collectives/types.h"

#include <stdint.h>

#define MUSTER_API __attribute__((visibility("default")))

MUSTER_API const char *muster_error_text(int32_t error);

/* Calls that can fail return a negative errno, or a null pointer and the errno in `error`. No call calls back into
 * JavaScript. */

/* ---- Devices: the addresses that a rank offers, as text with a blank after each. ---- */

enum muster_device { MUSTER_DEVICE_DEFAULT, MUSTER_DEVICE_INTERFACE, MUSTER_DEVICE_HOSTNAME };

/* Returns the length of the text. -ENODEV: no such interface or name. -EADDRNOTAVAIL: it has no address here. */
MUSTER_API int32_t muster_device_addresses(int32_t device, const char *name, char *text, int32_t capacity);

/* ---- Worlds. One thread makes all calls on a world; the library's own threads report through events. ---- */

typedef struct muster_world muster_world;

enum { MUSTER_INSTANCE_BYTES = 16, MUSTER_KEY_BYTES = 32, MUSTER_LABEL_BYTES = 240 };

/* `instance` names this listener among all others, past and present. */
MUSTER_API muster_world *muster_open(int32_t size, const uint8_t *instance, int32_t liveness_ms, uint64_t mailbox_bytes,
                                     int32_t *error);
/* Listens on one port of the range (0: any) at the given addresses (none: all), and returns the port. */
MUSTER_API int32_t muster_listen(muster_world *world, const char *addresses, int32_t first_port, int32_t last_port);
/* Listens for ranks on this host, and makes the memory that it would share with them. */
MUSTER_API int32_t muster_listen_locally(muster_world *world);
/* Writes an address at which another host has reached this rank, and returns its length: 0 if none has. */
MUSTER_API int32_t muster_reached_at(muster_world *world, char *text, int32_t capacity);
/* From now on, links must prove that they know this key. */
MUSTER_API void muster_set_key(muster_world *world, const uint8_t *key);

/*
 * `routes` has a line for each rank: its instance in hex, its port, and the addresses to try, `@` for its local socket.
 * Ranks with the same entry in `hosts` share memory; entries count up from 0 in order of first appearance.
 */
MUSTER_API int32_t muster_start(muster_world *world, int32_t rank, const char *routes, const int32_t *hosts,
                                const muster_tuning *tuning, int32_t liveness_ms, int32_t crowded);
MUSTER_API void muster_close(muster_world *world);

/* ---- Events ---- */

enum muster_event {
  MUSTER_EVENT_NONE,
  MUSTER_EVENT_FINISHED, /* a pending collective ended; code: its muster_status */
  MUSTER_EVENT_QUESTION, /* id: for muster_answer */
  MUSTER_EVENT_ANSWER,   /* id: from muster_ask; code: 0, or why there is none, as an errno */
  MUSTER_EVENT_LOSS,     /* id: the rank; payload: a muster_loss */
  MUSTER_EVENT_FAILURE,  /* payload: what some rank gave to muster_fail */
  MUSTER_EVENT_MAIL,     /* id: the rank that muster_peek has news of */
  MUSTER_EVENT_SENT      /* id: from muster_send; code: 0, or an errno */
};

/* A socket that becomes readable when there are events. The caller takes it over. */
MUSTER_API int32_t muster_event_socket(muster_world *world);
/* Fills in kind, id, code and length, and returns the payload, which lasts until the next call. */
MUSTER_API const void *muster_next_event(muster_world *world, int32_t *fields);

/* ---- Questions: one message and its answer over a link of their own, for forming and surveying a world. ---- */

/* Besides the system's own: EKEYREJECTED (another key), EPROTO (another version), ESRCH (someone else answered). */
MUSTER_API int32_t muster_ask(muster_world *world, const char *route, const uint8_t *key, const void *question,
                              uint32_t bytes, int32_t connect_ms);
MUSTER_API void muster_answer(muster_world *world, int32_t id, const void *answer, uint32_t bytes);
/* Closes the link of a question that nobody waits on any more. */
MUSTER_API void muster_withdraw(muster_world *world, int32_t id);

/* ---- Health ---- */

enum muster_loss_kind {
  MUSTER_LOSS_NONE,
  MUSTER_LOSS_CLOSED,
  MUSTER_LOSS_REFUSED,
  MUSTER_LOSS_SILENT,
  MUSTER_LOSS_UNREACHABLE
};

typedef struct {
  int32_t rank;
  int32_t kind;
  int32_t witness;
  int32_t error;
} muster_loss;

/* Fails every collective that this rank has not completed, on all ranks, and tells them the cause. */
MUSTER_API void muster_fail(muster_world *world, const void *cause, uint32_t bytes);

/* ---- Tagged messages ---- */

/* The data must stay in place until MUSTER_EVENT_SENT has the returned id. `form` travels with it. */
MUSTER_API int32_t muster_send(muster_world *world, int32_t rank, uint32_t tag, uint32_t form, const void *data,
                               uint64_t bytes);
/* Ends a send that still waits, with ECANCELED. The receiver would wait for its data, so the world must have failed. */
MUSTER_API void muster_cancel_send(muster_world *world, int32_t rank, int32_t id);
/* The next message from that rank with that tag, or null until it is all here, with its bytes and form in `facts`. It
 * stays until muster_consume. */
MUSTER_API const void *muster_peek(muster_world *world, int32_t rank, uint32_t tag, uint64_t facts[2], int32_t *error);
MUSTER_API void muster_consume(muster_world *world, int32_t rank, uint32_t tag);

/* ---- Collectives ---- */

/* After any of the last four the caller must call muster_fail, or other ranks may wait in that call for ever. */
enum muster_status {
  MUSTER_DONE,
  MUSTER_PENDING,   /* MUSTER_EVENT_FINISHED follows; the buffers must stay in place until then */
  MUSTER_FAILED,    /* the world has: MUSTER_EVENT_FAILURE has the cause */
  MUSTER_PEER_LOST, /* fault.ranks[0] */
  MUSTER_MISMATCH,  /* fault.ranks and fault.labels */
  MUSTER_BAD_PAGE,  /* in the mapped file of fault.ranks[0] */
  MUSTER_SYSTEM     /* fault.error */
};

typedef struct {
  int32_t ranks[2];
  int32_t error;
  char labels[2][MUSTER_LABEL_BYTES];
} muster_fault;

/*
 * Ranks agree if their arguments and `description` do; its start is what a mismatch shows. A benchmark sets `repeats`,
 * to run the call that many times.
 */
MUSTER_API int32_t muster_begin(muster_world *world, int32_t collective, int32_t type, int32_t op, int32_t root,
                                const void *input, void *output, uint64_t bytes, const uint64_t *offsets,
                                const char *description, uint32_t repeats);
MUSTER_API const muster_fault *muster_last_fault(muster_world *world);
/* What the last call with `repeats` took. */
MUSTER_API double muster_last_seconds(muster_world *world);

/* ---- Memory that JavaScript cannot hold: mapped files, and anything past 4 GiB. ---- */

MUSTER_API int32_t muster_memory_file(void);
MUSTER_API void *muster_map(int32_t file, uint64_t bytes, int32_t writable, int32_t *error);
MUSTER_API void muster_unmap(void *address, uint64_t bytes);
/* Takes or drops an advisory lock; -EAGAIN if another process holds part of the range. */
MUSTER_API int32_t muster_lock_range(int32_t file, uint64_t offset, uint64_t bytes, int32_t take);
/* Gives a file its blocks now, so that a full disk is found before any page is written. */
MUSTER_API int32_t muster_reserve(int32_t file, uint64_t bytes);
/* As realloc; no bytes frees. */
MUSTER_API void *muster_resize(void *address, uint64_t bytes);
/* As memcpy, but -EFAULT where a mapped file has been cut short. */
MUSTER_API int32_t muster_copy(void *target, const void *source, uint64_t bytes);

/* ---- The agent's own process ---- */

/* Returns a socket that reaches its end when the process does. */
MUSTER_API int32_t muster_await_exit(int32_t pid);
/* Points a standard descriptor at /dev/null. */
MUSTER_API int32_t muster_silence(int32_t descriptor);
/* Whether some process holds a lock on that file. It takes none itself. */
MUSTER_API int32_t muster_is_locked(const char *path);
/* Whether the other end of a Unix socket is closed altogether, and not only for writing. */
MUSTER_API int32_t muster_hung_up(int32_t descriptor);

/* ---- The launcher's processes and their output ---- */

typedef struct muster_console muster_console;
typedef struct muster_relay muster_relay;

MUSTER_API int32_t muster_adopt_orphans(void);
/* `strings` holds the arguments and then the variables, each ended by a zero byte. A negative descriptor is /dev/null.
 */
MUSTER_API int32_t muster_spawn(const char *path, char *strings, int32_t arguments, int32_t variables,
                                const int32_t stdio[3], int32_t supervisor);
/* A child that has ended, without reaping it: its pid, 0 if none has, or -ECHILD if there are no children. */
MUSTER_API int32_t muster_ended_child(void);
/* The child's exit status, or 256 plus the signal that killed it. */
MUSTER_API int32_t muster_reap(int32_t pid);
MUSTER_API int32_t muster_shares_group(int32_t pid);
MUSTER_API int32_t muster_signal_is_ignored(int32_t number);
MUSTER_API int32_t muster_pipe(int32_t ends[2]);
MUSTER_API int32_t muster_try_port(int32_t port);
MUSTER_API muster_console *muster_console_create(int32_t whole_lines);
/* While this is on, each relay passes on what its pipes hold and ends, even if a writer is left. */
MUSTER_API void muster_console_set_draining(muster_console *console, int32_t draining);
MUSTER_API void muster_console_end_error_line(muster_console *console);
/* Takes over `log`. Bits 0 and 1 of `shown` select output and error. Gives the two write ends, or an errno in ends[0].
 */
MUSTER_API muster_relay *muster_relay_start(muster_console *console, const char *label, int32_t log, int32_t shown,
                                            int32_t ends[2]);
/* With bit 2 of `shown`: says whether a line is being held back, and with `show` has it passed on unfinished. */
MUSTER_API int32_t muster_relay_open_line(muster_relay *relay, int32_t show);
MUSTER_API int32_t muster_relay_join(muster_relay *relay, int32_t milliseconds);
/* Frees a joined relay. `summary` gets the length of its tail, and the errnos of its console and log writes. */
MUSTER_API void muster_relay_destroy(muster_relay *relay, char *tail, int32_t capacity, int32_t summary[3]);

/* For this process's TCP sockets on a port: queue as many connections as the system allows; leave no TIME_WAIT. */
MUSTER_API void muster_port_widen_queue(int32_t port);
MUSTER_API void muster_port_reset_on_close(int32_t port);

#endif
