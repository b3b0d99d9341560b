/* The memory attached to a dynamic window: a search tree in shared memory, so that origins on the
 * host can check an access without the owner. It has its own spinlock. A zeroed tree is empty. */
#pragma once

#include "datatype/buffer.h"
#include "rma/sync/shm_spinlock.h"
#include "transport/shm/shm_heap.h"

struct region_tree {
    struct shm_spinlock spinlock;
    shm_offset_t shm_offset; /* of the node array; index 0 means no node */
    int64_t capacity, used_count, root, free_list;
};

/* Only the owner calls these. */
int region_tree_insert(struct region_tree *tree, uint64_t start, int64_t bytes);
bool region_tree_remove(struct region_tree *tree, uint64_t start); /* false if none starts there */
void region_tree_free(struct region_tree *tree);
struct shm_heap_block region_tree_get_block(const struct region_tree *tree);

/* Whether every byte of `segments` is attached. Their displacements are addresses in `owner`. */
bool region_tree_covers(struct region_tree *tree, int owner,
                        const struct datatype_segment *segments, int count);
