/* Detection of mismatched collectives, at two points.
 *
 * At each transfer: the call's 31-bit signature is the message tag or is in the shared-memory flag,
 * so no rank accepts data from a mismatched call. If the schedules are incompatible, the receiver
 * notifies every rank, since some would otherwise hang.
 *
 * When a communicator is destroyed: data that no rank received, as with two roots, is an unmatched
 * message or, in shared memory, a difference between call histories. MPI_Finalize reports it. */
#pragma once

#include "coll/schedule/schedule.h"
#include "op/op.h"

/* Bit fields, from the lowest: kind, reduction operation, length hash and pattern hash. */
enum {
    SIGNATURE_KIND = 0x1f,
    SIGNATURE_OPERATION = 0xf << 5,
    SIGNATURE_LENGTH = 0x3ff << 9,
    SIGNATURE_PATTERN = 0xfff << 19
};

/* `sequence_number` counts the communicator's calls, so that a skipped call is detected. */
static inline uint32_t signature_make(const struct schedule *schedule, const struct op *op,
                                      uint32_t sequence_number)
{
    return schedule->key.kind | (op ? op->kind + 1U : 0) << 5 |
           (schedule->length_hash << 9 & SIGNATURE_LENGTH) |
           ((schedule->pattern_hash + sequence_number * 1597) << 19 & SIGNATURE_PATTERN);
}

/* For example "MPI_Bcast" and "MPI_SUM". The operation name is NULL unless the call reduces. */
const char *signature_get_kind_name(uint32_t signature);
const char *signature_get_operation_name(uint32_t signature);

/* In CONTEXT_PERSISTENT_COLL, a tag is a multiple of this unless it is a notification's. */
enum { PERSISTENT_TAG_STRIDE = 4 };

/* The executor calls these with the VCI lock held. mismatch_handle_transfer() records the error for
 * an unexpected `signature` or `received_bytes`, and returns false if it aborted the call.
 * mismatch_poll_notification() posts the receives for a notification on first use, and aborts the
 * call if one has completed. */
struct executor;
COLD bool mismatch_handle_transfer(struct executor *executor, const struct step *step,
                                   uint32_t signature, int64_t received_bytes);
void mismatch_notify_all(const struct executor *executor);
void mismatch_poll_notification(struct executor *executor);
void mismatch_cancel_receives(struct executor *executor);

enum { HISTORY_LENGTH = 8 };

/* The kinds and roots of the calls that a rank has made on a queue. */
struct coll_history {
    uint64_t hash;
    uint32_t count;
    uint32_t recent[HISTORY_LENGTH]; /* a ring of kind + root * COLL_KIND_COUNT */
};

static inline void coll_history_add(struct coll_history *history, const struct schedule_key *key)
{
    uint32_t call = key->kind + (uint32_t)key->root * COLL_KIND_COUNT;
    history->recent[history->count++ % HISTORY_LENGTH] = call;
    history->hash = history->hash * 0x9e3779b97f4a7c15 + call + 1;
}

/* The checks at destruction, which are thread-safe. `history` is NULL if there was no call. */
void mismatch_compare_histories(const struct coll_history *local, int peer,
                                const struct coll_history *remote);
void mismatch_check_unmatched(const struct comm *comm, const struct coll_history *history);

/* Called when a collective has already returned a mismatch error. */
void mismatch_suppress_finalize_error(void);
