/* Converts the arguments of an MPI collective into a schedule key and an array of buffers. */
#include "coll/api.h"

#include "coll/queue.h"

#include <inttypes.h>
#include <stdlib.h>

enum { INLINE_BLOCK_COUNT = 32 };

struct coll_args {
    struct schedule_key key;
    struct coll_call call;
    struct buffer buffers[BUFFER_FIRST_BLOCK + INLINE_BLOCK_COUNT];
    int64_t sizes[INLINE_BLOCK_COUNT];
};

ALWAYS_INLINE void coll_args_init(struct coll_args *args, enum coll_kind kind, int root)
{
    args->key = (struct schedule_key){.kind = kind, .root = root};
    args->call = (struct coll_call){.buffers = args->buffers, .buffer_count = BUFFER_FIRST_BLOCK};
    memset(args->buffers, 0, BUFFER_FIRST_BLOCK * sizeof *args->buffers);
}

ALWAYS_INLINE int coll_args_destroy(struct coll_args *args, int error)
{
    if (unlikely(args->call.buffers != args->buffers))
        free(args->call.buffers);
    if (unlikely(args->key.sizes && args->key.sizes != args->sizes))
        free((void *)args->key.sizes);
    return error;
}

/* False if `comm->coll_state` exists and no provider accepts `bytes`. */
ALWAYS_INLINE bool may_use_provider(const struct comm *comm, int64_t bytes)
{
    return !comm->coll_state || bytes >= comm->coll_state->providers.min_bytes;
}

static NOINLINE int run_with_providers(struct coll_args *args, struct comm *comm, int64_t bytes,
                                       const struct coll_blocks *send,
                                       const struct coll_blocks *receive, enum coll_form form,
                                       struct request **request)
{
    struct coll_provider_args provider_args = {comm,       send,        receive, bytes,
                                               &args->key, &args->call, form,    request};
    int error = MPI_SUCCESS;
    if (!coll_providers_try_run(&coll_get_state(comm)->providers, &provider_args, &error))
        error = coll_run(comm, &args->key, &args->call, form, request);
    return coll_args_destroy(args, error);
}

ALWAYS_INLINE int run_call(struct coll_args *args, const struct coll_blocks *send,
                           const struct coll_blocks *receive, struct comm *comm,
                           enum coll_form form, struct request **request)
{
    if (unlikely(may_use_provider(comm, args->key.bytes)))
        return run_with_providers(args, comm, args->key.bytes, send, receive, form, request);
    return coll_args_destroy(args, coll_run(comm, &args->key, &args->call, form, request));
}

static bool is_in_place(const struct coll_blocks *blocks) { return blocks->base == MPI_IN_PLACE; }

/* The first `count` equal blocks as one buffer. */
ALWAYS_INLINE struct buffer make_blocks_buffer(const struct coll_blocks *blocks, int64_t count)
{
    return blocks->type ? buffer_make(blocks->base, count * blocks->count, blocks->type)
                        : buffer_from_bytes(NULL, 0);
}

ALWAYS_INLINE struct buffer get_block(const struct coll_blocks *blocks, int index)
{
    struct datatype *type = blocks->types ? blocks->types[index] : blocks->type;
    int64_t count = blocks->counts ? blocks->counts[index] : blocks->count;
    int64_t displacement = blocks->counts ? blocks->displacements[index] : index * count;
    uintptr_t offset = (uintptr_t)displacement * (blocks->types ? 1 : type->extent);
    return buffer_make((void *)((uintptr_t)blocks->base + offset), count, type);
}

/* Appends one buffer for each of `count` blocks. */
static void add_block_buffers(struct coll_args *args, const struct coll_blocks *blocks, int count)
{
    struct coll_call *call = &args->call;
    size_t total = (size_t)call->buffer_count + count;
    if (call->buffers != args->buffers)
        call->buffers = reallocate(call->buffers, total, sizeof *call->buffers);
    else if (total > ARRAY_LENGTH(args->buffers))
        call->buffers = memcpy(allocate(total, sizeof *call->buffers), args->buffers,
                               call->buffer_count * sizeof *call->buffers);
    for (int i = 0; i < count; i++)
        call->buffers[call->buffer_count++] = get_block(blocks, i);
}

static void add_block_sizes(struct coll_args *args, const struct coll_blocks *blocks, int count)
{
    int64_t *sizes = count > INLINE_BLOCK_COUNT ? allocate(count, sizeof *sizes) : args->sizes;
    for (int i = 0; i < count; i++)
        sizes[i] = blocks->counts[i] * blocks->type->size;
    args->key.sizes = sizes;
}

