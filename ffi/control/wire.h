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

/* Of the handshake and of questions. Ranks compare the version of all else as they form, where both can be told. */
enum { WIRE_VERSION = 1, NONCE_BYTES = 16 };

#define LETTER_CHUNK_BYTES (256 * KIB)
#define MESSAGE_BYTES (64 * MIB)

typedef enum { FOR_QUESTION, FOR_CONTROL, FOR_DATA, FOR_SEGMENT, PURPOSES } purpose;

typedef struct {
  char magic[6];
  uint16_t version;
} greeting;

typedef struct {
  greeting greeting;
  uint32_t purpose;
  int32_t rank;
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
  FRAME_LOSS,    /* number: the first call that cannot complete; payload: a muster_loss */
  FRAME_FAILURE, /* number: the first call that fails; payload: the cause */
  FRAME_OFFER,   /* number: a letter's id; payload: a letter_offer */
  FRAME_GRANT,   /* there is room for that letter */
  FRAME_CHUNK,   /* its next bytes */
  FRAME_STORED,  /* all of it has arrived */
  FRAME_MESSAGE, /* a question, or its answer */
  FRAME_TYPES
} frame_type;

typedef struct {
  uint32_t type;
  uint32_t bytes;
  uint64_t number;
} frame;

typedef struct {
  uint64_t bytes;
  uint32_t tag;
  uint32_t form;
} letter_offer;

/* Whether a link with this purpose may carry a frame of that type and length. */
bool frame_is_valid(const frame *frame, purpose purpose);

#endif
