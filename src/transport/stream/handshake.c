#include "transport/stream/handshake.h"

#include "os/process/process.h"

/* Increment it whenever the format of handshake messages or packets changes. */
enum { PROTOCOL_VERSION = 0x54750004 };

static uint64_t compute_signature(const struct handshake *handshake,
                                  const uint8_t key[SIPHASH_KEY_SIZE],
                                  const struct handshake_message *message)
{
    struct {
        uint64_t channel_binding, step, last_nonce;
        struct handshake_message message;
    } input = {handshake->channel_binding, handshake->step, handshake->last_nonce, *message};
    return siphash(key, &input, sizeof input - sizeof message->signature);
}

void handshake_sign(const struct handshake *handshake, const uint8_t key[SIPHASH_KEY_SIZE],
                    struct handshake_message *message)
{
    message->protocol_version = PROTOCOL_VERSION;
    random_fill(&message->nonce, sizeof message->nonce);
    message->signature = compute_signature(handshake, key, message);
}

bool handshake_verify(const struct handshake *handshake, const uint8_t key[SIPHASH_KEY_SIZE])
{
    return handshake->received.protocol_version == PROTOCOL_VERSION &&
           handshake->received.signature == compute_signature(handshake, key, &handshake->received);
}

void handshake_advance(struct handshake *handshake, const struct handshake_message *message)
{
    handshake->step++;
    handshake->last_nonce = message->nonce;
    handshake->received_bytes = 0;
}
