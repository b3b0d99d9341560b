/* Mutual authentication of a byte stream, for network connections and for ports.
 *
 * The two ends send messages alternately, the client first. Each message is signed with a shared
 * key, over the step number, the channel binding and the previous message's nonce. So the key is
 * never sent, and no message after the first can be replayed. Several streams may authenticate, of
 * which one end selects one. The caller owns the stream and does all I/O. */
#pragma once

#include "transport/peer.h"
#include "util/siphash.h"

enum {
    HANDSHAKE_COMMIT_STEP = 2, /* after this step the peer may select the stream, so keep it open */
    HANDSHAKE_SELECT_STEP = 3  /* the selecting end's first message from here on is the last */
};

struct handshake_message {
    uint32_t protocol_version;
    uint32_t is_refusal; /* the source has detached from the destination, a dynamic peer */
    struct peer_name source, destination; /* zero for a port */
    uint64_t nonce, signature;
};

/* Starts as zeros, except for `channel_binding`. */
struct handshake {
    uint64_t channel_binding; /* a property of the stream on which both ends must agree */
    int step;                 /* messages exchanged so far */
    uint64_t last_nonce;
    struct handshake_message received;
    int64_t received_bytes;
};

/* Fills in the version, nonce and signature of `message`, for the current step. */
void handshake_sign(const struct handshake *handshake, const uint8_t key[SIPHASH_KEY_SIZE],
                    struct handshake_message *message);

/* Whether `handshake->received`, which must be complete, is authentic for the current step. */
bool handshake_verify(const struct handshake *handshake, const uint8_t key[SIPHASH_KEY_SIZE]);

/* Ends the current step, after `message` has been written or verified. */
void handshake_advance(struct handshake *handshake, const struct handshake_message *message);

/* The size and destination of the next read. The caller adds its result to `received_bytes`. */
static inline int64_t handshake_get_missing_bytes(const struct handshake *handshake)
{
    return (int64_t)sizeof handshake->received - handshake->received_bytes;
}

static inline char *handshake_get_read_buffer(struct handshake *handshake)
{
    return (char *)&handshake->received + handshake->received_bytes;
}
