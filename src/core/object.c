#include "core/object.h"

#include "core/error.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_SLOTS = 1 << CHUNK_BITS, FIRST_SLOT = FIRST_POOLED_HANDLE >> GENERATION_BITS };

struct object *predefined_objects[FIRST_POOLED_HANDLE];
static _Atomic(struct object_pool *) pools[OBJECT_KIND_COUNT];

struct object_pool *pool_get_by_kind(enum object_kind kind) { return load_relaxed(&pools[kind]); }

const char *object_get_kind_name(enum object_kind kind)
{
    static const char *const names[OBJECT_KIND_COUNT] = {
        [OBJECT_COMM] = "communicator",
        [OBJECT_DATATYPE] = "datatype",
        [OBJECT_ERRHANDLER] = "error handler",
        [OBJECT_FILE] = "file",
        [OBJECT_GROUP] = "group",
        [OBJECT_INFO] = "info object",
        [OBJECT_KEYVAL] = "keyval",
        [OBJECT_MESSAGE] = "message",
        [OBJECT_OP] = "operation",
        [OBJECT_REQUEST] = "request",
        [OBJECT_SESSION] = "session",
        [OBJECT_WIN] = "window",
    };
    return names[kind];
}

void object_predefine(void *object, enum object_kind kind, const void *handle)
{
    struct object *header = object;
    if (header) {
        header->handle = (uint32_t)handle_to_bits(handle);
        header->kind = kind;
        store_relaxed(&header->user_handle_count, 1);
        store_relaxed(&header->reference_count, 1);
    }
    predefined_objects[handle_to_bits(handle)] = header;
}

static struct object *get_slot(const struct object_pool *pool, uint32_t slot)
{
    char *chunk = load_relaxed(&pool->chunks[slot / CHUNK_SLOTS]);
    return (struct object *)(chunk + slot % CHUNK_SLOTS * pool->object_size);
}

/* A free slot stores its free-list link directly after the header. */
static struct object **get_free_link(struct object *object)
{
    return (struct object **)(object + 1);
}

/* Chunks are aligned to CACHE_LINE_PAIR; the pointer to free() is stored just before the chunk. */
static void **get_allocation_base(char *chunk) { return (void **)chunk - 1; }

COLD static void add_chunk(struct object_pool *pool)
{
    unsigned count = load_relaxed(&pool->chunk_count);
    if (count == MAX_POOL_CHUNKS)
        error_fatal("reached the limit of %u %ss; free those not in use", pool->live_count,
                    object_get_kind_name(pool->kind));
    if (count == 0) {
        pool->chunks = reallocate(NULL, MAX_POOL_CHUNKS, sizeof *pool->chunks); /* not zeroed */
        pool->next_slot = FIRST_SLOT;
        store_relaxed(&pools[pool->kind], pool);
    }
    char *memory = allocate(1, CHUNK_SLOTS * pool->object_size + CACHE_LINE_PAIR);
    char *chunk = memory + CACHE_LINE_PAIR - (uintptr_t)memory % CACHE_LINE_PAIR;
    *get_allocation_base(chunk) = memory;
    store_relaxed(&pool->chunks[count], chunk);
    /* The release pairs with the acquire in object_find. */
    atomic_store_explicit(&pool->chunk_count, count + 1, memory_order_release);
}

static struct object *allocate_new_slot(struct object_pool *pool)
{
    if (pool->next_slot == load_relaxed(&pool->chunk_count) * CHUNK_SLOTS)
        add_chunk(pool);
    uint32_t slot = pool->next_slot++;
    struct object *object = get_slot(pool, slot);
    /* Each kind starts at its own generation, so a handle is rarely valid as another kind. */
    object->handle =
        slot << GENERATION_BITS | pool->kind * ((1 << GENERATION_BITS) / OBJECT_KIND_COUNT);
    object->kind = pool->kind;
    return object;
}

