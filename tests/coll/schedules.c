/* Runs every rank's schedule in one process. Each must complete, give the right result whether
 * sends are buffered or read as late as possible, and keep within its rounds, steps and memory.
 * test: unit unsanitized
 * test: unit arg=9
 * test: unit arg=17 env=TUTTI_COLL_INTRANODE_SPLIT_BYTES=0 env=TUTTI_COLL_INTERNODE_SPLIT_BYTES=0 */
#include "check.h"

#include "coll/schedule/schedule.h"
#include "core/cvar.h"

enum layout {
    ONE_HOST,
    HOST_PER_RANK,
    BLOCKS_OF_FIVE,
    TWO_HALVES,
    CYCLIC,
    RANDOM_HOSTS,
    LAYOUT_COUNT
};
enum { UNIT = sizeof(uint64_t) };

struct message {
    struct message *next;
    const struct step *step;
    int source, round;
    int64_t bytes;
    char *data;
    bool is_copy;
};

struct rank {
    struct schedule *schedule;
    struct buffer *buffers;
    int buffer_count;
    int64_t iteration;
    int next_step, unreceived_count, round;
    struct message *queue_head, **queue_tail;
};

static struct rank *ranks;
static struct schedule_key key;
static int size;
static bool is_buffered;
static uint64_t seed;

/* Affine maps of 32-bit numbers compose associatively, but do not commute. */
static uint64_t reduce_values(uint64_t left, uint64_t right)
{
    if (!key.is_noncommutative)
        return left + right;
    uint32_t a = left >> 32 | 1, b = (uint32_t)left, c = right >> 32 | 1, d = (uint32_t)right;
    return (uint64_t)(a * c) << 32 | (a * d + b);
}

static uint64_t make_value(int rank, int block, int64_t index)
{
    return hash_mix64(((uint64_t)rank << 48 | (uint64_t)block << 32 | index) + 1) | 1ULL << 32;
}

static bool is_kind(int first, int queue_tail)
{
    return key.kind >= first && key.kind <= queue_tail;
}

static bool has_per_block_buffers(void)
{
    return key.kind == COLL_GATHERV || key.kind == COLL_SCATTERV || key.kind == COLL_ALLGATHERV ||
           key.kind == COLL_ALLTOALLV;
}

static int64_t *sizes, *starts;

static int64_t get_pair_bytes(int from, int to)
{
    return sizes[key.kind == COLL_ALLTOALLV ? (from + to) % size : from];
}

static char *get_address(struct rank *rank, struct buffer_ref ref, int64_t bytes)
{
    int64_t offset = buffer_ref_get_offset(ref, rank->iteration * rank->schedule->segment_bytes);
    CHECK(ref.buffer_index < rank->buffer_count);
    CHECK(bytes == 0 || (offset >= 0 && offset + bytes <= rank->buffers[ref.buffer_index].bytes));
    return bytes ? rank->buffers[ref.buffer_index].base + offset : NULL;
}

static int64_t get_step_bytes(struct rank *rank, const struct step *step, struct buffer_ref ref)
{
    return step->bytes == WHOLE_BUFFER
               ? rank->buffers[ref.buffer_index].bytes
               : step_get_segment_bytes(step, rank->iteration * rank->schedule->segment_bytes);
}

static void store_data(struct rank *rank, const struct step *step, const char *data, int64_t bytes)
{
    uint64_t *out = (uint64_t *)get_address(rank, step->destination, bytes);
    const uint64_t *in = (const uint64_t *)data;
    if (step->reduce_mode == REDUCE_NONE) {
        if (bytes)
            memcpy(out, in, bytes);
        return;
    }
    CHECK(bytes % UNIT == 0);
    const uint64_t *operand = (uint64_t *)get_address(rank, step->operand, bytes);
    CHECK(out == operand || out + bytes / UNIT <= operand || operand + bytes / UNIT <= out);
    for (int64_t i = 0; i < bytes / UNIT; i++)
        out[i] = step->reduce_mode == REDUCE_DATA_ON_LEFT ? reduce_values(in[i], operand[i])
                                                          : reduce_values(operand[i], in[i]);
}

