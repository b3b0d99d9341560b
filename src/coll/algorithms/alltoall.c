/* All-to-all algorithms, and the neighborhood collectives. */
#include "coll/algorithms/algorithms.h"

#include "core/cvar.h"

/* Copies between the blocks of `rotated` whose index has `bit` set and the start of `packed`.
 * Returns the bytes copied. */
static int64_t copy_blocks_with_bit(struct builder *builder, struct range rotated,
                                    struct range packed, int64_t bit, bool is_packing)
{
    int64_t run_bytes = bit * builder->key->bytes, packed_bytes = 0;
    for (int64_t offset = run_bytes; offset < rotated.bytes; offset += 2 * run_bytes) {
        int64_t bytes = min64(run_bytes, rotated.bytes - offset);
        struct range blocks = slice_range(rotated, offset, bytes),
                     copy = slice_range(packed, packed_bytes, bytes);
        builder_add_copy(builder, is_packing ? copy : blocks, is_packing ? blocks : copy);
        packed_bytes += bytes;
    }
    return packed_bytes;
}

/* Bruck's algorithm: a block for rank + d is forwarded once for each set bit of d. */
void build_alltoall_bruck(struct builder *builder)
{
    int rank = builder->node_map->rank, size = builder->node_map->size;
    int64_t bytes = builder->key->bytes, lower_bytes = rank * bytes,
            upper_bytes = size * bytes - lower_bytes;
    struct range in =
        make_range(builder->key->in_place ? BUFFER_RECEIVE : BUFFER_SEND, 0, size * bytes);
    struct range rotated = builder_add_scratch(builder, in),
                 half = slice_range(in, 0, size / 2 * bytes);
    struct range send_blocks = builder_add_scratch(builder, half),
                 receive_blocks = builder_add_scratch(builder, half);
    send_blocks.is_overwritten = true;
    builder_add_copy(builder, slice_range(rotated, 0, upper_bytes),
                     slice_range(in, lower_bytes, upper_bytes));
    builder_add_copy(builder, slice_range(rotated, upper_bytes, lower_bytes),
                     slice_range(in, 0, lower_bytes));
    for (int64_t bit = 1; bit < size; bit *= 2) {
        int slot = builder_reserve_slots(builder, 1);
        int64_t round_bytes = copy_blocks_with_bit(builder, rotated, send_blocks, bit, true);
        builder_add_send(builder, slice_range(send_blocks, 0, round_bytes),
                         (int)((rank + bit) % size), slot);
        builder_add_receive(builder, slice_range(receive_blocks, 0, round_bytes),
                            (int)((rank - bit + size) % size), slot);
        copy_blocks_with_bit(builder, rotated, receive_blocks, bit, false);
    }
    for (int distance = 0; distance < size; distance++)
        builder_add_copy(builder,
                         get_rank_block(builder, BUFFER_RECEIVE, (rank - distance + size) % size),
                         slice_range(rotated, distance * bytes, bytes));
}

/* Pairwise exchange: in round r the peer is (r - rank) mod size in both directions, so a block is
 * sent before it is overwritten. */
static void add_pairwise_rounds(struct builder *builder, int first_round, int end_round)
{
    int rank = builder->node_map->rank, size = builder->node_map->size;
    int source = builder->key->in_place ? BUFFER_RECEIVE : BUFFER_SEND;
    for (int round = first_round; round < end_round; round++) {
        int peer = (round - rank + size) % size;
        struct range block = get_rank_block(builder, source, peer);
        block.is_overwritten = builder->key->in_place;
        if (peer != rank)
            builder_add_send(builder, block, peer, round);
    }
    if (first_round == 0)
        builder_add_copy(builder, get_rank_block(builder, BUFFER_RECEIVE, rank),
                         get_rank_block(builder, source, rank));
    for (int round = first_round; round < end_round; round++) {
        int peer = (round - rank + size) % size;
        if (peer != rank)
            builder_add_receive(builder, get_rank_block(builder, BUFFER_RECEIVE, peer), peer,
                                round);
    }
}

void build_alltoall_pairwise(struct builder *builder)
{
    int size = builder->node_map->size, window = CVAR_VALUE(coll_pairwise_window_count);
    for (int round = 0; round < size; round += window)
        add_pairwise_rounds(builder, round, (int)min64(round + window, size));
}

/* In a graph the receiver does not know its index in the sender's list, so it cannot use a slot. */
static int get_neighbor_slot(const struct builder *builder, int index)
{
    if (builder->key->kind == COLL_NEIGHBOR_ALLGATHER)
        return 0;
    return builder->node_map->neighbors.is_cartesian ? index : COLL_SLOT_COUNT;
}

/* Transfers between two ranks match in order, so Cartesian transfer i sends block i ^ 1. */
void build_neighbor_exchange(struct builder *builder)
{
    const struct neighbors *neighbors = &builder->node_map->neighbors;
    bool is_allgather = builder->key->kind == COLL_NEIGHBOR_ALLGATHER;
    for (int i = 0; i < neighbors->destination_count; i++) {
        int block = neighbors->is_cartesian ? i ^ 1 : i, peer = neighbors->destinations[block];
        int buffer_index =
            is_allgather ? BUFFER_SEND : BUFFER_FIRST_BLOCK + neighbors->source_count + block;
        if (peer != MPI_PROC_NULL)
            builder_add_send(builder, make_whole_range(buffer_index), peer,
                             get_neighbor_slot(builder, i));
    }
    for (int i = 0; i < neighbors->source_count; i++)
        if (neighbors->sources[i] != MPI_PROC_NULL)
            builder_add_receive(builder, make_whole_range(BUFFER_FIRST_BLOCK + i),
                                neighbors->sources[i], get_neighbor_slot(builder, i));
}
