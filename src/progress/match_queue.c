#include "progress/match_queue.h"

#include "core/cvar.h"
#include "util/memory.h"

#include <stdlib.h>

enum { ANY_SOURCE_BIT = 1, ANY_TAG_BIT = 2, MIN_BIN_COUNT = 64 };

/* From this capacity on a table grows by 2 at load factor 1, not by 4 at 0.5, to save memory. */
enum { LARGE_BIN_COUNT = 64 * KiB };

static int get_wildcard_pattern(const struct envelope *match_pattern)
{
    return (match_pattern->source == MPI_ANY_SOURCE ? ANY_SOURCE_BIT : 0) |
           (match_pattern->tag == MPI_ANY_TAG ? ANY_TAG_BIT : 0);
}

/* Returns the envelope that a receive with wildcard `pattern` would need to match `message`. */
static struct envelope make_pattern_key(const struct envelope *message, int pattern)
{
    return (struct envelope){message->context,
                             pattern & ANY_SOURCE_BIT ? MPI_ANY_SOURCE : message->source,
                             pattern & ANY_TAG_BIT ? MPI_ANY_TAG : message->tag};
}

/* A bin keeps insertion order. Fibonacci hashing spreads consecutive tags or sources evenly, so a
 * search rarely visits a second node. */
static struct list *get_bin(const struct match_bins *bins, struct envelope key)
{
    uint64_t bits = key.context + (uint64_t)(uint32_t)key.source * 0x2545f491 + (uint32_t)key.tag;
    return &bins->heads[bits * 0x9e3779b97f4a7c15 >> (64 - __builtin_ctzll(bins->capacity))];
}

typedef struct envelope key_function(struct list *node, int pattern);

static void bins_grow(struct match_bins *bins, key_function *key, int pattern)
{
    struct match_bins old = *bins;
    bins->capacity =
        max64(MIN_BIN_COUNT, (old.capacity < LARGE_BIN_COUNT ? 4 : 2) * (int64_t)old.capacity);
    bins->heads = allocate(bins->capacity, sizeof *bins->heads);
    for (size_t i = 0; i < bins->capacity; i++)
        list_init(&bins->heads[i]);
    for (size_t i = 0; i < old.capacity; i++)
        list_for_each (node, &old.heads[i])
            list_append(get_bin(bins, key(node, pattern)), node);
    free(old.heads);
}

ALWAYS_INLINE void bins_add(struct match_bins *bins, struct list *node, key_function *key,
                            int pattern)
{
    if (bins->count++ == (bins->capacity < LARGE_BIN_COUNT ? bins->capacity / 2 : bins->capacity))
        bins_grow(bins, key, pattern);
    list_append(get_bin(bins, key(node, pattern)), node);
}

ALWAYS_INLINE struct list *bins_find(const struct match_bins *bins, struct envelope match_pattern,
                                     key_function *key, int pattern)
{
    struct list *bin = get_bin(bins, match_pattern);
    list_for_each (node, bin) {
        struct envelope node_key = key(node, pattern);
        if (node_key.tag == match_pattern.tag && node_key.source == match_pattern.source &&
            node_key.context == match_pattern.context)
            return node;
    }
    return NULL;
}

static struct posted_entry *node_to_posted(struct list *node)
{
    return CONTAINER_OF(node, struct posted_entry, node);
}

static struct envelope get_posted_key(struct list *node, int pattern)
{
    (void)pattern;
    return node_to_posted(node)->envelope;
}

void posted_queue_init(struct posted_queue *queue)
{
    *queue = (struct posted_queue){0};
    list_init(&queue->unbinned);
}

void posted_queue_destroy(struct posted_queue *queue) { free(queue->bins.heads); }

void posted_queue_remove(struct posted_queue *queue, struct posted_entry *receive)
{
    list_remove(&receive->node);
    if (receive->sequence) {
        queue->bins.count--;
        queue->binned_counts[get_wildcard_pattern(&receive->envelope)]--;
    }
}

