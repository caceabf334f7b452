/*
 * The interface between muster's TypeScript and its C library. It is internal: both ship in one binary.
 * scripts/bindings turns its functions, enums and structs into TypeScript's tables.
 */
#ifndef MUSTER_BINDINGS_H
#define MUSTER_BINDINGS_H

#include "comm/call.h"

#include <stdint.h>

#define MUSTER_API __attribute__((visibility("default")))

MUSTER_API const char *muster_error_text(int32_t error);

/* Calls that can fail return a negative errno, or a null pointer and the errno in `error`. No call calls back into
 * JavaScript. */

/* ---- Devices: the addresses that a rank offers, as text with a blank after each. ---- */

enum muster_device { MUSTER_DEVICE_DEFAULT, MUSTER_DEVICE_INTERFACE, MUSTER_DEVICE_HOSTNAME };

/* Returns the length of the text. -ENODEV: no such interface or name. -EADDRNOTAVAIL: it has no address here. */
MUSTER_API int32_t muster_device_addresses(int32_t device, const char *name, char *text, int32_t capacity);

/* ---- The control plane. One thread makes all of these calls; the library's own threads report through events. ---- */

typedef struct muster_control muster_control;

enum { MUSTER_INSTANCE_BYTES = 16, MUSTER_KEY_BYTES = 32 };

/* `instance` names this listener among all others, past and present. It may start with fewer members than `size`. */
MUSTER_API muster_control *muster_control_open(int32_t size, const uint8_t *instance, int32_t liveness_ms,
                                               uint64_t mailbox_bytes, int32_t *error);
/* Listens on one port of the range (0: any) at the given addresses (none: all), and returns the port. */
MUSTER_API int32_t muster_control_listen(muster_control *control, const char *addresses, int32_t first_port,
                                         int32_t last_port);
/* Listens for ranks on this host, and makes the memory that it would share with them. */
MUSTER_API int32_t muster_control_listen_locally(muster_control *control);
/* Writes an address at which another host has reached this rank, and returns its length: 0 if none has. */
MUSTER_API int32_t muster_control_reached_at(muster_control *control, char *text, int32_t capacity);
/* From now on, links must prove that they know this key. */
MUSTER_API void muster_control_set_key(muster_control *control, const uint8_t *key);
/*
 * `routes` has a line for each member: its instance in hex, its port, and the addresses to try, `@` for its local
 * socket. `shares_stack` has a byte for each. `segment_owner` is the first member that shares memory with this one.
 * MUSTER_EVENT_READY follows.
 */
MUSTER_API int32_t muster_control_start(muster_control *control, int32_t member, const char *routes,
                                        const uint8_t *shares_stack, int32_t segment_owner, int32_t liveness_ms);
/* Its communicators must have been freed. */
MUSTER_API void muster_control_close(muster_control *control);

/* ---- Events ---- */

enum muster_event {
  MUSTER_EVENT_NONE,
  MUSTER_EVENT_READY,           /* the first links are made, or have failed; code: 0 if the host's memory has come */
  MUSTER_EVENT_SETTLED,         /* id: of a detached request that has ended or paused */
  MUSTER_EVENT_QUESTION,        /* id: for muster_control_answer */
  MUSTER_EVENT_ANSWER,          /* id: from muster_control_ask; code: 0, or why there is none, as an errno */
  MUSTER_EVENT_LOSS,            /* payload: a muster_loss; once more if it turns out to be an end */
  MUSTER_EVENT_MAIL,            /* id: the member that sent it; payload: a communicator's id, and then the text */
  MUSTER_EVENT_FAILURE,         /* payload: a muster_notice, and then its cause */
  MUSTER_EVENT_CLIENT_QUESTION, /* id: the client; code: for the answer; payload: a muster_question, and then text */
  MUSTER_EVENT_CLIENT_GONE,     /* id: the client; payload: a muster_call, if it has left one unfinished */
  MUSTER_EVENT_OVERFLOW         /* some were lost for lack of memory */
};