static COLD int make_aliasing_error(void)
{
    return error_new(MPI_ERR_BUFFER, "sendbuf and recvbuf are aliased; use MPI_IN_PLACE instead");
}

/* True only if the two buffers certainly overlap. */
ALWAYS_INLINE bool buffers_are_aliased(struct buffer a, struct buffer b)
{
    return a.base == b.base && a.layout == b.layout && a.bytes > 0 && b.bytes > 0;
}

/* Checks the block that a rank sends to itself. If only its length is wrong the call still runs,
 * so that the other ranks do not hang. */
ALWAYS_INLINE int check_self_block(struct coll_args *args, struct buffer sent,
                                   struct buffer received)
{
    if (unlikely(buffers_are_aliased(sent, received)))
        return make_aliasing_error();
    if (unlikely(sent.bytes != received.bytes))
        args->call.error =
            error_new(sent.bytes > received.bytes ? MPI_ERR_TRUNCATE : MPI_ERR_COUNT,
                      "this rank sends %" PRId64 " bytes to itself, expected %" PRId64
                      " (recvcount * size of recvtype)",
                      sent.bytes, received.bytes);
    return MPI_SUCCESS;
}

int coll_api_barrier(struct comm *comm, enum coll_form form, struct request **request)
{
    struct coll_args args;
    coll_args_init(&args, COLL_BARRIER, 0);
    return run_call(&args, NULL, NULL, comm, form, request);
}

int coll_api_broadcast(const struct coll_blocks *data, int root, struct comm *comm,
                       enum coll_form form, struct request **request)
{
    struct coll_args args;
    coll_args_init(&args, COLL_BROADCAST, root);
    args.buffers[BUFFER_RECEIVE] = make_blocks_buffer(data, 1);
    args.key.bytes = args.buffers[BUFFER_RECEIVE].bytes;
    return run_call(&args, data, data, comm, form, request);
}

/* Sets up a call with one `local_block` and, if `has_all_blocks`, one block per rank in the buffer
 * `all_blocks_index`. */
ALWAYS_INLINE int set_gather_scatter_args(struct coll_args *args, const struct comm *comm,
                                          const struct coll_blocks *local_block,
                                          const struct coll_blocks *all_blocks,
                                          int all_blocks_index, bool has_all_blocks,
                                          bool has_equal_blocks)
{
    args->key.in_place = has_all_blocks && is_in_place(local_block) && !comm_is_inter(comm);
    struct buffer local_buffer = make_blocks_buffer(local_block, 1);
    args->buffers[all_blocks_index == BUFFER_SEND ? BUFFER_RECEIVE : BUFFER_SEND] = local_buffer;
    if (has_all_blocks && !comm_is_inter(comm) && !args->key.in_place) {
        struct buffer self_block = get_block(all_blocks, comm->rank);
        TRY(all_blocks_index == BUFFER_SEND ? check_self_block(args, self_block, local_buffer)
                                            : check_self_block(args, local_buffer, self_block));
    }
    if (has_equal_blocks)
        args->key.bytes =
            has_all_blocks ? make_blocks_buffer(all_blocks, 1).bytes : local_buffer.bytes;
    if (has_all_blocks && has_equal_blocks)
        args->buffers[all_blocks_index] = make_blocks_buffer(all_blocks, comm->remote_size);
    else if (has_all_blocks)
        add_block_buffers(args, all_blocks, comm->remote_size);
    return MPI_SUCCESS;
}

static bool is_root(const struct comm *comm, int root)
{
    return root == (comm_is_inter(comm) ? MPI_ROOT : comm->rank);
}

int coll_api_gather_scatter(enum coll_kind kind, const struct coll_blocks *local_block,
                            const struct coll_blocks *all_blocks, int root, struct comm *comm,
                            enum coll_form form, struct request **request)
{
    bool is_gather = kind == COLL_GATHER || kind == COLL_GATHERV;
    bool has_equal_blocks = (kind == COLL_GATHER || kind == COLL_SCATTER) && !comm_is_inter(comm);
    struct coll_args args;
    coll_args_init(&args, has_equal_blocks ? kind : is_gather ? COLL_GATHERV : COLL_SCATTERV, root);
    TRY(set_gather_scatter_args(&args, comm, local_block, all_blocks,
                                is_gather ? BUFFER_RECEIVE : BUFFER_SEND, is_root(comm, root),
                                has_equal_blocks));
    return run_call(&args, is_gather ? local_block : all_blocks,
                    is_gather ? all_blocks : local_block, comm, form, request);
}

