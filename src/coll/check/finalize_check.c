/* The checks for unreceived data, whose error MPI_Finalize returns. */
#include "coll/check/mismatch.h"
#include "progress/context_table.h"

#include <stdio.h>

static struct lock lock; /* taken after a VCI lock */
static atomic_bool is_error_suppressed;
static char mismatch_message[MPI_MAX_ERROR_STRING];

struct call_name {
    char string[80];
};

static struct call_name format_call_name(uint32_t call)
{
    struct call_name name;
    uint32_t kind = call % COLL_KIND_COUNT;
    bool has_root = kind == COLL_REDUCE || (kind >= COLL_BROADCAST && kind <= COLL_SCATTERV);
    snprintf(name.string, sizeof name.string, has_root ? "%s with root %u" : "%s",
             signature_get_kind_name(kind), call / COLL_KIND_COUNT);
    return name;
}

void mismatch_compare_histories(const struct coll_history *local, int peer,
                                const struct coll_history *remote)
{
    if (local->hash == remote->hash)
        return;
    int64_t end = min64(local->count, remote->count);
    int64_t call = max64(max64(local->count, remote->count) - HISTORY_LENGTH, 0);
    while (call < end &&
           local->recent[call % HISTORY_LENGTH] == remote->recent[call % HISTORY_LENGTH])
        call++;
    lock_acquire(&lock);
    if (call < end)
        snprintf(mismatch_message, sizeof mismatch_message,
                 "rank %d called %s where this rank called %s", peer,
                 format_call_name(remote->recent[call % HISTORY_LENGTH]).string,
                 format_call_name(local->recent[call % HISTORY_LENGTH]).string);
    else if (local->count != remote->count)
        snprintf(mismatch_message, sizeof mismatch_message,
                 "rank %d made %u collective calls on a communicator, expected %u", peer,
                 remote->count, local->count);
    else
        snprintf(mismatch_message, sizeof mismatch_message,
                 "rank %d and this rank differed in the kind or root of one of their %u calls on a "
                 "communicator",
                 peer, local->count);
    lock_release(&lock);
}

void mismatch_suppress_finalize_error(void) { is_error_suppressed = true; }

/* `message` belongs to a destroyed communicator, whose `history` is NULL if it is unknown. */
static void check_message(const struct unexpected_message *message,
                          const struct coll_history *history)
{
    struct envelope envelope = message->envelope;
    enum context_offset context_offset = envelope.context % CONTEXT_OFFSET_COUNT;
    bool tag_is_signature =
        context_offset == CONTEXT_COLL || context_offset == CONTEXT_STARTED_COLL;
    if (!tag_is_signature && context_offset != CONTEXT_PERSISTENT_COLL)
        return;
    bool has_calls = history && history->count;
    uint32_t last_call = has_calls ? history->recent[(history->count - 1) % HISTORY_LENGTH] : 0;
    lock_acquire(&lock);
    if (context_offset == CONTEXT_PERSISTENT_COLL && envelope.tag % PERSISTENT_TAG_STRIDE)
        is_error_suppressed = true;
    else if (!*mismatch_message)
        snprintf(mismatch_message, sizeof mismatch_message,
                 "rank %d sent data for %s, which this rank never received%s%s", message->peer,
                 tag_is_signature ? signature_get_kind_name((uint32_t)envelope.tag)
                                  : "a persistent collective",
                 has_calls ? "; its last collective was " : "",
                 has_calls ? format_call_name(last_call).string : "");
    lock_release(&lock);
}

void mismatch_check_unmatched(const struct comm *comm, const struct coll_history *history)
{
    vci_lock(comm->vci);
    for (int offset = CONTEXT_COLL; offset <= CONTEXT_STARTED_COLL; offset++) {
        struct envelope any = {comm->context + offset, MPI_ANY_SOURCE, MPI_ANY_TAG};
        struct unexpected_message *message = unexpected_queue_find(&comm->vci->unexpected, &any);
        if (message)
            check_message(message, comm_is_inter(comm) ? NULL : history);
    }
    vci_unlock(comm->vci);
}

int coll_get_finalize_error(void)
{
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        vci_lock(vci);
        if (vci_has_revoked_contexts(vci))
            is_error_suppressed = true;
        list_for_each (node, &vci->unexpected.entries) {
            struct unexpected_message *message =
                CONTAINER_OF(node, struct unexpected_message, node);
            if (context_is_destroyed(context_get_base(message->envelope.context)))
                check_message(message, NULL);
        }
        vci_unlock(vci);
    }
    lock_acquire(&lock);
    int error = *mismatch_message && !is_error_suppressed
                    ? error_new(MPI_ERR_NOT_SAME, "collective mismatch: %s", mismatch_message)
                    : MPI_SUCCESS;
    lock_release(&lock);
    return error;
}