/* A socket that becomes readable when there are events. The caller takes it over. */
MUSTER_API int32_t muster_control_event_socket(muster_control *control);
/* Fills in kind, id, code and length, and returns the payload, which lasts until the next call. */
MUSTER_API const void *muster_control_next_event(muster_control *control, int32_t *fields);

/* ---- Questions: one message and its answer over a link of their own, for forming and surveying a world. ---- */

/* Besides the system's own: EKEYREJECTED (another key), EPROTO (another version), ESRCH (someone else answered). */
MUSTER_API int32_t muster_control_ask(muster_control *control, const char *route, const uint8_t *key,
                                      const void *question, uint32_t bytes, int32_t connect_ms);
MUSTER_API void muster_control_answer(muster_control *control, int32_t id, const void *answer, uint32_t bytes);
/* Closes the link of a question that nobody waits on any more. */
MUSTER_API void muster_control_withdraw(muster_control *control, int32_t id);

/*
 * Sends text about a communicator to a member's agent, on a control link, so that its loss is noticed from now on. Mail
 * keeps its order, but some is lost if the link is reset. A member that has freed the communicator is lost to it.
 */
MUSTER_API void muster_control_mail(muster_control *control, int32_t member, uint64_t comm, const void *text,
                                    uint32_t bytes);

/* ---- Health. A member is a rank of the root world, and keeps that number in all communicators. ---- */

/* _FREED and _INTERRUPTED concern one communicator. From MUSTER_LOSS_SILENT on, no link will show its end. */
enum muster_loss_kind {
  MUSTER_LOSS_NONE,
  MUSTER_LOSS_CLOSED,
  MUSTER_LOSS_REFUSED,
  MUSTER_LOSS_FREED,
  MUSTER_LOSS_SILENT,
  MUSTER_LOSS_UNREACHABLE,
  MUSTER_LOSS_INTERRUPTED
};

typedef struct {
  uint64_t comm; /* for MUSTER_LOSS_FREED */
  int32_t member;
  int32_t kind;
  int32_t witness;
  int32_t error;
  int32_t is_end; /* it is known not to be going on elsewhere */
  int32_t unused;
} muster_loss;

/* Makes sure that the loss of this member would be noticed here. */
MUSTER_API void muster_control_watch(muster_control *control, int32_t member);
/* Takes a member for lost, and tells it so ahead of anything later. */
MUSTER_API void muster_control_exclude(muster_control *control, int32_t member);
/* For an end that is known from elsewhere. */
MUSTER_API void muster_control_note_end(muster_control *control, int32_t member);

/* Each of the three failures ends the collectives. They differ in the messages that they end. */
enum muster_scope { MUSTER_FAILS_COLLECTIVES, MUSTER_FAILS_MEMBER, MUSTER_FAILS_ALL, MUSTER_DOOMS };

typedef struct {
  uint64_t comm;
  uint64_t from; /* the first engine call that cannot complete */
  int32_t scope;
  int32_t member; /* whose messages fail, for MUSTER_FAILS_MEMBER */
} muster_notice;

/* Fails every collective that this rank has not completed, on all ranks, and tells them the cause. */
MUSTER_API void muster_control_fail(muster_control *control, uint64_t comm, int32_t scope, const void *cause,
                                    uint32_t bytes);

/* ---- Communicators ---- */

typedef struct muster_comm muster_comm;

/* An id is its first member, shifted past a number that this member has given to no other. */
enum { MUSTER_ROOT_COMM = 0, MUSTER_COMM_SERIAL_BITS = 24 };

typedef struct {
  uint64_t id;
  int32_t rank;
  int32_t size;
  const int32_t *members;
  /* Ranks with the same entry share memory; entries count up from 0 in order of first appearance. */
  const int32_t *hosts;
  uint64_t segment_offset; /* of muster_segment_bytes that no other communicator has had, the same on all of the host */
  int32_t crowded;
  muster_tuning tuning;
} muster_comm_plan;