int coll_api_allgather(enum coll_kind kind, const struct coll_blocks *send,
                       const struct coll_blocks *receive, struct comm *comm, enum coll_form form,
                       struct request **request)
{
    struct coll_args args;
    coll_args_init(&args, kind, 0);
    TRY(set_gather_scatter_args(&args, comm, send, receive, BUFFER_RECEIVE, true,
                                kind == COLL_ALLGATHER));
    if (comm_is_inter(comm))
        args.key.unit_bytes = args.call.buffers[BUFFER_SEND].bytes;
    else if (kind == COLL_ALLGATHERV)
        add_block_sizes(&args, receive, comm->size);
    return run_call(&args, send, receive, comm, form, request);
}

int coll_api_alltoall(enum coll_kind kind, const struct coll_blocks *send,
                      const struct coll_blocks *receive, struct comm *comm, enum coll_form form,
                      struct request **request)
{
    struct coll_args args;
    coll_args_init(&args, comm_is_inter(comm) ? COLL_ALLTOALLV : kind, 0);
    bool in_place = args.key.in_place = is_in_place(send);
    if (!in_place && !comm_is_inter(comm))
        TRY(check_self_block(&args, get_block(send, comm->rank), get_block(receive, comm->rank)));
    if (args.key.kind == COLL_ALLTOALL) {
        args.key.bytes = make_blocks_buffer(receive, 1).bytes;
        args.buffers[BUFFER_SEND] = make_blocks_buffer(send, comm->size);
        args.buffers[BUFFER_RECEIVE] = make_blocks_buffer(receive, comm->size);
    } else {
        add_block_buffers(&args, receive, comm->remote_size);
        add_block_buffers(&args, send, in_place ? 0 : comm->remote_size);
    }
    return run_call(&args, send, receive, comm, form, request);
}

int coll_get_neighbor_source_count(const struct comm *comm)
{
    return comm->coll_state ? comm->coll_state->node_map.neighbors.source_count : 0;
}

int coll_get_neighbor_destination_count(const struct comm *comm)
{
    return comm->coll_state ? comm->coll_state->node_map.neighbors.destination_count : 0;
}

int coll_api_neighbor_exchange(enum coll_kind kind, const struct coll_blocks *send,
                               const struct coll_blocks *receive, struct comm *comm,
                               enum coll_form form, struct request **request)
{
    if (!comm->coll_state || !comm->coll_state->node_map.has_topology)
        return error_new(MPI_ERR_TOPOLOGY,
                         "comm has no topology, expected a Cartesian or graph topology");
    const struct neighbors *neighbors = &comm->coll_state->node_map.neighbors;
    struct coll_args args;
    coll_args_init(&args, kind, 0);
    if (kind == COLL_NEIGHBOR_ALLGATHER)
        args.buffers[BUFFER_SEND] = make_blocks_buffer(send, 1);
    add_block_buffers(&args, receive, neighbors->source_count);
    if (kind == COLL_NEIGHBOR_ALLTOALL)
        add_block_buffers(&args, send, neighbors->destination_count);
    return run_call(&args, send, receive, comm, form, request);
}

int coll_api_reduce(enum coll_kind kind, const void *operand, const struct coll_blocks *result,
                    struct op *op, int root, struct comm *comm, enum coll_form form,
                    struct request **request)
{
    struct coll_args args;
    coll_args_init(&args, kind, root);
    if (unlikely(root == MPI_PROC_NULL))
        return run_call(&args, NULL, NULL, comm, form, request);
    struct datatype *type = result->type;
    TRY(reduction_prepare(&args.call.reduction, op, type));
    args.key.unit_bytes = args.call.reduction.unit_bytes;
    args.key.is_noncommutative = !op->is_commutative;
    args.key.in_place = operand == MPI_IN_PLACE;

    int64_t count = result->count;
    if (kind == COLL_REDUCE_SCATTER_BLOCK)
        count *= comm->size;
    for (int rank = 0; kind == COLL_REDUCE_SCATTER && rank < comm->size; rank++)
        count += result->counts[rank];
    bool has_result = kind != COLL_REDUCE || is_root(comm, root);
    args.buffers[BUFFER_SEND] = buffer_make(operand, count, type);
    args.buffers[BUFFER_RECEIVE] = buffer_make(result->base, count, type);
    if (unlikely(operand == result->base) && has_result && count > 0 && type->size > 0 &&
        root != MPI_ROOT)
        return make_aliasing_error();
    if (kind == COLL_REDUCE_SCATTER)
        add_block_sizes(&args, result, comm->size);
    else
        args.key.bytes = result->count * type->size;
    if (unlikely(may_use_provider(comm, count * type->size)))
        return run_with_providers(&args, comm, count * type->size,
                                  EQUAL_BLOCKS(operand, count, type), result, form, request);
    return coll_args_destroy(&args, coll_run(comm, &args.key, &args.call, form, request));
}
