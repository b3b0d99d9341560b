/* Every collective in every form against a serial reference, with random lengths, roots, types and
 * MPI_IN_PLACE, on intra- and intercommunicators, before and after they have shared memory.
 * test: ranks=1,2,3,4,5,6,7,8,9
 * test: ranks=7 env=TUTTI_PRETEND_HOSTS=3
 * test: ranks=2 env=TUTTI_COLL_SHM_SETUP_ITERATIONS=1 env=TUTTI_COLL_PAIR_SEGMENT_BYTES=256
 * test: ranks=3 env=TUTTI_COLL_SHM_SEGMENT_COUNT=0 env=TUTTI_COLL_SCRATCH_CACHE_BYTES=16K
 * test: ranks=4 env=TUTTI_PRETEND_HOSTS=2 env=TUTTI_COLL_PAIRWISE_RANKS=1
 * test: ranks=3 env=TUTTI_COLL_PAIRWISE_WINDOW_COUNT=1 env=TUTTI_COLL_PREPOST_COUNT=1 */
#include "check.h"

#include <stdbool.h>

enum collective_kind {
    BARRIER,
    BCAST,
    GATHER,
    GATHERV,
    SCATTER,
    SCATTERV,
    ALLGATHER,
    ALLGATHERV,
    ALLTOALL,
    ALLTOALLV,
    ALLTOALLW,
    REDUCE,
    ALLREDUCE,
    REDUCE_SCATTER_BLOCK,
    REDUCE_SCATTER,
    SCAN,
    EXSCAN,
    KIND_COUNT
};
enum form { BLOCKING, NONBLOCKING, PERSISTENT, FORM_COUNT };
enum { MAX_RANKS = 64, GAP = 3 };

static const uint64_t poison_value = 0x5555555555555555;
static MPI_Datatype strided_type;
static MPI_Op compose_op;

/* A rank's buffer: blocks of elements that are `stride` words apart. */
struct buffer {
    uint64_t *words;
    int stride, length, blocks;
    MPI_Datatype type, types[MAX_RANKS];
    int counts[MAX_RANKS], displacements[MAX_RANKS], byte_displacements[MAX_RANKS];
};

struct trial {
    MPI_Comm comm;
    int is_inter, rank, size, remote_size;
    int rank_offset, remote_rank_offset; /* distinguish the groups' data */
    enum collective_kind kind;
    enum form form;
    int count, root, start;
    bool in_place, is_noncommutative, is_root, is_member;
    struct buffer send, receive;
};

static uint64_t compose(uint64_t left, uint64_t right)
{
    uint32_t a = left >> 32, b = (uint32_t)left, c = right >> 32, d = (uint32_t)right;
    return (uint64_t)(a * c) << 32 | (a * d + b);
}

static void compose_vectors(void *in, void *inout, int *count, MPI_Datatype *type)
{
    int stride = *type == strided_type ? 2 : 1;
    for (int i = 0; i < *count * stride; i += stride)
        ((uint64_t *)inout)[i] = compose(((uint64_t *)in)[i], ((uint64_t *)inout)[i]);
}

static uint64_t make_value(const struct trial *t, int rank, int block, int index)
{
    uint64_t state = (uint64_t)rank << 48 | (uint64_t)block << 40 | (uint64_t)t->start << 32;
    return (random_next(&state) + index * 0x9e3779b97f4a7c15) | 1ULL << 32;
}

static bool has_varying_counts(const struct trial *t)
{
    return t->kind == GATHERV || t->kind == SCATTERV || t->kind == ALLGATHERV ||
           t->kind == ALLTOALLV || t->kind == ALLTOALLW || t->kind == REDUCE_SCATTER;
}

static bool is_alltoall(const struct trial *t) { return t->kind >= ALLTOALL && t->kind < REDUCE; }
static bool is_gather(const struct trial *t) { return t->kind == GATHER || t->kind == GATHERV; }
static bool is_scatter(const struct trial *t) { return t->kind == SCATTER || t->kind == SCATTERV; }

static bool is_reduce_scatter(const struct trial *t)
{
    return t->kind == REDUCE_SCATTER_BLOCK || t->kind == REDUCE_SCATTER;
}

/* The count of the block that belongs to `rank`, or that two ranks exchange. */
static int get_block_count(const struct trial *t, int rank, int other)
{
    if (is_reduce_scatter(t) && t->is_inter)
        return t->count * t->remote_size;
    return has_varying_counts(t)
               ? t->count * ((rank + (is_alltoall(t) ? other : 0) + t->count) % 3) / 2
               : t->count;
}

