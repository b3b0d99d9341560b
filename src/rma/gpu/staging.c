#include "rma/gpu/staging.h"

#include "datatype/gpu/gpu_pack.h"
#include "rma/shm/direct.h"

#include <stdlib.h>

/* Redirects `*buffer` to new host memory for the operation's range. The caller frees `*staging`. */
static int stage_in_host_memory(const struct rma_operation *operation, struct buffer *buffer,
                                bool copies_contents, char **staging)
{
    int64_t bytes = operation->end - operation->start;
    if (!(*staging = malloc(bytes)))
        return error_no_memory(bytes, "a host copy of GPU memory");
    TRY(copies_contents ? buffer_pack(buffer, operation->start, bytes, *staging) : MPI_SUCCESS);
    *buffer = buffer_from_bytes((char *)((uintptr_t)*staging - operation->start), operation->end);
    return MPI_SUCCESS;
}

static bool modifies_target(const struct rma_operation *operation)
{
    return operation->action == RMA_PUT || operation->action == RMA_COMPARE_AND_SWAP ||
           (operation->action != RMA_GET && operation->reduction.op->kind != OP_NO_OP);
}

/* The atomic lock is held from the copy to the host until the copy back. */
static int update_local_gpu_target(struct rma_target *target, const struct rma_operation *operation)
{
    struct rma_operation staged = *operation;
    char *staging = NULL;
    shm_spinlock_acquire(target->atomic_lock);
    int error = stage_in_host_memory(operation, &staged.target, true, &staging);
    if (!error)
        direct_issue(&(struct shm_spinlock){0}, &staged);
    if (!error && modifies_target(operation))
        error = buffer_unpack(&operation->target, operation->start,
                              operation->end - operation->start, staging);
    shm_spinlock_release(target->atomic_lock);
    free(staging);
    return error;
}

/* Only bulk messages and replies can outlive this call, and both can use GPU memory directly. */
int rma_gpu_issue(struct win *win, struct rma_target *target, const struct rma_operation *operation,
                  struct request *request)
{
    bool uses_am = target->path == PATH_AM;
    if (target->path == PATH_DIRECT && operation->action <= RMA_GET)
        return direct_put_get(operation);
    struct rma_operation staged = *operation;
    char *operands = NULL, *result = NULL;
    int error = MPI_SUCCESS;
    if (operation->operands.gpu && modifies_target(operation) &&
        !(uses_am && rma_operation_is_bulk(operation, 0)))
        error = stage_in_host_memory(operation, &staged.operands, true, &operands);
    if (operation->result.gpu && operation->action != RMA_PUT && !uses_am && !error)
        error = stage_in_host_memory(operation, &staged.result, false, &result);
    if (!error && operation->target.gpu)
        error = update_local_gpu_target(target, &staged);
    else if (!error)
        win_issue_on_path(win, target, &staged, request);
    if (result)
        op_queue_flush_local(&target->queue_origin);
    if (!error && result)
        error = buffer_unpack(&operation->result, operation->start,
                              operation->end - operation->start, result);
    free(operands);
    free(result);
    return error;
}

static int copy_segments(struct gpu *gpu, const struct op_fragment *fragment, bool is_write,
                         char *data)
{
    struct gpu_stream *stream;
    TRY(gpu_stream_acquire(gpu, &stream));
    char *packed = is_write ? memcpy(stream->pinned, data, fragment->bytes) : stream->pinned;
    for (int i = 0; i < fragment->segment_count; packed += fragment->segments[i++].length) {
        char *target_address = segment_get_address(&fragment->segments[i]);
        gpu_copy(stream, is_write ? target_address : packed, is_write ? packed : target_address,
                 fragment->segments[i].length);
    }
    if (!is_write && !gpu_stream_synchronize(stream))
        memcpy(data, stream->pinned, fragment->bytes);
    return gpu_stream_release(stream);
}

bool fragment_try_copy_gpu(const struct op_fragment *fragment, bool is_write, char *data)
{
    struct gpu *gpu = gpu_find_in_segments(NULL, fragment->segments, fragment->segment_count);
    int error = gpu ? copy_segments(gpu, fragment, is_write, data) : MPI_SUCCESS;
    if (error) {
        char cause[MPI_MAX_ERROR_STRING];
        error_get_message(error, cause);
        error_fatal("RMA access to GPU memory failed: %s", cause);
    }
    return gpu != NULL;
}
