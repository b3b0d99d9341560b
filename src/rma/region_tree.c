/* The tree is a treap whose priorities are hashes of the addresses. */
#include "rma/region_tree.h"

#include "transport/peer.h"

#include <inttypes.h>

struct region_node {
    uint64_t start, end;
    int64_t lower, higher; /* `lower` also links the free list */
};

static struct region_node *map_nodes(const struct region_tree *tree, int owner)
{
    struct region_node *nodes = tree->shm_offset ? shm_heap_map(owner, tree->shm_offset) : NULL;
    if (tree->shm_offset && !nodes)
        error_fatal("cannot map the attached regions of a dynamic window");
    return nodes;
}

/* The node with the greatest start not above `address`, or NULL. */
static const struct region_node *find_floor_node(const struct region_node *nodes, int64_t root,
                                                 uint64_t address)
{
    const struct region_node *match = NULL;
    for (int64_t index = root; index;
         index = nodes[index].start <= address ? nodes[index].higher : nodes[index].lower)
        if (nodes[index].start <= address)
            match = &nodes[index];
    return match;
}

/* Splits into `*low`, the nodes that start before `address`, and `*high`, the rest. */
static void split_treap(struct region_node *nodes, int64_t root, uint64_t address, int64_t *low,
                        int64_t *high)
{
    while (root) {
        if (nodes[root].start < address) {
            *low = root;
            root = *(low = &nodes[root].higher);
        } else {
            *high = root;
            root = *(high = &nodes[root].lower);
        }
    }
    *low = *high = 0;
}

static int64_t merge_treaps(struct region_node *nodes, int64_t low, int64_t high)
{
    if (!low || !high)
        return low + high;
    if (hash_mix64(nodes[low].start) > hash_mix64(nodes[high].start)) {
        nodes[low].higher = merge_treaps(nodes, nodes[low].higher, high);
        return low;
    }
    nodes[high].lower = merge_treaps(nodes, low, nodes[high].lower);
    return high;
}

struct shm_heap_block region_tree_get_block(const struct region_tree *tree)
{
    return (struct shm_heap_block){tree->shm_offset,
                                   tree->capacity * (int64_t)sizeof(struct region_node)};
}

void region_tree_free(struct region_tree *tree)
{
    if (tree->shm_offset)
        shm_heap_free(tree->shm_offset, region_tree_get_block(tree).bytes);
}

static int reserve_node(struct region_tree *tree)
{
    if (tree->free_list || tree->used_count + 1 < tree->capacity)
        return MPI_SUCCESS;
    int64_t capacity = max64(8, 2 * tree->capacity),
            bytes = capacity * (int64_t)sizeof(struct region_node);
    shm_offset_t shm_offset;
    struct region_node *nodes = shm_heap_allocate(bytes, true, &shm_offset);
    if (!nodes)
        return error_no_memory(bytes, "the attached regions of a dynamic window");
    if (tree->shm_offset)
        memcpy(nodes, map_nodes(tree, peer_self()), tree->capacity * sizeof *nodes);
    region_tree_free(tree);
    tree->shm_offset = shm_offset;
    tree->capacity = capacity;
    return MPI_SUCCESS;
}

static int insert_region(struct region_tree *tree, uint64_t start, uint64_t end)
{
    TRY(reserve_node(tree));
    struct region_node *nodes = map_nodes(tree, peer_self());
    const struct region_node *last = find_floor_node(nodes, tree->root, end - 1);
    if (last && last->end > start)
        return error_new(MPI_ERR_RMA_ATTACH, "the range overlaps the region attached at %#" PRIx64,
                         last->start);
    int64_t low, high, new_index = tree->free_list ? tree->free_list : ++tree->used_count;
    tree->free_list = nodes[new_index].lower;
    nodes[new_index] = (struct region_node){start, end, 0, 0};
    split_treap(nodes, tree->root, start, &low, &high);
    tree->root = merge_treaps(nodes, merge_treaps(nodes, low, new_index), high);
    return MPI_SUCCESS;
}

int region_tree_insert(struct region_tree *tree, uint64_t start, int64_t bytes)
{
    shm_spinlock_acquire(&tree->spinlock);
    int error = insert_region(tree, start, start + bytes);
    shm_spinlock_release(&tree->spinlock);
    return error;
}

bool region_tree_remove(struct region_tree *tree, uint64_t start)
{
    shm_spinlock_acquire(&tree->spinlock);
    struct region_node *nodes = map_nodes(tree, peer_self());
    int64_t low, match, high;
    split_treap(nodes, tree->root, start, &low, &high);
    split_treap(nodes, high, start + 1, &match, &high);
    tree->root = merge_treaps(nodes, low, high);
    if (match) {
        nodes[match].lower = tree->free_list;
        tree->free_list = match;
    }
    shm_spinlock_release(&tree->spinlock);
    return match != 0;
}

/* A segment may span adjacent regions that were attached separately. */
static bool covers_segment(const struct region_node *nodes, int64_t root,
                           const struct datatype_segment *segment)
{
    uint64_t address = segment->displacement;
    for (uint64_t remaining_bytes = segment->length;;) {
        const struct region_node *node = find_floor_node(nodes, root, address);
        if (!node || node->end <= address)
            return false;
        if (node->end - address >= remaining_bytes)
            return true;
        remaining_bytes -= node->end - address;
        address = node->end;
    }
}

bool region_tree_covers(struct region_tree *tree, int owner,
                        const struct datatype_segment *segments, int count)
{
    shm_spinlock_acquire(&tree->spinlock);
    const struct region_node *nodes = map_nodes(tree, owner);
    int covered_count = 0;
    while (covered_count < count && covers_segment(nodes, tree->root, &segments[covered_count]))
        covered_count++;
    shm_spinlock_release(&tree->spinlock);
    return covered_count == count;
}