static void send_message(struct rank *rank, const struct step *step, int64_t bytes)
{
    struct message *message = malloc(sizeof *message);
    *message = (struct message){NULL,
                                step,
                                (int)(rank - ranks),
                                rank->round + 1,
                                bytes,
                                get_address(rank, step->source, bytes),
                                bytes && (is_buffered || step->is_overwritten)};
    if (message->is_copy)
        message->data = memcpy(malloc(bytes), message->data, bytes);
    *ranks[step->peer].queue_tail = message;
    ranks[step->peer].queue_tail = &message->next;
    rank->unreceived_count++;
}

static bool receive_message(struct rank *rank, const struct step *step, int64_t bytes)
{
    struct message **link = &rank->queue_head;
    while (*link && (*link)->source != step->peer)
        link = &(*link)->next;
    struct message *message = *link;
    if (!message)
        return false;
    if (!(*link = message->next))
        rank->queue_tail = link;
    CHECK_EQUAL(message->bytes, bytes);
    CHECK_EQUAL(message->step->local_peer >= 0, step->local_peer >= 0);
    CHECK(step->local_peer < 0 || message->step->slot == step->slot);
    store_data(rank, step, message->data, bytes);
    if (rank->iteration == 0 && message->round > rank->round)
        rank->round = message->round;
    ranks[message->source].unreceived_count--;
    if (message->is_copy)
        free(message->data);
    free(message);
    return true;
}

/* Returns whether the rank made progress. */
static bool progress_rank(struct rank *rank)
{
    const struct schedule *schedule = rank->schedule;
    int first = rank->next_step;
    if (rank->iteration == schedule->iteration_count)
        return false;
    for (; rank->next_step < schedule->step_count; rank->next_step++) {
        const struct step *step = &schedule->steps[rank->next_step];
        int64_t bytes =
            get_step_bytes(rank, step, step->kind == STEP_SEND ? step->source : step->destination);
        if (step->bytes == WHOLE_BUFFER && bytes == 0)
            continue;
        if (step->kind == STEP_COPY)
            store_data(rank, step, get_address(rank, step->source, bytes), bytes);
        else if (step->kind == STEP_SEND)
            send_message(rank, step, bytes);
        else if (!receive_message(rank, step, bytes))
            break;
    }
    if (rank->next_step < schedule->step_count || rank->unreceived_count)
        return rank->next_step > first;
    rank->next_step = 0;
    rank->iteration++;
    return true;
}

static struct buffer allocate_buffer(int64_t bytes)
{
    return buffer_from_bytes(malloc(bytes + 1), bytes);
}

/* One block of a buffer that has a block for each rank. */
static struct buffer get_block(struct rank *rank, int buffer_index, int block)
{
    if (!has_per_block_buffers())
        return buffer_from_bytes(rank->buffers[buffer_index].base + starts[block], sizes[block]);
    bool is_second = key.kind == COLL_ALLTOALLV && buffer_index == BUFFER_SEND;
    return rank->buffers[BUFFER_FIRST_BLOCK + is_second * size + block];
}

static void fill_buffer(struct buffer buffer, int rank, int block)
{
    for (int64_t i = 0; i < buffer.bytes / UNIT; i++)
        ((uint64_t *)buffer.base)[i] = make_value(rank, block, i);
}

static void check_buffer(struct buffer buffer, int rank, int block)
{
    for (int64_t i = 0; i < buffer.bytes / UNIT; i++)
        CHECK(((uint64_t *)buffer.base)[i] == make_value(rank, block, i));
}

/* The index of the buffer in which the rank has a block for each rank, or 0. All-to-alls have two.
 */
