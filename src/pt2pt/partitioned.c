/* Partitioned communication. The sender sends one setup message, which is the only one matched by
 * rank and tag. Each of its partitions is then a message in a context private to the pair, so the
 * two sides may partition the data differently. */
#include "pt2pt/api.h"
#include "pt2pt/protocol/protocol.h"
#include "util/numeric.h"

#include <inttypes.h>
#include <stdlib.h>

struct partitioned_setup {
    uint64_t context;
    int64_t partition_count, partition_bytes;
};

struct partitioned_state {
    bool is_send;
    int rank, partition_count;
    struct partitioned_setup setup;
    struct request *setup_request;       /* transfers `setup`; NULL once complete */
    struct request **partition_requests; /* one for each of the sender's partitions */
    int64_t pending_count;
};

static void decrement_pending(struct request *parent)
{
    if (--((struct partitioned_state *)parent->owner)->pending_count == 0)
        request_complete(parent, parent->error ? parent->error : comm_check_revoked(parent->comm));
}

static void handle_partition_completion(struct request *child)
{
    struct request *parent = child->owner;
    parent->transferred_bytes += child->transferred_bytes;
    if (unlikely(child->error) && !parent->error &&
        error_get_class(child->error) != MPI_ERR_TRUNCATE)
        parent->error = child->error;
    decrement_pending(parent);
}

/* Makes `child` the request for sender partition `index` of `parent`'s packed stream. */
static struct request *attach_partition_request(struct request *parent, int64_t index,
                                                struct request *child)
{
    struct partitioned_state *state = parent->owner;
    child->stream_offset = min64(index * state->setup.partition_bytes, parent->size);
    child->size = min64(state->setup.partition_bytes, parent->size - child->stream_offset);
    child->owner = parent;
    child->on_complete = handle_partition_completion;
    return state->partition_requests[index] = child;
}

static void free_partition_requests(struct partitioned_state *state)
{
    for (int64_t i = 0; state->partition_requests && i < state->setup.partition_count; i++) {
        if (state->partition_requests[i])
            request_free(state->partition_requests[i]);
        state->partition_requests[i] = NULL;
    }
}

static void start_partitions(struct request *parent)
{
    struct partitioned_state *state = parent->owner;
    int64_t partition_count = state->setup.partition_count,
            sent_bytes = partition_count * state->setup.partition_bytes;
    if (!state->partition_requests)
        state->partition_requests = allocate(partition_count + 1, sizeof(struct request *));
    free_partition_requests(state);
    if (sent_bytes > parent->size)
        receive_set_truncation_error(parent, sent_bytes);
    else if (sent_bytes < parent->size && !comm_check_revoked(parent->comm))
        parent->error = error_new(MPI_ERR_COUNT,
                                  "partitioned size mismatch: rank %d sent %" PRId64
                                  " bytes with tag %d, expected %" PRId64
                                  " (partitions * count * datatype size)",
                                  parent->source, sent_bytes, parent->tag, parent->size);
    state->pending_count = partition_count + 1; /* the extra 1 defers completion past the loop */
    for (int i = 0; !state->is_send && i < partition_count; i++)
        receive_start(
            attach_partition_request(parent, i,
                                     receive_request_new(parent->comm, state->setup.context,
                                                         &parent->buffer, state->rank, i)));
    decrement_pending(parent);
}

static void handle_setup_completion(struct request *setup_request)
{
    struct request *parent = setup_request->owner;
    struct partitioned_state *state = parent->owner;
    request_free(setup_request);
    state->setup_request = NULL;
    if (!state->is_send && load_relaxed(&parent->state) == REQUEST_ACTIVE)
        start_partitions(parent);
}

static int start_request(struct request *parent)
{
    struct partitioned_state *state = parent->owner;
    parent->source = state->rank;
    if (state->rank == MPI_PROC_NULL) {
        request_complete(parent, comm_check_revoked(parent->comm));
        return MPI_SUCCESS;
    }
    parent->tag = parent->entry.envelope.tag;
    if (state->is_send || !state->setup_request)
        start_partitions(parent);
    return MPI_SUCCESS;
}

static void free_setup_request(struct request *setup_request)
{
    free(setup_request->owner);
    request_free(setup_request);
}

static void destroy_request(struct request *parent)
{
    struct partitioned_state *state = parent->owner;
    free_partition_requests(state);
    free(state->partition_requests);
    if (state->setup_request) { /* it must keep its position in the matching order */
        state->setup_request->owner = state;
        state->setup_request->on_complete = free_setup_request;
    } else {
        free(state);
    }
}

static int get_awaited_peer(const struct request *parent)
{
    return receive_get_awaited_peer(parent->comm,
                                    ((struct partitioned_state *)parent->owner)->rank);
}

static const struct request_ops partitioned_ops = {.start = start_request,
                                                   .destroy = destroy_request,
                                                   .get_awaited_peer = get_awaited_peer,
                                                   .forbids_active_free = true};

static void start_setup(struct request *parent, int64_t partition_bytes)
{
    static _Atomic uint64_t send_request_count;
    struct partitioned_state *state = parent->owner;
    struct comm *comm = parent->comm;
    struct buffer buffer = buffer_from_bytes(&state->setup, sizeof state->setup);
    uint64_t context = comm->context + CONTEXT_PARTITIONED;
    int tag = parent->entry.envelope.tag;
    struct request *setup_request = state->setup_request =
        state->is_send ? send_request_new(comm, context, &buffer, state->rank, tag, SEND_STANDARD)
                       : receive_request_new(comm, context, &buffer, state->rank, tag);
    setup_request->owner = parent;
    setup_request->on_complete = handle_setup_completion;
    if (state->is_send) {
        uint64_t data_context =
            context_derive(comm->context, ++send_request_count * VCI_COUNT, CONTEXT_PARTITIONED);
        state->setup = (struct partitioned_setup){data_context + CONTEXT_PARTITIONED,
                                                  state->partition_count, partition_bytes};
    }
    setup_request->ops->start(setup_request);
}

