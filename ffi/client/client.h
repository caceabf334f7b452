/*
 * A user's process as a driver of one communicator. The C interface and the Python extension are built on this, and on
 * the requests of comm.h. Nothing here prints, exits or handles a signal. One thread listens to all of a process's
 * channels.
 */
#ifndef MUSTER_CLIENT_H
#define MUSTER_CLIENT_H

#include "client/channel.h"
#include "comm/comm.h"

/* The exit statuses of the kinds of error. */
enum { STATUS_SYSTEM = 1, STATUS_USAGE, STATUS_TIMEOUT, STATUS_PEER_LOST, STATUS_MISMATCH };

/* What the agent says. With a status of 0 the text is a result, and otherwise an error's message. */
typedef struct {
  int32_t status;
  uint32_t rank_count;
  int32_t ranks[PACKET_RANKS];
  char text[PACKET_TEXT_BYTES + 1];
} answer;

typedef struct question question;

typedef struct client {
  LIST_ENTRY(client) chain;
  /*
   * Null in a forked child, which has neither the memory nor the links, and must leave its parent's requests alone. It
   * may close this client, and connect again with its `path` and `world`.
   */
  comm *comm;
  char *path;
  char *world;     /* its name, also if it was asked for as the default */
  int64_t timeout; /* the agent's default, in nanoseconds, or negative for none */
  int channel;
  bool has_ended; /* the channel */
  bool is_closing;
  _Atomic bool has_reported_failure;
  int32_t questions_asked;
  LIST_HEAD(, question) questions;
} client;

/*
 * Waits for the world, "" being the default, to form: for up to `patience` nanoseconds, unless that is negative. Null
 * if it cannot be had, with the reason in `refusal`.
 */
client *client_connect(const char *path, const char *world, int64_t patience, answer *refusal);
/* Ends every wait for a split or a regroup, now and later, with STATUS_USAGE. */
void client_begin_closing(client *client);
/* No request may be under way, and no thread in a call with this client. The rank stays in the world. */
void client_close(client *client);

/*
 * Asks the agent, and waits for up to `patience` nanoseconds, or for ever if that is negative. Returns the status,
 * which is an error's if the agent has ended or does not answer. `text` is at most PACKET_TEXT_BYTES long.
 */
int32_t client_ask(client *client, const muster_question *asked, const char *text, size_t text_bytes, int64_t patience,
                   answer *answer);
/*
 * Words a request's fault, and returns its status. It must follow every request that ends with MUSTER_FAULTED, but for
 * a cancelled recv, and soon: it is what has the agent tell the other ranks. It ends within a second of the request's
 * timeout or cancellation.
 */
int32_t client_explain(client *client, const request *request, answer *answer);
/* Has the agent tell the other ranks, if a request has failed the world and may not be explained soon. It never waits.
 */
void client_report_failure(client *client);
/* Says whom a request waits for, after so many nanoseconds. Returns false if the agent does not answer. */
bool client_describe_wait(client *client, const request *request, int64_t waited, answer *answer);

#endif