MUSTER_API uint64_t muster_segment_bytes(int32_t members);
MUSTER_API muster_comm *muster_comm_create(muster_control *control, const muster_comm_plan *plan, int32_t *error);
/* Leaves it, and has every call of this rank end with MUSTER_FAULT_CLOSED. */
MUSTER_API void muster_comm_leave(muster_comm *comm);
/* Once it has been left, and the agent's own requests have ended. */
MUSTER_API void muster_comm_free(muster_comm *comm);
/* The collectives that this rank has begun. */
MUSTER_API uint64_t muster_comm_calls(muster_comm *comm);
/* The fault with which a driver has failed the world on this rank, or null. */
MUSTER_API const muster_fault *muster_comm_fault(muster_comm *comm);
/* From now on not even a message that has arrived is received. */
MUSTER_API void muster_comm_meet_failure(muster_comm *comm);
/* Copies the clients' oldest call that is under way, and their last that has ended. Times become ages, or -1 for none.
 */
MUSTER_API void muster_comm_activity(muster_comm *comm, muster_activity *doing, muster_activity *last);
MUSTER_API uint32_t muster_comm_take_ticket(muster_comm *comm);

/* ---- The agent's own requests ---- */

MUSTER_API void muster_call_set_text(muster_call *call, const char *name, uint64_t name_bytes, const char *detail,
                                     uint64_t detail_bytes);
/* Null if there is no memory. A request may be used for one call after another. */
MUSTER_API muster_arguments *muster_request_new(void);
MUSTER_API void muster_request_free(muster_arguments *request);
/* Each returns the status. After MUSTER_DETACHED, MUSTER_EVENT_SETTLED follows with that id. */
MUSTER_API uint32_t muster_request_start(muster_comm *comm, muster_arguments *request, int32_t id);
MUSTER_API uint32_t muster_request_resume(muster_arguments *request);
/* Ends a paused request. */
MUSTER_API uint32_t muster_request_cancel(muster_arguments *request);
/* Has a detached request settle soon. If it has paused by then, it must still be cancelled or resumed. */
MUSTER_API void muster_request_interrupt(muster_arguments *request);
/* Makes the same collective so many times over on a thread of its own, and leaves the nanoseconds in `timeout`. */
MUSTER_API uint32_t muster_request_time(muster_comm *comm, muster_arguments *request, int32_t id, uint32_t repeats);

/* ---- Clients: the other processes that drive a communicator ---- */

enum muster_topic {
  MUSTER_ASK_WORDS, /* for `fault` */
  MUSTER_ASK_SPLIT, /* text: the colour, or none for no part; `fault.call`: its name; answer: the part's, or empty */
  MUSTER_ASK_FREE,
  MUSTER_ASK_ABORT,   /* text: the message */
  MUSTER_ASK_REGROUP, /* key: the least size; answer: the successor's name */
  MUSTER_ASK_LOST     /* key: how many to skip; answer: some of them as ranks, and "COUNT IS_REPLACEMENT" */
};

typedef struct {
  int32_t topic;
  int32_t key;
  int64_t timeout;
  muster_fault fault;
} muster_question;

/* Returns the client's id, and in `channel` the socket to give it, which the caller must close. */
MUSTER_API int32_t muster_comm_add_client(muster_comm *comm, int32_t *channel);
/* `status` is 0 or an error's exit status. */
MUSTER_API void muster_control_answer_client(muster_control *control, int32_t client, int32_t id, int32_t status,
                                             const int32_t *ranks, uint32_t rank_count, const char *text,
                                             uint32_t text_bytes);
MUSTER_API int32_t muster_send_with_files(int32_t socket, const void *data, uint32_t bytes, const int32_t *files,
                                          int32_t count);