void *object_new(struct object_pool *pool)
{
    lock_acquire(&pool->lock);
    struct object *object = pool->free_slots;
    if (likely(object)) {
        pool->free_slots = *get_free_link(object);
        memset(object + 1, 0, pool->object_size - sizeof *object);
    } else {
        object = allocate_new_slot(pool);
    }
    store_relaxed(&object->reference_count, 1);
    pool->live_count++;
    lock_release(&pool->lock);
    return object;
}

static void destroy_object(struct object *object)
{
    struct object_pool *pool = pool_get_by_kind(object->kind);
    store_relaxed(&object->user_handle_count, 0);
    if (pool->destroy)
        pool->destroy(object);
    lock_acquire(&pool->lock);
    object_advance_generation(object);
    *get_free_link(object) = pool->free_slots;
    pool->free_slots = object;
    pool->live_count--;
    lock_release(&pool->lock);
}

static bool is_reference_counted(const struct object *object)
{
    return object && !object_is_predefined(object);
}

void *object_retain(void *object)
{
    struct object *header = object;
    if (is_reference_counted(header))
        atomic_fetch_add_explicit(&header->reference_count, 1, memory_order_relaxed);
    return object;
}

void object_release(void *object)
{
    struct object *header = object;
    /* Each decrement's release pairs with the acquire of the last one. */
    if (is_reference_counted(header) &&
        atomic_fetch_sub_explicit(&header->reference_count, 1, memory_order_acq_rel) == 1)
        destroy_object(header);
}

void *object_publish(void *object)
{
    struct object *header = object;
    /* The release publishes the object's fields to a visitor that acquires `user_handle_count`. */
    if (is_reference_counted(header))
        atomic_fetch_add_explicit(&header->user_handle_count, 1, memory_order_release);
    return object_get_handle(header);
}

void object_free_handle(void *object)
{
    struct object *header = object;
    if (is_reference_counted(header))
        atomic_fetch_sub_explicit(&header->user_handle_count, 1, memory_order_relaxed);
    object_release(header);
}

void object_free_all_handles(void *object)
{
    struct object *header = object;
    if (is_reference_counted(header))
        for (int count = load_relaxed(&header->user_handle_count); count > 0; count--)
            object_free_handle(header);
}

static bool retain_if_alive(struct object *object)
{
    for (int count = load_relaxed(&object->reference_count); count > 0;)
        if (atomic_compare_exchange_weak(&object->reference_count, &count, count + 1))
            return true;
    return false;
}

/* Retains and returns the first live object at or after `*slot` and advances `*slot`; or NULL. */
static struct object *retain_next_live_object(struct object_pool *pool, uint32_t *slot)
{
    struct object *live_object = NULL;
    lock_acquire(&pool->lock);
    while (!live_object && *slot < pool->next_slot) {
        struct object *object = get_slot(pool, (*slot)++);
        live_object = retain_if_alive(object) ? object : NULL;
    }
    lock_release(&pool->lock);
    return live_object;
}

void pool_for_each(struct object_pool *pool, void (*visit)(struct object *object, void *argument),
                   void *argument)
{
    uint32_t slot = FIRST_SLOT;
    for (struct object *object; (object = retain_next_live_object(pool, &slot));) {
        visit(object, argument);
        object_release(object);
    }
}

static void reclaim_object(struct object *object, void *unused)
{
    (void)unused;
    object_free_all_handles(object);
}

void pool_reclaim(struct object_pool *pool)
{
    pool_for_each(pool, reclaim_object, NULL);
    pool_trim(pool);
}

void pool_trim(struct object_pool *pool)
{
    lock_acquire(&pool->lock);
    if (pool->live_count == 0) {
        unsigned count = atomic_exchange(&pool->chunk_count, 0);
        for (unsigned i = 0; i < count; i++)
            free(*get_allocation_base(load_relaxed(&pool->chunks[i])));
        free((void *)pool->chunks);
        pool->chunks = NULL;
        pool->free_slots = NULL;
        pool->next_slot = 0;
    }
    lock_release(&pool->lock);
}
