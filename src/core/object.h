/* MPI handles, reference counts, and the object pools that handles index.
 *
 * A handle is a positive 31-bit integer, so it converts to and from int with a cast. Handles below
 * FIRST_POOLED_HANDLE are the ABI's predefined ones. Any other is a slot index in its kind's pool,
 * followed by generation bits that change when the slot is reused, which detects use after free.
 * Slots never move, so lookups take no lock. */
#pragma once

#include "os/thread/lock.h"

#include <mpi.h>

enum object_kind {
    OBJECT_COMM,
    OBJECT_DATATYPE,
    OBJECT_ERRHANDLER,
    OBJECT_FILE,
    OBJECT_GROUP,
    OBJECT_INFO,
    OBJECT_KEYVAL,
    OBJECT_MESSAGE,
    OBJECT_OP,
    OBJECT_REQUEST,
    OBJECT_SESSION,
    OBJECT_WIN,
    OBJECT_KIND_COUNT
};

enum {
    FIRST_POOLED_HANDLE = 4096,
    GENERATION_BITS = 6,
    CHUNK_BITS = 10,
    MAX_POOL_CHUNKS = 1 << (31 - GENERATION_BITS - CHUNK_BITS)
};

/* The first member, named `object`, of everything that has a handle. */
struct object {
    uint32_t handle;
    enum object_kind kind;
    atomic_int user_handle_count; /* held by the application; invalid at 0 */
    atomic_int reference_count;   /* internal references plus user handles */
};

/* Each kind defines `struct object_pool <kind>_pool` and initializes the first three members. */
struct object_pool {
    enum object_kind kind;
    size_t object_size;
    void (*destroy)(struct object *object); /* frees what the object owns; may be NULL */
    _Atomic(char *) *chunks;
    atomic_uint chunk_count;
    uint32_t next_slot, live_count;
    struct object *free_slots;
    struct lock lock;
};

extern struct object *predefined_objects[FIRST_POOLED_HANDLE];

static inline uintptr_t handle_to_bits(const void *handle) { return (uintptr_t)handle; }

/* Returns the slot that `handle` indexes, without validating its contents; NULL if out of range. */
ALWAYS_INLINE struct object *pool_get_slot(const struct object_pool *pool, uintptr_t handle)
{
    uintptr_t slot = handle >> GENERATION_BITS;
    /* The acquire pairs with the release that adds a chunk. */
    if (unlikely(handle < FIRST_POOLED_HANDLE ||
                 slot >> CHUNK_BITS >=
                     atomic_load_explicit(&pool->chunk_count, memory_order_acquire)))
        return NULL;
    char *chunk = load_relaxed(&pool->chunks[slot >> CHUNK_BITS]);
    return (struct object *)(chunk + slot % (1 << CHUNK_BITS) * pool->object_size);
}

/* Returns the object for a user's `handle`, or NULL if the handle is null, freed or invalid. */
ALWAYS_INLINE void *object_find(const struct object_pool *pool, const void *handle)
{
    uintptr_t bits = handle_to_bits(handle);
    if (bits < FIRST_POOLED_HANDLE) {
        struct object *object = predefined_objects[bits];
        return likely(object && object->kind == pool->kind) ? object : NULL;
    }
    struct object *object = pool_get_slot(pool, bits);
    return likely(object && object->handle == bits && load_relaxed(&object->user_handle_count) > 0)
               ? object
               : NULL;
}

/* The handle of an object, to be cast to its MPI type. */
static inline void *object_get_handle(const void *object)
{
    return (void *)(uintptr_t)((const struct object *)object)->handle;
}

static inline bool object_is_predefined(const void *object)
{
    return ((const struct object *)object)->handle < FIRST_POOLED_HANDLE;
}

/* Advances the generation bits of the slot's handle, invalidating the old handle. */
static inline void object_advance_generation(struct object *object)
{
    uint32_t mask = (1 << GENERATION_BITS) - 1;
    object->handle = (object->handle & ~mask) | ((object->handle + 1) & mask);
}

/* Binds a static `object` to a predefined `handle`. A NULL `object` unbinds the handle. */
void object_predefine(void *object, enum object_kind kind, const void *handle);

/* Returns a zeroed object with one reference and no user handle. */
void *object_new(struct object_pool *pool);

/* The last release destroys the object. Both ignore NULL and predefined objects. */
void *object_retain(void *object);
void object_release(void *object);

/* Converts one of the caller's references into a user handle, and returns the handle. The bindings
 * call this for every object that an MPI function returns. */
void *object_publish(void *object);

/* Releases one user handle and its reference. Implements most MPI_*_free functions. */
void object_free_handle(void *object);

/* Releases all user handles of `object`. */
void object_free_all_handles(void *object);

/* Returns NULL until the first object of `kind` is created. */
struct object_pool *pool_get_by_kind(enum object_kind kind);

/* Returns the name of `kind` for error messages. */
const char *object_get_kind_name(enum object_kind kind);

/* Calls `visit` on every live object while holding a reference to it. `visit` may release any
 * object. Objects without a user handle may still be under construction by other threads. */
void pool_for_each(struct object_pool *pool, void (*visit)(struct object *object, void *argument),
                   void *argument);

/* Calls object_free_all_handles() on every object in `pool`, then pool_trim(). */
void pool_reclaim(struct object_pool *pool);

/* Frees the memory of `pool` if it has no live objects. */
void pool_trim(struct object_pool *pool);
