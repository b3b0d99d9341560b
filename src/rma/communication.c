/* Validates each RMA operation and issues it on its target's path. */
#include "rma/communication.h"

#include "progress/poll_budget.h"
#include "rma/am/am.h"
#include "rma/gpu/staging.h"
#include "util/numeric.h"

#include <inttypes.h>

/* Computes the byte range that `elements` cover at `offset`. Returns false on overflow. */
static bool compute_span(const struct typed_buffer *elements, int64_t offset,
                         struct datatype_segment *span)
{
    const struct datatype *type = elements->type;
    int64_t last_offset;
    return !multiply_overflows(elements->count - 1, type->extent, &last_offset) &&
           !add_overflows(offset, type->true_lower_bound, &offset) &&
           !add_overflows(offset, min64(last_offset, 0), &span->displacement) &&
           !(last_offset < 0 ? subtract_overflows(type->true_extent, last_offset, &span->length)
                             : add_overflows(type->true_extent, last_offset, &span->length));
}

/* The gaps of a type need not be attached. */
static bool is_attached(struct win *win, int rank, const struct datatype_segment *span,
                        const struct buffer *buffer)
{
    struct region_tree *regions = &win->targets[rank].control->regions;
    if (region_tree_covers(regions, win_get_peer(win, rank), span, 1))
        return true;
    struct datatype_segment segments[MAX_FRAGMENT_SEGMENTS];
    for (int64_t offset = 0; buffer->layout && offset < buffer->bytes;) {
        int count = datatype_get_segments(buffer->layout, offset, buffer->bytes - offset, segments,
                                          MAX_FRAGMENT_SEGMENTS);
        for (int i = 0; i < count; offset += segments[i++].length)
            segments[i].displacement += (intptr_t)buffer->base;
        if (!region_tree_covers(regions, win_get_peer(win, rank), segments, count))
            return false;
    }
    return buffer->layout != NULL;
}

/* Checks the range. For a dynamic window on another host, the target checks it. */
static int compute_target_buffer(struct win *win, int rank, MPI_Aint displacement,
                                 const struct typed_buffer *elements, struct buffer *buffer)
{
    const struct rma_target *target = &win->targets[rank];
    int64_t offset, bytes;
    struct datatype_segment span;
    if (multiply_overflows(displacement, target->displacement_unit, &offset) ||
        multiply_overflows(elements->count, elements->type->size, &bytes) ||
        !compute_span(elements, offset, &span))
        return error_new(MPI_ERR_RMA_RANGE,
                         "the byte range of target_disp %" PRId64 " and target_count %" PRId64
                         " overflows 64 bits",
                         (int64_t)displacement, elements->count);
    void *base = (void *)((uintptr_t)target->base + offset);
    *buffer = target == win->self ? buffer_make(base, elements->count, elements->type)
                                  : buffer_make_host(base, elements->count, elements->type);
    if (bytes == 0)
        return MPI_SUCCESS;
    if (win->flavor == MPI_WIN_FLAVOR_DYNAMIC)
        return !target->control || is_attached(win, rank, &span, buffer)
                   ? MPI_SUCCESS
                   : error_new(MPI_ERR_RMA_RANGE,
                               "rank %d has not attached the %" PRId64 " bytes at %#" PRIx64, rank,
                               span.length, (uint64_t)span.displacement);
    if (span.displacement >= 0 && span.length <= target->size - span.displacement)
        return MPI_SUCCESS;
    return error_new(MPI_ERR_RMA_RANGE,
                     "%" PRId64 " bytes at offset %" PRId64
                     " are outside rank %d's window of %" PRId64 " bytes",
                     span.length, span.displacement, rank, target->size);
}