static struct posted_entry *find_oldest_binned(struct posted_queue *queue,
                                               const struct envelope *message)
{
    struct posted_entry *oldest = NULL;
#pragma GCC unroll 4
    for (int pattern = 0; pattern < PATTERN_COUNT; pattern++) {
        if (queue->binned_counts[pattern] == 0)
            continue;
        struct list *node =
            bins_find(&queue->bins, make_pattern_key(message, pattern), get_posted_key, 0);
        if (node && (!oldest || node_to_posted(node)->sequence < oldest->sequence))
            oldest = node_to_posted(node);
    }
    return oldest;
}

/* A long search moves the receives that it skipped into the bins, so later searches avoid them. */
static struct posted_entry *find_oldest_unbinned(struct posted_queue *queue,
                                                 const struct envelope *message)
{
    struct list *match = queue->unbinned.next;
    int skipped_count = 0;
    for (;
         match != &queue->unbinned && !envelope_matches(&node_to_posted(match)->envelope, message);
         skipped_count++)
        match = match->next;
    while (skipped_count > CVAR_VALUE(match_max_linear_search) && queue->unbinned.next != match) {
        struct posted_entry *receive = node_to_posted(queue->unbinned.next);
        list_remove(&receive->node);
        receive->sequence = ++queue->last_sequence;
        queue->binned_counts[get_wildcard_pattern(&receive->envelope)]++;
        bins_add(&queue->bins, &receive->node, get_posted_key, 0);
    }
    return match == &queue->unbinned ? NULL : node_to_posted(match);
}

struct posted_entry *posted_queue_search(struct posted_queue *queue, const struct envelope *message)
{
    struct posted_entry *receive = queue->bins.count ? find_oldest_binned(queue, message) : NULL;
    if (!receive)
        receive = find_oldest_unbinned(queue, message);
    if (receive)
        posted_queue_remove(queue, receive);
    return receive;
}

static struct unexpected_message *node_to_unexpected(struct list *node)
{
    return CONTAINER_OF(node, struct unexpected_message, node);
}

struct extra_bin_nodes {
    struct list nodes[LOOKUP_COUNT - 1]; /* for lookups from 1; `next` is NULL until binned */
    struct unexpected_message *message;
};

/* For `index_bytes`: a node's mean share of the bin heads, and a block with its malloc header. */
enum {
    BIN_HEAD_BYTES = 3 * sizeof(struct list) / 2,
    EXTRA_NODES_BYTES = sizeof(struct extra_bin_nodes) + sizeof(size_t)
};

static struct list *get_bin_node(struct unexpected_message *message, int lookup)
{
    return lookup ? &message->extra_nodes->nodes[lookup - 1] : &message->bin_node;
}

static struct unexpected_message *bin_node_to_unexpected(struct list *node, int lookup)
{
    return lookup ? CONTAINER_OF(node - (lookup - 1), struct extra_bin_nodes, nodes)->message
                  : CONTAINER_OF(node, struct unexpected_message, bin_node);
}

static struct envelope make_handle_key(const struct envelope *message, uint32_t send_handle)
{
    return (struct envelope){message->context + hash_mix64(send_handle), message->source,
                             message->tag};
}

static struct envelope get_unexpected_key(struct list *node, int lookup)
{
    const struct unexpected_message *message = bin_node_to_unexpected(node, lookup);
    return lookup == LOOKUP_BY_HANDLE ? make_handle_key(&message->envelope, message->send_handle)
                                      : make_pattern_key(&message->envelope, lookup);
}

void unexpected_queue_init(struct unexpected_queue *queue)
{
    *queue = (struct unexpected_queue){0};
    list_init(&queue->entries);
    for (int lookup = 0; lookup < LOOKUP_COUNT; lookup++)
        queue->last_binned[lookup] = &queue->entries;
}

void unexpected_queue_clear(struct unexpected_queue *queue)
{
    list_for_each (node, &queue->entries) {
        free(node_to_unexpected(node)->extra_nodes);
        free(node_to_unexpected(node));
    }
    for (int lookup = 0; lookup < LOOKUP_COUNT; lookup++)
        free(queue->bins[lookup].heads);
    unexpected_queue_init(queue);
}

