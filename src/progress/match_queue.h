/* Message matching: the posted receive queue and the unexpected message queue. The VCI lock
 * protects both.
 *
 * Both are lists in arrival order, which is fastest while matches are near the head. A long search
 * moves the entries that it skips into hash bins, so no arrival order makes matching quadratic. */
#pragma once

#include "transport/packet.h"
#include "util/list.h"

#include <mpi.h>

/* A pattern says which of source and tag are wildcards; 0 means neither. A lookup of an unexpected
 * message is by pattern or, for a cancellation, by send handle. */
enum { PATTERN_COUNT = 4, LOOKUP_BY_HANDLE = PATTERN_COUNT, LOOKUP_COUNT };

/* Unlike a `struct hash_table`, it keeps equal keys in order and removes them in constant time. */
struct match_bins {
    struct list *heads;
    size_t capacity, count;
};

struct posted_entry {
    struct list node;
    struct envelope envelope;
    uint64_t sequence; /* 0 until it is moved to a bin */
};

struct posted_queue {
    struct list unbinned; /* all newer than the binned entries */
    struct match_bins bins;
    size_t binned_counts[PATTERN_COUNT];
    uint64_t last_sequence;
};

/* A message that arrived before its receive. Millions may be stored, so it is kept small: with an
 * inline payload it takes 104 bytes. */
struct unexpected_message {
    struct list node;
    struct envelope envelope;
    struct list bin_node;                /* for lookup 0; `next` is NULL until it is binned */
    struct extra_bin_nodes *extra_nodes; /* for the other lookups; allocated on first use */
    uint32_t send_handle;
    signed peer : 28;
    unsigned kind : 4; /* PACKET_EAGER to PACKET_RTS */
    int64_t size;
    union {
        char payload[PACKET_INLINE_BYTES]; /* a longer one extends past the struct */
        uint64_t address;                  /* of an RTS, which has no payload */
        struct unexpected_message *next_free;
    };
};

/* Messages are binned for a pattern only after a long search with that pattern. */
struct unexpected_queue {
    struct list entries;
    int64_t index_bytes; /* estimated memory of `bins` and the messages' `extra_nodes` */
    struct list *last_binned[LOOKUP_COUNT];
    struct match_bins bins[LOOKUP_COUNT];
};

static inline bool envelope_matches(const struct envelope *match_pattern,
                                    const struct envelope *message)
{
    return match_pattern->context == message->context &&
           (match_pattern->source == message->source || match_pattern->source == MPI_ANY_SOURCE) &&
           (match_pattern->tag == message->tag || match_pattern->tag == MPI_ANY_TAG);
}

void posted_queue_init(struct posted_queue *queue);
void posted_queue_destroy(struct posted_queue *queue);
void posted_queue_remove(struct posted_queue *queue, struct posted_entry *receive);
struct posted_entry *posted_queue_search(struct posted_queue *queue,
                                         const struct envelope *message);

static inline bool posted_queue_is_empty(const struct posted_queue *queue)
{
    return list_is_empty(&queue->unbinned) && queue->bins.count == 0;
}

static inline void posted_queue_add(struct posted_queue *queue, struct posted_entry *receive)
{
    receive->sequence = 0;
    list_append(&queue->unbinned, &receive->node);
}

/* Removes and returns the oldest receive that matches `message`, or NULL. */
ALWAYS_INLINE struct posted_entry *posted_queue_match(struct posted_queue *queue,
                                                      const struct envelope *message)
{
    struct posted_entry *first = CONTAINER_OF(queue->unbinned.next, struct posted_entry, node);
    if (unlikely(queue->bins.count > 0 || list_is_empty(&queue->unbinned) ||
                 !envelope_matches(&first->envelope, message)))
        return posted_queue_search(queue, message);
    list_remove(&first->node);
    return first;
}

void unexpected_queue_init(struct unexpected_queue *queue);

/* Frees the remaining messages, and leaves `queue` empty. */
void unexpected_queue_clear(struct unexpected_queue *queue);
void unexpected_queue_add(struct unexpected_queue *queue, struct unexpected_message *message);
void unexpected_queue_remove(struct unexpected_queue *queue, struct unexpected_message *message);
struct unexpected_message *unexpected_queue_search(struct unexpected_queue *queue,
                                                   const struct envelope *match_pattern);

/* Returns the newest message with this `envelope` and `send_handle`, since handles are reused. */
struct unexpected_message *unexpected_queue_find_by_handle(struct unexpected_queue *queue,
                                                           const struct envelope *envelope,
                                                           uint32_t send_handle);

/* Returns the oldest message that matches `match_pattern`, or NULL. */
static inline struct unexpected_message *unexpected_queue_find(struct unexpected_queue *queue,
                                                               const struct envelope *match_pattern)
{
    return list_is_empty(&queue->entries) ? NULL : unexpected_queue_search(queue, match_pattern);
}
