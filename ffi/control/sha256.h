/* HMAC-SHA-256 (FIPS 180-4, RFC 2104). The library links to nothing but libc, so that one file runs on any node. */
#ifndef MUSTER_SHA256_H
#define MUSTER_SHA256_H

#include "os/base.h"

enum { DIGEST_BYTES = 32 };

void hmac_sha256(const uint8_t key[MUSTER_KEY_BYTES], const void *message, size_t bytes, uint8_t digest[DIGEST_BYTES]);

#endif
