/* The provider for large blocking reductions of GPU buffers on one host, without staging. Each rank
 * opens the others' buffers by CUDA IPC, reduces one slice of all operands, and writes it to every
 * result that contains the slice. */
#include "coll/error_allreduce.h"
#include "coll/provider.h"
#include "core/cvar.h"
#include "op/gpu/gpu_reduce.h"

#include <stdlib.h>

enum { BUFFER_OPERAND, BUFFER_RESULT, BUFFER_ROLE_COUNT };

/* Allgathered from each rank. The IPC handle of an unused buffer has size 0. */
struct ipc_reduce_rank_info {
    bool is_eligible;
    uint64_t call_hash; /* of the arguments that must match */
    struct gpu_ipc_handle ipc_handles[BUFFER_ROLE_COUNT];
};

struct ipc_reduce {
    struct comm *comm;
    const struct schedule_key *key;
    const struct reduction *reduction;
    struct gpu_stream *stream;
    struct ipc_reduce_rank_info *rank_infos;
    char *(*addresses)[BUFFER_ROLE_COUNT]; /* local mappings, by rank */
};

static bool is_reduce_scatter(const struct schedule_key *key)
{
    return key->kind == COLL_REDUCE_SCATTER || key->kind == COLL_REDUCE_SCATTER_BLOCK;
}

/* Byte offset of `rank`'s slice; for a `rank` equal to the communicator's size, the total. */
static int64_t get_slice_offset(const struct ipc_reduce *context, int rank)
{
    const struct schedule_key *key = context->key;
    int64_t start = 0,
            slice_bytes = round_up(key->bytes / context->comm->size + 1, CACHE_LINE_PAIR);
    if (!is_reduce_scatter(key))
        return min64(rank * slice_bytes, key->bytes);
    for (int lower_rank = 0; lower_rank < rank; lower_rank++)
        start += get_block_bytes(key, lower_rank);
    return start;
}

/* An in-place reduce-scatter is not eligible: it would overwrite operands that others still
 * read. */
static void export_buffers(struct ipc_reduce *context, const struct coll_call *call)
{
    const struct schedule_key *key = context->key;
    int rank = context->comm->rank;
    const struct buffer *result = &call->buffers[BUFFER_RECEIVE];
    const struct buffer *operand = key->in_place ? result : &call->buffers[BUFFER_SEND];
    bool exports_result =
        !is_reduce_scatter(key) && (key->kind != COLL_REDUCE || key->root == rank);
    bool has_result =
        exports_result || (is_reduce_scatter(key) &&
                           get_slice_offset(context, rank + 1) > get_slice_offset(context, rank));
    struct ipc_reduce_rank_info *local_info = &context->rank_infos[rank];
    local_info->call_hash =
        hash_mix64(hash_mix64(hash_mix64(operand->bytes) + key->kind) + key->root) +
        context->reduction->op->kind;
    local_info->is_eligible =
        operand->gpu && buffer_is_contiguous(operand) &&
        !(is_reduce_scatter(key) && key->in_place) &&
        (!has_result || result->gpu == operand->gpu) &&
        gpu_ipc_export(operand->gpu, operand->base, operand->bytes, peer_hash_self(),
                       &local_info->ipc_handles[BUFFER_OPERAND]) &&
        (!exports_result ||
         gpu_ipc_export(result->gpu, result->base, result->bytes, peer_hash_self(),
                        &local_info->ipc_handles[BUFFER_RESULT])) &&
        !gpu_stream_acquire(operand->gpu, &context->stream);
    context->addresses[rank][BUFFER_OPERAND] = operand->base;
    context->addresses[rank][BUFFER_RESULT] = has_result ? result->base : NULL;
}

/* Returns the reduction kernel, or NULL if a buffer cannot be opened or no kernel applies. */
static void *open_peer_buffers(struct ipc_reduce *context)
{
    uintptr_t address_bits = 0;
    for (int rank = 0; rank < context->comm->size; rank++)
        for (int role = 0; role < BUFFER_ROLE_COUNT; role++) {
            const struct gpu_ipc_handle *ipc_handle = &context->rank_infos[rank].ipc_handles[role];
            char **address = &context->addresses[rank][role];
            if (rank != context->comm->rank && ipc_handle->size &&
                !(*address = gpu_ipc_open(context->stream, ipc_handle)))
                return NULL;
            address_bits |= (uintptr_t)*address;
        }
    return reduction_get_gpu_kernel(context->reduction, context->stream, address_bits);
}