/* Checks the epoch and the range. `*buffer` is the target memory, or empty for MPI_PROC_NULL. */
static int resolve_target(struct win *win, int rank, MPI_Aint displacement,
                          const struct typed_buffer *elements, struct buffer *buffer)
{
    *buffer = (struct buffer){0};
    if (rank == MPI_PROC_NULL)
        return MPI_SUCCESS;
    TRY(win_check_rank(win, rank));
    if (!win_access_is_open(win, &win->targets[rank]))
        TRY(win_wait_for_access(win, &win->targets[rank]));
    return compute_target_buffer(win, rank, displacement, elements, buffer);
}

inline void win_issue_on_path(struct win *win, struct rma_target *target,
                              const struct rma_operation *operation, struct request *request)
{
    if (target->path == PATH_DIRECT) {
        direct_issue(target->atomic_lock, operation);
    } else if (target->path == PATH_OP_QUEUE) {
        op_queue_issue(&target->queue_origin, operation);
        if (request)
            op_queue_flush_local(&target->queue_origin);
    } else {
        vci_lock(win->vci);
        am_issue(win->am, win_get_target_rank(win, target), operation, request);
        vci_unlock(win->vci);
    }
}

static int issue_operation(struct win *win, int rank, const struct rma_operation *operation,
                           struct request *request)
{
    if (rank == MPI_PROC_NULL || operation->start == operation->end)
        return MPI_SUCCESS;
    struct rma_target *target = &win->targets[rank];
    win_record_operation(win);
    if (operation->action == RMA_GET)
        fence_stores(UNFENCED_ATOMIC);
    else if (target->path != PATH_AM)
        emit_trace_event(TRACE_SEND_DIRECT, NULL, win_get_peer(win, rank), 0,
                         operation->end - operation->start);
    if (unlikely(rma_operation_uses_gpu(operation)))
        return rma_gpu_issue(win, target, operation, request);
    win_issue_on_path(win, target, operation, request);
    return MPI_SUCCESS;
}

static struct request *begin_request(struct win *win, struct request **request)
{
    static const struct request_ops ops = {0};
    if (!request)
        return NULL;
    vci_lock(win->vci);
    *request = request_new(win->comm, &ops);
    (*request)->pending_count = 1;
    vci_unlock(win->vci);
    return *request;
}

static int end_request(struct win *win, struct request *request, int error)
{
    if (request) {
        vci_lock(win->vci);
        rma_request_complete_part(request);
        /* MPI_Wait does not drive progress for a request that is already complete. */
        if (request_is_complete(request))
            poll_budget_charge(win->vci, win->am ? POLL_COST_MEDIUM : POLL_COST_MIN, false);
        if (unlikely(error))
            request_detach(request);
        vci_unlock(win->vci);
    }
    return error;
}

static struct buffer make_typed_buffer(const struct typed_buffer *buffer)
{
    return buffer_make(buffer->base, buffer->count, buffer->type);
}

static int check_capacity(int rank, const char *source_name, int64_t bytes,
                          const char *destination_name, int64_t capacity)
{
    if (likely(bytes <= capacity) || rank == MPI_PROC_NULL)
        return MPI_SUCCESS;
    return error_new(MPI_ERR_TRUNCATE,
                     "%s buffer has %" PRId64 " bytes, expected at most %" PRId64
                     " (the %s buffer)",
                     source_name, bytes, capacity, destination_name);
}

int win_put_get_slow_path(struct win *win, enum rma_action action,
                          const struct typed_buffer *origin, int rank, MPI_Aint displacement,
                          const struct typed_buffer *target, struct request **request)
{
    struct rma_operation operation;
    operation.action = action;
    operation.start = 0;
    operation.operands = operation.result = make_typed_buffer(origin);
    TRY(resolve_target(win, rank, displacement, target, &operation.target));
    operation.end = action == RMA_PUT ? operation.operands.bytes : operation.target.bytes;
    TRY(action == RMA_PUT
            ? check_capacity(rank, "origin", operation.end, "target", operation.target.bytes)
            : check_capacity(rank, "target", operation.end, "origin", operation.result.bytes));
    struct request *new_request = begin_request(win, request);
    return end_request(win, new_request, issue_operation(win, rank, &operation, new_request));
}

