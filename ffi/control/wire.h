/*
 * What crosses a link, in little-endian order, and its decoding. Nothing here touches a socket.
 *
 * The handshake has four messages: hello, challenge, proof, welcome. Both proofs cover both sides' nonces, so a
 * recording is of no use. The dialer proves itself first, so a stranger learns nothing to guess the key from. And since
 * the listener speaks last, a dialer that has a link knows that the listener has it too.
 */
#ifndef MUSTER_WIRE_H
#define MUSTER_WIRE_H

#include "control/sha256.h"

/*
 * Of the handshake and of questions, which must stay as they are for ranks of two releases to tell each other so. Ranks
 * compare the version of all else as they form.
 */
enum { WIRE_VERSION = 1, NONCE_BYTES = 16 };

#define FRAME_BYTES (64 * MIB)

typedef enum { FOR_QUESTION, FOR_CONTROL, FOR_DATA, FOR_SEGMENT, FOR_MESSAGES, PURPOSES } purpose;

typedef struct {
  char magic[6];
  uint16_t version;
} greeting;

typedef struct {
  greeting greeting;
  uint32_t purpose : 8;
  /* The rest of these, which a question leaves unread, are the dialer and the two parts of a communicator's id. */
  uint32_t comm_serial : MUSTER_COMM_SERIAL_BITS;
  uint16_t member;
  uint16_t comm_founder;
  uint8_t instance[MUSTER_INSTANCE_BYTES]; /* the listener that the dialer wants */
  uint8_t nonce[NONCE_BYTES];
} hello;

typedef struct {
  greeting greeting;
  uint32_t refused;
  uint8_t nonce[NONCE_BYTES];
} challenge;

typedef struct {
  uint32_t refused;
  uint8_t digest[DIGEST_BYTES];
} proof;

typedef struct {
  char side;
  char unused[3];
  hello hello;
  challenge challenge;
} transcript;

typedef enum { DIALER = 'd', LISTENER = 'l' } side;

greeting own_greeting(void);
/* Judges as much of a greeting as has come: 0 so far, ESRCH if it is not muster's, EPROTO for another version. */
int check_greeting(const void *data, size_t bytes);
/* 0, or ESRCH if the hello is not for this listener. */
int check_hello(const hello *hello, const uint8_t *instance, int32_t size);
proof make_proof(const uint8_t *key, transcript *transcript, side side);
bool check_proof(const uint8_t *key, transcript *transcript, side side, const proof *given);

/* After the handshake, control and question links carry frames. */
typedef enum {
  FRAME_BEAT,
  FRAME_LOSS,      /* payload: a muster_loss */
  FRAME_NOTICE,    /* payload: a muster_notice, and then a muster_loss or a cause */
  FRAME_WATCH,     /* number: a communicator, of whose doom and freeing the sender wants to be told */
  FRAME_OPEN_RING, /* the same, and the sender is about to write to its ring */
  FRAME_RING_OPEN,
  FRAME_FREED,
  FRAME_MESSAGE, /* a question, or its answer */
  FRAME_MAIL,    /* number: a communicator */
  FRAME_TYPES
} frame_type;

typedef struct {
  uint32_t type;
  uint32_t bytes;
  uint64_t number;
} frame;

bool loss_is_valid(const muster_loss *loss, int32_t size);
/* Whether a link with this purpose may carry a frame of that type and length. */
bool frame_is_valid(const frame *frame, purpose purpose);

#endif
