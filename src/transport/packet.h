/* The packet: the unit that transports deliver, in order, from a VCI of one process to the same VCI
 * of another. It is a 64-byte header and `length` bytes of payload. The pt2pt protocol defines the
 * meaning of the fields. */
#pragma once

#include "cpu/copy.h"
#include "transport/shm/bounce_buffer.h"

enum { VCI_COUNT = 8, PACKET_INLINE_BYTES = MAX_SMALL_COPY_BYTES };

enum packet_kind {
    PACKET_OPEN_FASTBOX,    /* shm only: the sender switches to fastbox `send_handle` */
    PACKET_EAGER,           /* a whole message */
    PACKET_EAGER_SYNC,      /* a whole message that fits inline and needs a CTS */
    PACKET_EAGER_THROTTLED, /* a whole message, whose CTS comes at a match or when congestion ends
                             */
    PACKET_RTS,             /* request to send; may carry the first bytes as payload */
    PACKET_CTS,             /* clear to send: a receive matched, up to `cts.end` */
    PACKET_DATA,            /* the next fragment of a rendezvous message */
    PACKET_FIN,             /* the receiver fetched the rest by CMA or GPU IPC */
    PACKET_CANCEL,          /* drop the message if it is still unmatched */
    PACKET_CANCEL_ACK,      /* the message was dropped */
    PACKET_CANCEL_NACK,     /* the message had already been matched */
    PACKET_REVOKE,          /* the envelope's communicator is revoked */
    PACKET_CLOSE_QUERY,     /* reply once this context is closed */
    PACKET_CLOSE_REPLY,     /* the context is closed */
    PACKET_GPU_IPC_HANDLE,  /* replaces DATA: the payload is a GPU IPC handle */
    PACKET_GPU_ERROR,       /* replaces DATA: reading the rest from the GPU failed */
    PACKET_KIND_COUNT
};

struct envelope {
    uint64_t context;
    int source, tag; /* may be wildcards in a receive */
};

/* Copies field by field, as all fast paths do: a load that spans several recent stores fails store
 * forwarding, and so waits for every earlier store to a shared cache line. */
ALWAYS_INLINE void envelope_copy(struct envelope *destination, const struct envelope *source)
{
    destination->context = source->context;
    destination->source = source->source;
    destination->tag = source->tag;
}

/* One cache line, so that a short message reaches its receiver with a single cache miss. */
struct packet {
    _Atomic uint8_t sequence_flag; /* written last, by ring_publish() */
    uint8_t kind;
    struct bounce_range bounce_range; /* may hold the payload; unset if it is inline */
    uint32_t length;
    int32_t sender;       /* the sender's rank in its job */
    uint32_t send_handle; /* the sender's request */
    union {
        struct envelope envelope;
        uint64_t receive_handle; /* in CTS, FIN and non-speculative DATA */
    };
    union {
        char bytes[PACKET_INLINE_BYTES]; /* inline payload */
        struct {
            int64_t size;
            uint64_t address; /* for CMA; 0 unless the send buffer is contiguous */
        } rts;
        struct {
            int64_t start, end; /* `start` is 0 if the speculative data was dropped */
        } cts;
        bool needs_reply; /* in CANCEL */
    };
};

_Static_assert(sizeof(struct packet) == CACHE_LINE, "a packet header must fill one cache line");