static int check_element_types(const struct typed_buffer *origin, const struct typed_buffer *target)
{
    const struct datatype *origin_element = origin->type->element_type,
                          *target_element = target->type->element_type;
    if (likely(origin_element == target_element) || origin->count * origin->type->size == 0 ||
        !target_element ||
        (origin_element && origin_element->size == target_element->size &&
         origin_element->category == target_element->category))
        return MPI_SUCCESS;
    return error_new(MPI_ERR_TYPE, "origin and target datatypes have different predefined types");
}

int win_accumulate_slow_path(struct win *win, const struct typed_buffer *origin,
                             const struct typed_buffer *result, int rank, MPI_Aint displacement,
                             const struct typed_buffer *target, struct op *op,
                             struct request **request)
{
    struct rma_operation operation;
    operation.action = result ? RMA_GET_ACCUMULATE : RMA_ACCUMULATE;
    operation.start = operation.end = 0;
    operation.operands = operation.result = (struct buffer){0};
    if (target->count == 0 && op->kind < OP_REPLACE) /* any operation is valid for no elements */
        op = object_find(&op_pool, MPI_REPLACE);
    TRY(reduction_prepare_accumulate(&operation.reduction, op, target->type));
    TRY(resolve_target(win, rank, displacement, target, &operation.target));
    if (op->kind != OP_NO_OP) {
        operation.operands = make_typed_buffer(origin);
        operation.end = operation.operands.bytes;
        TRY(check_capacity(rank, "origin", operation.end, "target", operation.target.bytes));
        if (op->kind != OP_REPLACE)
            TRY(check_element_types(origin, target));
        if (operation.end != operation.target.bytes &&
            operation.end % operation.reduction.unit_bytes != 0)
            return error_new(MPI_ERR_TYPE,
                             "origin buffer has %" PRId64
                             " bytes, expected a multiple of the target element size %" PRId64,
                             operation.end, (int64_t)operation.reduction.unit_bytes);
    }
    if (result) {
        operation.result = make_typed_buffer(result);
        TRY(check_capacity(rank, "target", operation.target.bytes, "result",
                           operation.result.bytes));
    }
    struct request *new_request = begin_request(win, request);
    int error = issue_operation(win, rank, &operation, new_request);
    if (result && !error && operation.end < operation.target.bytes) { /* the rest is only read */
        operation.start = operation.end;
        operation.end = operation.target.bytes;
        reduction_prepare_accumulate(&operation.reduction, object_find(&op_pool, MPI_NO_OP),
                                     target->type);
        error = issue_operation(win, rank, &operation, new_request);
    }
    return end_request(win, new_request, error);
}

int win_compare_and_swap_slow_path(struct win *win, const void *origin, const void *compare,
                                   void *result, struct datatype *type, int rank,
                                   MPI_Aint displacement)
{
    if (!type->is_permanent || type->element_type->category > CATEGORY_LOGICAL)
        return error_new(MPI_ERR_TYPE, "datatype is not a predefined integer, logical or byte");
    char expected[MAX_SMALL_COPY_BYTES];
    struct buffer compare_buffer = buffer_make(compare, 1, type);
    TRY(buffer_pack(&compare_buffer, 0, type->size, expected));
    struct rma_operation operation;
    operation.action = RMA_COMPARE_AND_SWAP;
    operation.start = 0;
    operation.end = operation.reduction.unit_bytes = type->size;
    operation.operands = buffer_make(origin, 1, type);
    operation.result = buffer_make(result, 1, type);
    operation.compare = expected;
    TRY(resolve_target(win, rank, displacement, &(struct typed_buffer){NULL, 1, type},
                       &operation.target));
    return issue_operation(win, rank, &operation, NULL);
}
