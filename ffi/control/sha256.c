#include "control/sha256.h"

#include <string.h>

enum { BLOCK_BYTES = 64 };

/* The first 32 bits of the fractions of the first primes' cube roots, and of their square roots. */
static const uint32_t round_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};
static const uint32_t initial_state[8] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                          0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};

static uint32_t rotate(uint32_t word, int bits) {
  return word >> bits | word << (32 - bits);
}

static void compress(uint32_t state[8], const uint8_t block[BLOCK_BYTES]) {
  uint32_t words[64];
  uint32_t v[8];
  memcpy(words, block, BLOCK_BYTES);
  memcpy(v, state, sizeof v);
  for (int round = 0; round < 64; round++) {
    if (round < 16) {
      words[round] = __builtin_bswap32(words[round]);
    } else {
      uint32_t far = words[round - 15];
      uint32_t near = words[round - 2];
      words[round] = words[round - 16] + (rotate(far, 7) ^ rotate(far, 18) ^ far >> 3) + words[round - 7] +
                     (rotate(near, 17) ^ rotate(near, 19) ^ near >> 10);
    }
    uint32_t choice = (v[4] & v[5]) ^ (~v[4] & v[6]);
    uint32_t majority = (v[0] & v[1]) ^ (v[0] & v[2]) ^ (v[1] & v[2]);
    uint32_t carried =
        v[7] + (rotate(v[4], 6) ^ rotate(v[4], 11) ^ rotate(v[4], 25)) + choice + round_constants[round] + words[round];
    memmove(v + 1, v, 7 * sizeof *v);
    v[4] += carried;
    v[0] = carried + (rotate(v[1], 2) ^ rotate(v[1], 13) ^ rotate(v[1], 22)) + majority;
  }
  for (int index = 0; index < 8; index++) state[index] += v[index];
}

/* The hash of the padded key followed by the message, which is both halves of an HMAC. */
static void keyed_hash(const uint8_t *key, uint8_t pad, const uint8_t *message, size_t bytes, uint8_t *digest) {
  uint32_t state[8];
  uint8_t blocks[2 * BLOCK_BYTES] = {0};
  memcpy(state, initial_state, sizeof state);
  for (int index = 0; index < BLOCK_BYTES; index++) blocks[index] = (index < MUSTER_KEY_BYTES ? key[index] : 0) ^ pad;
  compress(state, blocks);

  size_t rest = bytes % BLOCK_BYTES;
  for (size_t done = 0; done < bytes - rest; done += BLOCK_BYTES) compress(state, message + done);
  uint64_t bits = __builtin_bswap64((BLOCK_BYTES + bytes) * 8);
  size_t end = rest + 1 + sizeof bits > BLOCK_BYTES ? 2 * BLOCK_BYTES : BLOCK_BYTES;
  memset(blocks, 0, sizeof blocks);
  memcpy(blocks, message + bytes - rest, rest);
  blocks[rest] = 0x80;
  memcpy(blocks + end - sizeof bits, &bits, sizeof bits);
  for (size_t done = 0; done < end; done += BLOCK_BYTES) compress(state, blocks + done);

  for (int index = 0; index < 8; index++) state[index] = __builtin_bswap32(state[index]);
  memcpy(digest, state, DIGEST_BYTES);
}

void hmac_sha256(const uint8_t key[MUSTER_KEY_BYTES], const void *message, size_t bytes, uint8_t digest[DIGEST_BYTES]) {
  uint8_t inner[DIGEST_BYTES];
  keyed_hash(key, 0x36, message, bytes, inner);
  keyed_hash(key, 0x5c, inner, sizeof inner, digest);
}
