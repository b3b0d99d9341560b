/* Origin side of the shared-memory operation queue (see op_queue.h). A window has one origin state
 * per target on this host. Thread-safe without a VCI lock. */
#pragma once

#include "rma/shm/op_queue.h"

struct op_queue_origin {
    struct op_queue *queue;
    int peer;
    atomic_int last_segment_count; /* of its last fragment */

    /* The queue's tail after this origin's last fragment, after its last fragment with a result,
     * and after the last result known to be delivered. */
    _Atomic uint64_t issued_end, result_end, delivered_end;
};

/* Enqueues `operation` on the target's queue. The origin buffer is reusable on return; the result
 * buffer is valid after op_queue_flush_local(). The target memory is updated after
 * op_queue_flush(), or the target's op_queue_drain(). */
void op_queue_issue(struct op_queue_origin *origin, const struct rma_operation *operation);
void op_queue_flush_local(struct op_queue_origin *origin);
void op_queue_flush(struct op_queue_origin *origin);

/* Cancels the undelivered results, so that no process writes them later. */
void op_queue_discard_results(struct op_queue_origin *origin);