static int get_all_blocks_index(int rank_index)
{
    if (is_kind(COLL_GATHER, COLL_SCATTERV) && rank_index != key.root)
        return 0;
    if (is_kind(COLL_SCATTER, COLL_SCATTERV))
        return BUFFER_SEND;
    return is_kind(COLL_GATHER, COLL_ALLTOALLV) ? BUFFER_RECEIVE : 0;
}

static void allocate_buffers(struct rank *rank, int rank_index)
{
    int all_blocks_index = get_all_blocks_index(rank_index);
    bool is_alltoall = is_kind(COLL_ALLTOALL, COLL_ALLTOALLV);
    bool is_whole = is_kind(COLL_REDUCE_SCATTER_BLOCK, COLL_REDUCE_SCATTER) || is_alltoall;
    bool in_place = rank->schedule->key.in_place;
    rank->buffer_count = BUFFER_FIRST_BLOCK +
                         (all_blocks_index && has_per_block_buffers() ? size << is_alltoall : 0);
    rank->buffers = calloc(rank->buffer_count, sizeof *rank->buffers);
    rank->buffers[BUFFER_SCRATCH] = allocate_buffer(rank->schedule->scratch_bytes);
    rank->buffers[BUFFER_SEND] = allocate_buffer(
        all_blocks_index == BUFFER_SEND || is_whole ? starts[size] : sizes[rank_index]);
    rank->buffers[BUFFER_RECEIVE] = allocate_buffer(
        all_blocks_index == BUFFER_RECEIVE || (is_whole && in_place) ? starts[size]
                                                                     : sizes[rank_index]);
    for (int block = 0; block < rank->buffer_count - BUFFER_FIRST_BLOCK; block++)
        rank->buffers[BUFFER_FIRST_BLOCK + block] =
            allocate_buffer(get_pair_bytes(block % size, rank_index));

    int input = in_place ? BUFFER_RECEIVE : BUFFER_SEND;
    if (key.kind == COLL_BROADCAST)
        fill_buffer(rank->buffers[BUFFER_RECEIVE], rank_index, 0);
    else if (is_alltoall || all_blocks_index == BUFFER_SEND)
        for (int block = 0; block < size; block++)
            fill_buffer(get_block(rank, is_alltoall ? input : BUFFER_SEND, block), rank_index,
                        block);
    else
        fill_buffer(all_blocks_index && in_place ? get_block(rank, BUFFER_RECEIVE, rank_index)
                                                 : rank->buffers[input],
                    rank_index, 0);
}

static void check_reduction(void)
{
    bool scatters = is_kind(COLL_REDUCE_SCATTER_BLOCK, COLL_REDUCE_SCATTER);
    int64_t bytes = scatters ? starts[size] : key.bytes;
    uint64_t *sums = malloc(bytes + 1);
    for (int rank_index = 0; rank_index < size; rank_index++) {
        if (key.kind == COLL_EXSCAN && rank_index > 0)
            CHECK(memcmp(ranks[rank_index].buffers[BUFFER_RECEIVE].base, sums, bytes) == 0);
        for (int64_t i = 0; i < bytes / UNIT; i++)
            sums[i] = rank_index ? reduce_values(sums[i], make_value(rank_index, 0, i))
                                 : make_value(rank_index, 0, i);
        if (key.kind == COLL_SCAN)
            CHECK(memcmp(ranks[rank_index].buffers[BUFFER_RECEIVE].base, sums, bytes) == 0);
    }
    for (int rank_index = 0; rank_index < size && !is_kind(COLL_SCAN, COLL_EXSCAN); rank_index++)
        if (key.kind != COLL_REDUCE || rank_index == key.root)
            CHECK(memcmp(ranks[rank_index].buffers[BUFFER_RECEIVE].base,
                         (char *)sums + (scatters ? starts[rank_index] : 0),
                         sizes[rank_index]) == 0);
    free(sums);
}

