/* What passes between a client and its agent, a packet at a time. Both run the same library, so it has no version. */
#ifndef MUSTER_CHANNEL_H
#define MUSTER_CHANNEL_H

#include "os/base.h"

typedef enum {
  PACKET_WELCOME,  /* to the client, first; number: its place in the page; `ranks` files: the page, the doorbell, the
                      segment */
  PACKET_WANT,     /* from the client; number: a want */
  PACKET_LINK,     /* to the client; number: a want; file: the socket */
  PACKET_QUESTION, /* from the client; number: for the answer; then a muster_question, and text */
  PACKET_ANSWER    /* to the client; then `ranks` ranks, and text */
} packet_type;

enum { PACKET_RANKS = 4096, PACKET_TEXT_BYTES = 16 * 1024 };

typedef struct {
  int32_t type;
  int32_t number;
  union {
    int32_t rank;
    int32_t status;
  };
  uint32_t ranks;
} packet_head;

typedef struct {
  packet_head head;
  char body[PACKET_RANKS * sizeof(int32_t) + PACKET_TEXT_BYTES];
} packet;

#endif
