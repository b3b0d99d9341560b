/* The signature check of each transfer, and the notification that aborts the call on all ranks. */
#include "coll/schedule/step.h"
#include "pt2pt/message.h"

#include <inttypes.h>

const char *signature_get_kind_name(uint32_t signature)
{
    static const char *const names[SIGNATURE_KIND + 1] = {
        [COLL_BARRIER] = "MPI_Barrier",
        [COLL_BROADCAST] = "MPI_Bcast",
        [COLL_GATHER] = "MPI_Gather",
        [COLL_GATHERV] = "MPI_Gatherv",
        [COLL_SCATTER] = "MPI_Scatter",
        [COLL_SCATTERV] = "MPI_Scatterv",
        [COLL_ALLGATHER] = "MPI_Allgather",
        [COLL_ALLGATHERV] = "MPI_Allgatherv",
        [COLL_ALLTOALL] = "MPI_Alltoall",
        [COLL_ALLTOALLV] = "MPI_Alltoallv or MPI_Alltoallw",
        [COLL_REDUCE] = "MPI_Reduce",
        [COLL_ALLREDUCE] = "MPI_Allreduce",
        [COLL_REDUCE_SCATTER_BLOCK] = "MPI_Reduce_scatter_block",
        [COLL_REDUCE_SCATTER] = "MPI_Reduce_scatter",
        [COLL_SCAN] = "MPI_Scan",
        [COLL_EXSCAN] = "MPI_Exscan",
        [COLL_NEIGHBOR_ALLGATHER] = "MPI_Neighbor_allgather",
        [COLL_NEIGHBOR_ALLTOALL] = "MPI_Neighbor_alltoall",
        [COLL_HOST_BROADCAST] = "a collective of another kind or length"};
    return names[signature & SIGNATURE_KIND];
}

const char *signature_get_operation_name(uint32_t signature)
{
    static const char *const names[] = {[OP_SUM] = "MPI_SUM",
                                        [OP_PRODUCT] = "MPI_PROD",
                                        [OP_MIN] = "MPI_MIN",
                                        [OP_MAX] = "MPI_MAX",
                                        [OP_BIT_AND] = "MPI_BAND",
                                        [OP_BIT_OR] = "MPI_BOR",
                                        [OP_BIT_XOR] = "MPI_BXOR",
                                        [OP_AND] = "MPI_LAND",
                                        [OP_OR] = "MPI_LOR",
                                        [OP_XOR] = "MPI_LXOR",
                                        [OP_MIN_LOCATION] = "MPI_MINLOC",
                                        [OP_MAX_LOCATION] = "MPI_MAXLOC",
                                        [OP_USER] = "a user-defined operation"};
    uint32_t operation = (signature & SIGNATURE_OPERATION) >> 5;
    return operation ? names[operation - 1] : NULL;
}

static int make_mismatch_error(uint32_t local, int64_t expected_bytes, int rank, uint32_t remote,
                               int64_t received_bytes)
{
    uint32_t difference = local ^ remote;
    if (difference & SIGNATURE_KIND)
        return error_new(MPI_ERR_NOT_SAME, "collective mismatch: rank %d is in %s, expected %s",
                         rank, signature_get_kind_name(remote), signature_get_kind_name(local));
    if (difference & SIGNATURE_OPERATION)
        return error_new(MPI_ERR_OP, "collective mismatch: op is %s on rank %d, expected %s",
                         signature_get_operation_name(remote), rank,
                         signature_get_operation_name(local));
    if (!difference && received_bytes == 0)
        return error_new(MPI_ERR_OTHER,
                         "the call failed on rank %d: received 0 bytes, expected %" PRId64, rank,
                         expected_bytes);
    if (received_bytes != expected_bytes) /* the length of a truncated message is unknown */
        return error_new(received_bytes > expected_bytes ? MPI_ERR_TRUNCATE : MPI_ERR_COUNT,
                         "collective mismatch: received %s%" PRId64
                         " bytes from rank %d, expected %" PRId64 " (count * datatype size)",
                         received_bytes > expected_bytes ? "more than " : "",
                         min64(received_bytes, expected_bytes), rank, expected_bytes);
    if (difference & SIGNATURE_LENGTH)
        return error_new(MPI_ERR_COUNT,
                         "collective mismatch: count * datatype size differs on rank %d", rank);
    return error_new(
        MPI_ERR_NOT_SAME,
        "collective mismatch: the root or the number of earlier calls differs on rank %d", rank);
}

/* The tag identifies the call, so that a slow rank still completes its earlier calls. */
static int get_notification_tag(const struct executor *executor)
{
    if (executor->persistent_tag)
        return executor->persistent_tag + 1;
    uint32_t call_tag = PERSISTENT_TAG_STRIDE * executor->call->sequence_number;
    return (int)((call_tag + 2 + executor->is_nonblocking) & INT32_MAX);
}

static struct comm *get_notification_comm(const struct executor *executor, int index)
{
    return index == 0 ? executor->comm : executor->comm->local_comm;
}

void mismatch_notify_all(const struct executor *executor)
{
    struct buffer empty_buffer = buffer_from_bytes(NULL, 0);
    for (int i = 0; i < 2 && get_notification_comm(executor, i); i++)
        for (int rank = 0; rank < get_notification_comm(executor, i)->remote_size; rank++)
            request_detach(message_send(get_notification_comm(executor, i), CONTEXT_PERSISTENT_COLL,
                                        &empty_buffer, rank, get_notification_tag(executor),
                                        SEND_STANDARD));
}

bool mismatch_handle_transfer(struct executor *executor, const struct step *step,
                              uint32_t signature, int64_t received_bytes)
{
    if (!executor->error)
        executor->error =
            make_mismatch_error(executor->call->signature, step_get_bytes(executor, step),
                                step->peer, signature, received_bytes);
    /* With equal kinds and patterns, both calls make the same transfers and can complete. */
    if (!((executor->call->signature ^ signature) & (SIGNATURE_KIND | SIGNATURE_PATTERN)))
        return true;
    mismatch_notify_all(executor);
    executor_abort(executor, executor->error);
    return false;
}

void mismatch_poll_notification(struct executor *executor)
{
    struct buffer empty_buffer = buffer_from_bytes(NULL, 0);
    for (int i = 0; i < 2 && get_notification_comm(executor, i) && !executor->is_aborted; i++) {
        if (!executor->mismatch_receives[i])
            executor->mismatch_receives[i] =
                message_receive(get_notification_comm(executor, i), CONTEXT_PERSISTENT_COLL,
                                &empty_buffer, MPI_ANY_SOURCE, get_notification_tag(executor));
        if (request_is_complete(executor->mismatch_receives[i])) {
            executor_abort(executor,
                           error_new(MPI_ERR_NOT_SAME, "collective mismatch: detected by rank %d",
                                     executor->mismatch_receives[i]->source));
            executor->made_progress = true;
        }
    }
}

void mismatch_cancel_receives(struct executor *executor)
{
    for (int i = 0; i < 2 && executor->mismatch_receives[i]; i++) {
        message_cancel_receive(executor->mismatch_receives[i]);
        request_free(executor->mismatch_receives[i]);
        executor->mismatch_receives[i] = NULL;
    }
}