/* The v forms' blocks lie in reverse order with gaps. A buffer with one block has this rank's. */
static void init_buffer(const struct trial *t, struct buffer *buffer, int blocks, bool is_strided)
{
    *buffer =
        (struct buffer){.stride = 1 + is_strided, .type = is_strided ? strided_type : MPI_UINT64_T};
    bool has_gaps = has_varying_counts(t) && !is_reduce_scatter(t) && blocks;
    buffer->blocks = blocks ? blocks : 1;
    for (int i = 0; i < buffer->blocks; i++) {
        int block = has_gaps ? blocks - 1 - i : i;
        buffer->counts[block] = get_block_count(t, blocks ? block : t->rank, t->rank);
        buffer->displacements[block] = buffer->length;
        buffer->byte_displacements[block] = buffer->length * buffer->stride * (int)sizeof(uint64_t);
        buffer->types[block] = buffer->type;
        buffer->length += buffer->counts[block] + (has_gaps ? GAP : 0);
    }
    buffer->words = malloc((buffer->length * buffer->stride + 1) * sizeof *buffer->words);
}

static uint64_t *get_element(const struct buffer *buffer, int block, int index)
{
    return &buffer->words[(buffer->displacements[block] + index) * buffer->stride];
}

static void fill_block(const struct trial *t, const struct buffer *buffer, int block, int block_id)
{
    for (int i = 0; i < buffer->counts[block]; i++)
        *get_element(buffer, block, i) =
            make_value(t, t->rank + t->rank_offset, block_id,
                       i + (is_reduce_scatter(t) ? buffer->displacements[block] : 0));
}

static void fill_inputs(const struct trial *t)
{
    for (int i = 0; i <= t->receive.length * t->receive.stride; i++)
        t->receive.words[i] = poison_value;
    bool is_received = t->kind == BCAST ? t->is_root : t->in_place && !is_scatter(t);
    const struct buffer *buffer = is_received ? &t->receive : &t->send;
    if (is_received && t->kind >= GATHER && t->kind <= ALLGATHERV)
        fill_block(t, buffer, t->rank, 0);
    else
        for (int block = 0; block < buffer->blocks; block++)
            fill_block(t, buffer, block, is_reduce_scatter(t) ? 0 : block);
}

static uint64_t compute_reduction(const struct trial *t, int ranks, int index)
{
    uint64_t sum = make_value(t, t->remote_rank_offset, 0, index);
    for (int rank = 1; rank < ranks; rank++) {
        uint64_t next = make_value(t, rank + t->remote_rank_offset, 0, index);
        sum = t->is_noncommutative ? compose(sum, next) : sum + next;
    }
    return sum;
}

static uint64_t get_expected_value(const struct trial *t, int block, int index)
{
    if (t->kind == BCAST)
        return t->is_root ? make_value(t, t->rank + t->rank_offset, 0, index)
                          : make_value(t, t->root + t->remote_rank_offset, 0, index);
    if (is_scatter(t))
        return make_value(t, t->root + t->remote_rank_offset, t->rank, index);
    if (t->kind < REDUCE)
        return make_value(t, block + t->remote_rank_offset, is_alltoall(t) ? t->rank : 0, index);
    if (t->kind >= SCAN)
        return compute_reduction(t, t->rank + (t->kind == SCAN), index);
    return compute_reduction(t, t->remote_size,
                             index + (is_reduce_scatter(t) ? t->send.displacements[t->rank] : 0));
}

static bool has_result(const struct trial *t)
{
    if (is_gather(t) || t->kind == REDUCE)
        return t->is_root;
    if (is_scatter(t))
        return t->is_member && !t->in_place;
    if (t->kind == BCAST)
        return t->is_root || t->is_member;
    return t->kind != BARRIER && (t->kind != EXSCAN || t->rank > 0);
}

/* Also checks that nothing else in the receive buffer has been written. */
static void check_result(const struct trial *t)
{
    const struct buffer *buffer = &t->receive;
    for (int block = 0; has_result(t) && block < (is_reduce_scatter(t) ? 1 : buffer->blocks);
         block++) {
        int count = is_reduce_scatter(t) ? t->send.counts[t->rank] : buffer->counts[block];
        for (int i = 0; i < count; i++) {
            if (*get_element(buffer, block, i) != get_expected_value(t, block, i))
                FAIL("kind %d, form %d, count %d: block %d is wrong at %d on rank %d", t->kind,
                     t->form, t->count, block, i, t->rank);
            *get_element(buffer, block, i) = poison_value;
        }
    }
    bool keeps_input = t->in_place && (is_reduce_scatter(t) || (t->kind == EXSCAN && t->rank == 0));
    for (int i = 0; !keeps_input && i <= buffer->length * buffer->stride; i++)
        CHECK(buffer->words[i] == poison_value);
}

