/* Reads a key and then a message, and prints the HMAC of each of the message's beginnings, the empty one first. */
#include "control/sha256.h"

#include <stdio.h>

int main(void) {
  uint8_t input[4096];
  uint8_t digest[DIGEST_BYTES];
  size_t length = fread(input, 1, sizeof input, stdin);
  for (size_t bytes = 0; MUSTER_KEY_BYTES + bytes <= length; bytes++) {
    hmac_sha256(input, input + MUSTER_KEY_BYTES, bytes, digest);
    for (int index = 0; index < DIGEST_BYTES; index++) printf("%02x", digest[index]);
    putchar('\n');
  }
  return 0;
}