/* ---- Memory that JavaScript cannot hold: mapped files, and anything past 4 GiB. ---- */

MUSTER_API int32_t muster_memory_file(void);
MUSTER_API void *muster_map(int32_t file, uint64_t bytes, int32_t writable, int32_t *error);
MUSTER_API void muster_unmap(void *address, uint64_t bytes);
enum muster_lock { MUSTER_UNLOCK, MUSTER_LOCK_EXCLUSIVE, MUSTER_LOCK_SHARED, MUSTER_LOCK_TEST };
/* Takes or drops an advisory lock, or tests for any; -EAGAIN if another process's is in the way. */
MUSTER_API int32_t muster_lock_range(int32_t file, uint64_t offset, uint64_t bytes, int32_t action);
/* Gives a file its blocks now, so that a full disk is found before any page is written. */
MUSTER_API int32_t muster_reserve(int32_t file, uint64_t bytes);
/* As realloc; no bytes frees. */
MUSTER_API void *muster_resize(void *address, uint64_t bytes);
/* As memcpy, but -EFAULT where a mapped file has been cut short. */
MUSTER_API int32_t muster_copy(void *target, const void *source, uint64_t bytes);

/* ---- Files that are staged ---- */

/* The last two hold the bits of a uint64_t. */
enum muster_stat_field {
  MUSTER_STAT_ERROR,
  MUSTER_STAT_MODE,
  MUSTER_STAT_OWNER,
  MUSTER_STAT_LINKS,
  MUSTER_STAT_SIZE,
  MUSTER_STAT_BLOCKS,
  MUSTER_STAT_SECONDS,
  MUSTER_STAT_NANOSECONDS,
  MUSTER_STAT_CHANGE_NANOSECONDS,
  MUSTER_STAT_DEVICE,
  MUSTER_STAT_INODE,
  MUSTER_STAT_FIELDS
};
/* As lstat, for `count` paths that lie end to end. Each gets MUSTER_STAT_FIELDS fields, of which the first is 0 or an
 * errno. */
MUSTER_API void muster_stat_paths(const char *paths, uint32_t count, double *fields);
/* It does not follow a symbolic link. */
MUSTER_API int32_t muster_set_modified(const char *path, int64_t seconds, int32_t nanoseconds);
/* Returns 1, and in `range` the start and end of the first data from `offset` on; or 0 if there is none. */
MUSTER_API int32_t muster_next_data(int32_t file, int64_t offset, double *range);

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
 * `descriptors` is the child's soft limit on them, or 0 for this process's. */
MUSTER_API int32_t muster_spawn(const char *path, char *strings, int32_t arguments, int32_t variables,
                                const int32_t stdio[3], int32_t supervisor, int32_t descriptors);
/* A child that has ended, without reaping it: its pid, 0 if none has, or -ECHILD if there are no children. */
MUSTER_API int32_t muster_ended_child(void);
/* The child's exit status, or 256 plus the signal that killed it. */
MUSTER_API int32_t muster_reap(int32_t pid);
MUSTER_API int32_t muster_shares_group(int32_t pid);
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

/* What a slot of `muster map` answers with. An end holds a status, the errno of a task that did not start, and flags.
 */
enum { MUSTER_TASK_OUTPUT, MUSTER_TASK_ERRORS, MUSTER_TASK_END };
enum { MUSTER_TASK_OVERDUE = 1, MUSTER_TASK_INTERRUPTED = 2, MUSTER_TASK_LEFT_PROCESSES = 4 };
/* The whole of such a slot's process, which ffi/prelude.c calls. Returns its exit status. */
MUSTER_API int32_t muster_task_slot(void);

/* For this process's TCP sockets on a port: queue as many connections as the system allows; leave no TIME_WAIT. */
MUSTER_API void muster_port_widen_queue(int32_t port);
MUSTER_API void muster_port_reset_on_close(int32_t port);

#endif