int partitioned_init(struct comm *comm, bool is_send, const void *base, int partition_count,
                     int64_t count, struct datatype *type, int rank, int tag,
                     struct request **request)
{
    int64_t element_count, bytes;
    if (partition_count < 0)
        return error_new(MPI_ERR_ARG, "partitions is %d, expected at least 0", partition_count);
    if (multiply_overflows(count, partition_count, &element_count) ||
        multiply_overflows(element_count, type->size, &bytes))
        return error_new(MPI_ERR_COUNT,
                         "the size of %d partitions of %" PRId64 " elements overflows",
                         partition_count, count);
    if (rank == MPI_ANY_SOURCE || tag == MPI_ANY_TAG)
        return error_new(rank == MPI_ANY_SOURCE ? MPI_ERR_RANK : MPI_ERR_TAG,
                         "a partitioned receive cannot have a wildcard source or tag");

    struct partitioned_state *state = allocate(1, sizeof *state);
    *state = (struct partitioned_state){
        .is_send = is_send, .rank = rank, .partition_count = partition_count};
    struct buffer buffer = buffer_make(base, element_count, type);
    vci_lock(comm->vci);
    *request = request_make_persistent(
        pt2pt_request_new(comm, &partitioned_ops, &buffer, (struct envelope){.tag = tag}));
    (*request)->owner = state;
    if (rank != MPI_PROC_NULL)
        start_setup(*request, count * type->size);
    vci_unlock(comm->vci);
    return MPI_SUCCESS;
}

static int check_partition(const struct request *parent, bool is_send, int partition)
{
    const struct partitioned_state *state = parent->owner;
    if (parent->ops != &partitioned_ops || state->is_send != is_send)
        return error_new(MPI_ERR_REQUEST, "the request is not from %s",
                         is_send ? "MPI_Psend_init" : "MPI_Precv_init");
    if (partition < 0 || partition >= state->partition_count)
        return error_new(MPI_ERR_ARG, "partition is %d, expected a value in [0, %d)", partition,
                         state->partition_count);
    return MPI_SUCCESS;
}

static int redirect_to_comm(const struct request *request, int error)
{
    if (error && request->comm)
        error_redirect(&request->comm->errhandler_owner);
    return error;
}

static int mark_partition_ready(struct request *parent, int partition)
{
    TRY(check_partition(parent, true, partition));
    struct partitioned_state *state = parent->owner;
    if (load_relaxed(&parent->state) == REQUEST_INACTIVE)
        return error_new(MPI_ERR_REQUEST, "the request is inactive; call MPI_Start first");
    if (state->rank == MPI_PROC_NULL)
        return MPI_SUCCESS;
    if (state->partition_requests[partition])
        return error_new(MPI_ERR_ARG, "partition %d is already marked ready", partition);
    send_start(attach_partition_request(parent, partition,
                                        send_request_new(parent->comm, state->setup.context,
                                                         &parent->buffer, state->rank, partition,
                                                         SEND_STANDARD)));
    return MPI_SUCCESS;
}

int partitioned_mark_ready(struct request *request, int low, int high, const int *partitions)
{
    int error = MPI_SUCCESS;
    struct vci *vci = request->vci;
    vci_lock(vci);
    for (int64_t i = low; !error && i <= high; i++)
        error = redirect_to_comm(
            request, mark_partition_ready(request, partitions ? partitions[i] : (int)i));
    vci_unlock(vci);
    return error;
}

struct partition_wait {
    struct wait_condition wait;
    struct request *request;
    int partition;
};

static bool has_arrived(struct wait_condition *wait)
{
    struct request *parent = ((struct partition_wait *)wait)->request;
    struct partitioned_state *state = parent->owner;
    if (load_relaxed(&parent->state) != REQUEST_ACTIVE)
        return true;
    int64_t bytes = parent->size / state->partition_count,
            sender_partition_bytes = state->setup.partition_bytes;
    if (state->setup_request || sender_partition_bytes == 0)
        return false;
    int64_t start = ((struct partition_wait *)wait)->partition * bytes;
    for (int64_t i = start / sender_partition_bytes; i * sender_partition_bytes < start + bytes;
         i++)
        if (i >= state->setup.partition_count || !request_is_complete(state->partition_requests[i]))
            return false;
    return true;
}

static int get_parrived_peer(struct wait_condition *wait)
{
    return get_awaited_peer(((struct partition_wait *)wait)->request);
}

int partitioned_test_arrived(struct request *request, int partition, int *flag)
{
    *flag = true;
    if (!request)
        return MPI_SUCCESS;
    TRY(redirect_to_comm(request, check_partition(request, false, partition)));
    struct partition_wait arrival_wait = {
        {.is_complete = has_arrived, .get_awaited_peer = get_parrived_peer, .comm = request->comm},
        request,
        partition};
    *flag = wait_test(request->vci, &arrival_wait.wait);
    /* A request that has failed is complete although partitions may be missing. */
    return *flag && request_is_complete(request) ? redirect_to_comm(request, request->error)
                                                 : MPI_SUCCESS;
}