/* Starts with the operand of `result_rank`, because in place it aliases the result. */
static int reduce_slice(struct ipc_reduce *context, void *kernel)
{
    const struct schedule_key *key = context->key;
    int rank = context->comm->rank, size = context->comm->size;
    int result_rank = key->kind == COLL_REDUCE ? key->root : rank;
    int64_t start = get_slice_offset(context, rank),
            bytes = get_slice_offset(context, rank + 1) - start;
    if (bytes == 0)
        return MPI_SUCCESS;
    char *out =
        context->addresses[result_rank][BUFFER_RESULT] + (is_reduce_scatter(key) ? 0 : start);
    for (int i = 1; i < size; i++)
        reduction_enqueue_gpu_kernel(
            context->reduction, context->stream, kernel, out,
            i == 1 ? context->addresses[result_rank][BUFFER_OPERAND] + start : out,
            context->addresses[(result_rank + i) % size][BUFFER_OPERAND] + start, bytes);
    for (int i = 1; i < size && key->kind == COLL_ALLREDUCE; i++)
        gpu_copy(context->stream, context->addresses[(rank + i) % size][BUFFER_RESULT] + start, out,
                 bytes);
    return gpu_stream_synchronize(context->stream);
}

static int run_ipc_reduce(struct ipc_reduce *context, bool *is_done)
{
    struct ipc_reduce_rank_info *rank_infos = context->rank_infos;
    TRY(coll_allgather_bytes(context->comm, MPI_IN_PLACE, sizeof *rank_infos, rank_infos));
    for (int rank = 0; rank < context->comm->size; rank++)
        if (!rank_infos[rank].is_eligible || rank_infos[rank].call_hash != rank_infos->call_hash)
            return MPI_SUCCESS;
    void *kernel = open_peer_buffers(context);
    *is_done = kernel != NULL;
    TRY(coll_allreduce_values(context->comm, is_done, 1, MPI_C_BOOL, MPI_LAND));
    return *is_done ? error_allreduce_code(context->comm, reduce_slice(context, kernel))
                    : MPI_SUCCESS;
}

static int64_t attach_provider(const struct node_map *node_map, void **context)
{
    (void)context;
    bool is_supported = node_map->host_count == 1 && node_map->size > 1 && !node_map->remote_size;
    return is_supported ? CVAR_VALUE(coll_gpu_ipc_bytes) : INT64_MAX;
}

static bool try_reduce(void *provider_context, const struct coll_provider_args *args, int *error)
{
    (void)provider_context;
    struct comm *comm = args->comm;
    if (args->form != FORM_BLOCKING || args->key->kind < COLL_REDUCE ||
        args->key->kind > COLL_REDUCE_SCATTER || !gpu_should_use_direct(args->bytes))
        return false;
    struct ipc_reduce context = {
        .comm = comm, .key = args->key, .reduction = &args->call->reduction};
    context.rank_infos = allocate(comm->size, sizeof *context.rank_infos);
    context.addresses = allocate(comm->size, sizeof *context.addresses);
    bool is_done = false;
    export_buffers(&context, args->call);
    *error = run_ipc_reduce(&context, &is_done);
    for (int rank = 0; rank < comm->size; rank++)
        for (int role = 0; role < BUFFER_ROLE_COUNT; role++)
            if (rank != comm->rank && context.addresses[rank][role])
                gpu_ipc_close(context.stream->gpu, &context.rank_infos[rank].ipc_handles[role]);
    if (context.stream)
        gpu_stream_release(context.stream);
    free(context.rank_infos);
    free((void *)context.addresses);
    return is_done || *error;
}

const struct coll_provider coll_gpu_ipc_provider = {attach_provider, try_reduce, NULL};