static void check_blocks(struct rank *rank, int rank_index)
{
    if (key.kind == COLL_BROADCAST)
        check_buffer(rank->buffers[BUFFER_RECEIVE], key.root, 0);
    else if (is_kind(COLL_SCATTER, COLL_SCATTERV) && !rank->schedule->key.in_place)
        check_buffer(rank->buffers[BUFFER_RECEIVE], key.root, rank_index);
    for (int block = 0; get_all_blocks_index(rank_index) == BUFFER_RECEIVE && block < size; block++)
        check_buffer(get_block(rank, BUFFER_RECEIVE, block), block,
                     is_kind(COLL_ALLTOALL, COLL_ALLTOALLV) ? rank_index : 0);
}

static int get_tree_depth(void)
{
    int depth = 0;
    while (1 << depth < size)
        depth++;
    return depth;
}

/* The limits that docs/collectives.md states. */
static void check_limits(const struct schedule *schedule)
{
    int transfers = 0;
    const struct step *by_slot[COLL_SLOT_COUNT] = {0};
    for (const struct step *step = schedule->steps; step < schedule->steps + schedule->step_count;
         step++) {
        transfers += step->kind != STEP_COPY;
        if (step->kind != STEP_SEND || step->local_peer < 0)
            continue;
        const struct step *same = by_slot[step->slot];
        CHECK(!same || (same->source.buffer_index == step->source.buffer_index &&
                        same->bytes == step->bytes && same->source.offset == step->source.offset));
        by_slot[step->slot] = step;
    }
    bool is_vector = is_kind(COLL_BARRIER, COLL_BROADCAST) ||
                     is_kind(COLL_REDUCE, COLL_ALLREDUCE) || is_kind(COLL_SCAN, COLL_EXSCAN);
    bool is_short = starts[size] <= 64 * size && (!has_per_block_buffers() || schedule->key.sizes);
    CHECK(transfers <= (is_vector || is_kind(COLL_REDUCE, COLL_EXSCAN) || is_short
                            ? 20 * get_tree_depth()
                            : 2 * size + 20 * get_tree_depth()));
    CHECK(schedule->step_count <= 3 * size + 20 * get_tree_depth() + 2);
    int64_t data =
        is_vector ? min64(key.bytes, 4 * MiB) * (3 * get_tree_depth() + 1) : 10 * starts[size];
    CHECK(schedule->scratch_bytes <= data + KiB);
}

static void run_schedules(struct node_map *node_map, bool in_place)
{
    ranks = calloc(size, sizeof *ranks);
    for (int rank_index = 0; rank_index < size; rank_index++) {
        bool is_rooted = is_kind(COLL_GATHER, COLL_SCATTERV) || key.kind == COLL_REDUCE;
        key.in_place =
            in_place && key.kind > COLL_BROADCAST && (!is_rooted || rank_index == key.root);
        node_map_set_rank(node_map, rank_index);
        ranks[rank_index].schedule = schedule_build(&key, node_map);
        ranks[rank_index].queue_tail = &ranks[rank_index].queue_head;
        CHECK(ranks[rank_index].schedule->pattern_hash == ranks[0].schedule->pattern_hash);
        check_limits(ranks[rank_index].schedule);
        allocate_buffers(&ranks[rank_index], rank_index);
    }
    for (bool made_progress = true; made_progress;) {
        made_progress = false;
        for (int i = 0; i < size; i++)
            made_progress |= progress_rank(&ranks[is_buffered ? i : size - 1 - i]);
    }
    if (is_kind(COLL_REDUCE, COLL_EXSCAN))
        check_reduction();
    for (struct rank *rank = ranks; rank < ranks + size; rank++) {
        CHECK(rank->iteration == rank->schedule->iteration_count && !rank->queue_head);
        CHECK(rank->round <= 3 * get_tree_depth() + 2 || is_kind(COLL_ALLTOALL, COLL_ALLTOALLV));
        check_blocks(rank, (int)(rank - ranks));
        for (int buffer_index = 0; buffer_index < rank->buffer_count; buffer_index++)
            free(rank->buffers[buffer_index].base);
        free(rank->buffers);
        schedule_release(rank->schedule);
    }
    free(ranks);
}