#define CALL(blocking, nonblocking, ...)                                \
    (t->form == BLOCKING      ? MPI_##blocking(__VA_ARGS__)             \
     : t->form == NONBLOCKING ? MPI_##nonblocking(__VA_ARGS__, request) \
                              : MPI_##blocking##_init(__VA_ARGS__, MPI_INFO_NULL, request))

static int call_collective(const struct trial *t, MPI_Request *request)
{
    const struct buffer *s = &t->send, *r = &t->receive;
    const void *in = t->in_place && !is_scatter(t) ? MPI_IN_PLACE : s->words;
    void *out = t->in_place && is_scatter(t) ? MPI_IN_PLACE : r->words;
    int send_count = s->counts[0], receive_count = r->counts[0], root = t->root;
    MPI_Op op = t->is_noncommutative ? compose_op : MPI_SUM;
    MPI_Comm comm = t->comm;
    switch (t->kind) {
    case BARRIER:
        return CALL(Barrier, Ibarrier, comm);
    case BCAST:
        return CALL(Bcast, Ibcast, out, receive_count, r->type, root, comm);
    case GATHER:
        return CALL(Gather, Igather, in, send_count, s->type, out, receive_count, r->type, root,
                    comm);
    case GATHERV:
        return CALL(Gatherv, Igatherv, in, send_count, s->type, out, r->counts, r->displacements,
                    r->type, root, comm);
    case SCATTER:
        return CALL(Scatter, Iscatter, in, send_count, s->type, out, receive_count, r->type, root,
                    comm);
    case SCATTERV:
        return CALL(Scatterv, Iscatterv, in, s->counts, s->displacements, s->type, out,
                    receive_count, r->type, root, comm);
    case ALLGATHER:
        return CALL(Allgather, Iallgather, in, send_count, s->type, out, receive_count, r->type,
                    comm);
    case ALLGATHERV:
        return CALL(Allgatherv, Iallgatherv, in, send_count, s->type, out, r->counts,
                    r->displacements, r->type, comm);
    case ALLTOALL:
        return CALL(Alltoall, Ialltoall, in, send_count, s->type, out, receive_count, r->type,
                    comm);
    case ALLTOALLV:
        return CALL(Alltoallv, Ialltoallv, in, s->counts, s->displacements, s->type, out, r->counts,
                    r->displacements, r->type, comm);
    case ALLTOALLW:
        return CALL(Alltoallw, Ialltoallw, in, s->counts, s->byte_displacements, s->types, out,
                    r->counts, r->byte_displacements, r->types, comm);
    case REDUCE:
        return CALL(Reduce, Ireduce, in, out, send_count, s->type, op, root, comm);
    case ALLREDUCE:
        return CALL(Allreduce, Iallreduce, in, out, send_count, s->type, op, comm);
    case REDUCE_SCATTER_BLOCK:
        return CALL(Reduce_scatter_block, Ireduce_scatter_block, in, out, send_count, s->type, op,
                    comm);
    case REDUCE_SCATTER:
        return CALL(Reduce_scatter, Ireduce_scatter, in, out, s->counts, s->type, op, comm);
    case SCAN:
        return CALL(Scan, Iscan, in, out, send_count, s->type, op, comm);
    default:
        return CALL(Exscan, Iexscan, in, out, send_count, s->type, op, comm);
    }
}

static void select_root(struct trial *t, uint64_t *common_seed)
{
    bool is_in_root_group =
        !t->is_inter || (random_below(common_seed, 2) == 0) == (t->rank_offset == 0);
    t->root = random_below(common_seed, is_in_root_group ? t->size : t->remote_size);
    t->is_root = is_in_root_group && t->root == t->rank;
    t->is_member = !t->is_inter || !is_in_root_group;
    if (!t->is_member)
        t->root = t->is_root ? MPI_ROOT : MPI_PROC_NULL;
}

/* `common_seed` is equal on all ranks, and `local_seed` differs. */
static void prepare_trial(struct trial *t, uint64_t *common_seed, uint64_t *local_seed)
{
    static const int max_counts[] = {2, 8, 8, 40, 40, 300, 300, 300, 3000, 3000, 3000, 90000};
    t->count = random_below(common_seed, max_counts[random_below(common_seed, 12)] + 1);
    bool has_blocks = (t->kind >= GATHER && t->kind < REDUCE) || is_reduce_scatter(t);
    if (t->count > 3000 && has_blocks)
        t->count /= (t->size + t->remote_size) / 2 * (t->is_inter ? 4 : 1);
    select_root(t, common_seed);
    bool is_rooted = is_gather(t) || is_scatter(t) || t->kind == REDUCE;
    t->in_place = random_below(common_seed, 3) == 0 && !t->is_inter && t->kind > BCAST &&
                  (!is_rooted || t->is_root);
    t->is_noncommutative = random_below(common_seed, 2);

    bool is_reduction = t->kind >= REDUCE, is_strided = random_below(common_seed, 4) == 0;
    int send_count = is_alltoall(t) || is_scatter(t) ? t->remote_size
                     : is_reduce_scatter(t)          ? t->size
                                                     : 0;
    int receive_count = has_blocks && !is_scatter(t) && !is_reduction
                            ? t->remote_size
                            : t->in_place * is_reduction * send_count;
    init_buffer(t, &t->send, send_count,
                is_reduction ? is_strided : random_below(local_seed, 4) == 0);
    init_buffer(t, &t->receive, receive_count,
                is_reduction ? is_strided : random_below(local_seed, 4) == 0);
}

static void run_trial(struct trial *t)
{
    /* A short persistent call is started often enough to get shared memory of its own. */
    int starts = t->form != PERSISTENT ? 1 : t->count == 2 ? 70 : 2;
    MPI_Request request = MPI_REQUEST_NULL;
    for (t->start = 0; t->start < starts; t->start++) {
        if (t->start == 0 && t->form == PERSISTENT)
            CHECK_SUCCESS(call_collective(t, &request));
        fill_inputs(t);
        CHECK_SUCCESS(t->form == PERSISTENT ? MPI_Start(&request) : call_collective(t, &request));
        CHECK_SUCCESS(MPI_Wait(&request, MPI_STATUS_IGNORE));
        check_result(t);
    }
    if (t->form == PERSISTENT)
        MPI_Request_free(&request);
    free(t->send.words);
    free(t->receive.words);
}

/* Frees `comm`. */
static void run_trials(MPI_Comm comm, int rank_offset, int remote_rank_offset, int rounds,
                       uint64_t *common_seed)
{
    struct trial t = {
        .comm = comm, .rank_offset = rank_offset, .remote_rank_offset = remote_rank_offset};
    MPI_Comm_test_inter(comm, &t.is_inter);
    MPI_Comm_rank(comm, &t.rank);
    MPI_Comm_size(comm, &t.size);
    t.remote_size = t.size;
    if (t.is_inter)
        MPI_Comm_remote_size(comm, &t.remote_size);
    uint64_t local_seed = test_seed() + t.rank + rank_offset;
    for (int round = 0; round < rounds; round++) {
        for (t.kind = 0; t.kind < (t.is_inter ? SCAN : KIND_COUNT); t.kind++) {
            t.form = (round + t.kind) % FORM_COUNT;
            prepare_trial(&t, common_seed, &local_seed);
            run_trial(&t);
        }
    }
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank, size, rounds = argc > 1 ? atoi(argv[1]) : 12;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(size <= MAX_RANKS);
    MPI_Type_create_resized(MPI_UINT64_T, 0, 2 * sizeof(uint64_t), &strided_type);
    MPI_Type_commit(&strided_type);
    MPI_Op_create(compose_vectors, false, &compose_op);
    uint64_t common_seed = test_seed() + size;

    MPI_Comm comm, half;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    run_trials(comm, 0, 0, rounds, &common_seed);
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank % 3 * size - rank, &comm);
    run_trials(comm, 0, 0, rounds, &common_seed);
    if (size > 1) {
        bool is_second = rank % 3 == 1;
        MPI_Comm_split(MPI_COMM_WORLD, is_second, rank, &half);
        MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, !is_second, 0, &comm);
        MPI_Comm_free(&half);
        run_trials(comm, is_second * MAX_RANKS, !is_second * MAX_RANKS, rounds, &common_seed);
    }
    MPI_Op_free(&compose_op);
    MPI_Type_free(&strided_type);
    MPI_Finalize();
}