void unexpected_queue_add(struct unexpected_queue *queue, struct unexpected_message *message)
{
    message->bin_node.next = NULL;
    message->extra_nodes = NULL;
    list_append(&queue->entries, &message->node);
}

ALWAYS_INLINE void remove_from_bin(struct unexpected_queue *queue,
                                   struct unexpected_message *message, int lookup)
{
    if (!get_bin_node(message, lookup)->next)
        return;
    list_remove(get_bin_node(message, lookup));
    queue->bins[lookup].count--;
    queue->index_bytes -= BIN_HEAD_BYTES;
    if (queue->last_binned[lookup] == &message->node)
        queue->last_binned[lookup] = message->node.previous;
}

void unexpected_queue_remove(struct unexpected_queue *queue, struct unexpected_message *message)
{
    remove_from_bin(queue, message, 0);
    list_remove(&message->node);
    if (unlikely(message->extra_nodes)) {
        for (int lookup = 1; lookup < LOOKUP_COUNT; lookup++)
            remove_from_bin(queue, message, lookup);
        queue->index_bytes -= EXTRA_NODES_BYTES;
        free(message->extra_nodes);
    }
}

ALWAYS_INLINE void bin_entries_before(struct unexpected_queue *queue, struct list *end, int lookup)
{
    for (struct list **last = &queue->last_binned[lookup]; (*last)->next != end;) {
        *last = (*last)->next;
        struct unexpected_message *message = node_to_unexpected(*last);
        if (lookup && !message->extra_nodes) {
            message->extra_nodes = allocate(1, sizeof *message->extra_nodes);
            message->extra_nodes->message = message;
            queue->index_bytes += EXTRA_NODES_BYTES;
        }
        queue->index_bytes += BIN_HEAD_BYTES;
        bins_add(&queue->bins[lookup], get_bin_node(message, lookup), get_unexpected_key, lookup);
    }
}

ALWAYS_INLINE struct unexpected_message *
search_unexpected(struct unexpected_queue *queue, const struct envelope *match_pattern, int pattern)
{
    struct match_bins *bins = &queue->bins[pattern];
    struct list *match =
        bins->count ? bins_find(bins, *match_pattern, get_unexpected_key, pattern) : NULL;
    if (match)
        return bin_node_to_unexpected(match, pattern);

    int skipped_count = 0;
    for (match = queue->last_binned[pattern]->next;
         match != &queue->entries &&
         !envelope_matches(match_pattern, &node_to_unexpected(match)->envelope);
         skipped_count++)
        match = match->next;
    if (skipped_count > CVAR_VALUE(match_max_linear_search))
        bin_entries_before(queue, match, pattern);
    return match == &queue->entries ? NULL : node_to_unexpected(match);
}

struct unexpected_message *unexpected_queue_search(struct unexpected_queue *queue,
                                                   const struct envelope *match_pattern)
{
    int pattern = get_wildcard_pattern(match_pattern);
    return pattern ? search_unexpected(queue, match_pattern, pattern)
                   : search_unexpected(queue, match_pattern, 0);
}

struct unexpected_message *unexpected_queue_find_by_handle(struct unexpected_queue *queue,
                                                           const struct envelope *envelope,
                                                           uint32_t send_handle)
{
    if (list_is_empty(&queue->entries))
        return NULL;
    bin_entries_before(queue, &queue->entries, LOOKUP_BY_HANDLE);
    struct list *bin =
        get_bin(&queue->bins[LOOKUP_BY_HANDLE], make_handle_key(envelope, send_handle));
    for (struct list *node = bin->previous; node != bin; node = node->previous) {
        struct unexpected_message *message = bin_node_to_unexpected(node, LOOKUP_BY_HANDLE);
        if (message->send_handle == send_handle && envelope_matches(envelope, &message->envelope))
            return message;
    }
    return NULL;
}
