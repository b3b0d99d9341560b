/* SipHash-2-4, a message authentication code for short inputs. It signs handshakes and hashes
 * network addresses. The functions keep no state. */
#pragma once

#include "util/compiler.h"

enum { SIPHASH_KEY_SIZE = 16 };

uint64_t siphash(const uint8_t key[SIPHASH_KEY_SIZE], const void *message, size_t size);

/* SipHash with an all-zero key, as a plain hash function. */
static inline uint64_t siphash_unkeyed(const void *message, size_t size)
{
    return siphash((const uint8_t[SIPHASH_KEY_SIZE]){0}, message, size);
}