static void init_node_map(struct node_map *node_map, enum layout layout)
{
    int *hosts = malloc(size * sizeof *hosts);
    for (int rank = 0; rank < size; rank++) {
        int choices[] = {0, rank, rank / 5, rank > size / 2, rank % 3, random_below(&seed, 7)};
        hosts[rank] = -choices[layout];
    }
    node_map_init(node_map, size, hosts);
    free(hosts);
}

static void init_key(enum coll_kind kind, int64_t bytes)
{
    bool is_rooted = kind == COLL_REDUCE || (kind >= COLL_BROADCAST && kind <= COLL_SCATTERV);
    bool reduces = kind >= COLL_REDUCE;
    key = (struct schedule_key){.kind = kind,
                                .root = is_rooted ? random_below(&seed, size) : 0,
                                .unit_bytes = reduces ? UNIT : 0,
                                .is_noncommutative = reduces && random_below(&seed, 2)};
    bool varies = has_per_block_buffers() || kind == COLL_REDUCE_SCATTER;
    key.bytes = varies || kind == COLL_BARRIER ? 0 : bytes;
    key.sizes = kind == COLL_ALLGATHERV || kind == COLL_REDUCE_SCATTER ? sizes : NULL;
    for (int rank = 0; rank < size; rank++) {
        sizes[rank] = varies ? random_below(&seed, (int)(bytes / UNIT) + 1) * UNIT : key.bytes;
        starts[rank + 1] = starts[rank] + sizes[rank];
    }
}

/* A call whose ranks together would hold more than `max_bytes` bytes is checked only for its
 * limits, on a few ranks. */
static void check_kind(struct node_map *node_map, enum coll_kind kind, int64_t bytes,
                       int64_t max_bytes)
{
    init_key(kind, bytes);
    bool is_quadratic = is_kind(COLL_GATHER, COLL_ALLTOALLV) ||
                        is_kind(COLL_REDUCE_SCATTER_BLOCK, COLL_REDUCE_SCATTER);
    if ((is_quadratic ? (bytes + 32) * size : bytes) * size <= max_bytes) {
        is_buffered = random_below(&seed, 3) == 0;
        run_schedules(node_map, random_below(&seed, 2));
        return;
    }
    for (int sample = 0; sample < 3; sample++) {
        node_map_set_rank(node_map, sample ? random_below(&seed, size) : key.root);
        struct schedule *schedule = schedule_build(&key, node_map);
        check_limits(schedule);
        schedule_release(schedule);
    }
}

/* An argument limits the number of ranks. */
int main(int argc, char **argv)
{
    static const int counts[] = {1, 2, 3, 4, 5, 7, 9, 16, 17, 33, 70, 257, 1000, 4096};
    static const int64_t lengths[] = {8, 200, 2056, 9000, 40000, 300008, 9 * MiB};
    CHECK_SUCCESS(cvars_load());
    seed = test_seed();
    for (size_t i = 0; i < ARRAY_LENGTH(counts) && (argc < 2 || counts[i] <= atoi(argv[1])); i++) {
        size = counts[i];
        sizes = calloc(size, sizeof *sizes);
        starts = calloc(size + 1, sizeof *starts);
        for (enum layout layout = 0; layout < LAYOUT_COUNT; layout++) {
            struct node_map node_map;
            init_node_map(&node_map, layout);
            for (enum coll_kind kind = 0; kind <= COLL_EXSCAN; kind++)
                for (size_t j = 0; j < ARRAY_LENGTH(lengths); j++)
                    check_kind(&node_map, kind, lengths[j], j == 0 ? 3 * MiB : 3 * MiB / 2);
            node_map_destroy(&node_map);
        }
        free(sizes);
        free(starts);
    }
}
