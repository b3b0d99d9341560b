/* RMA by active messages (AM), for targets on other hosts or where CMA is unavailable. An origin
 * sends headers; the target processes each origin's in order, from within any wait or test. Every
 * function but am_context_create(), am_context_drain() and am_context_destroy() needs the window's
 * VCI lock held. */
#pragma once

#include "rma/window.h"

enum am_kind {
    AM_FRAGMENT,
    AM_RANGE_CHECK, /* validates a fragment's segments before any is applied */
    AM_PUT,         /* the data follows as AM_TAG_PAYLOAD */
    AM_GET,
    AM_FLUSH,       /* the reply says whether an operation was out of range */
    AM_UNLOCK,      /* has the same reply as AM_FLUSH */
    AM_LOCK_SHARED, /* the reply is the lock request's final state */
    AM_LOCK_EXCLUSIVE,
    AM_POST,
    AM_COMPLETE
};

/* A fragment with its operands follows the header in the same message if it has at most
 * AM_INLINE_BYTES, and otherwise in a payload message. */
struct am_header {
    uint16_t kind;
    uint16_t has_more_fragments;
    uint32_t operation_id; /* equal for all fragments of an operation */
    /* The range of a put or get; otherwise `length` is a fragment size or a lock timeout. */
    struct datatype_segment segment;
};

enum { AM_INLINE_BYTES = 232 };

/* Replies are in the order of their headers. A lock reply may be delayed, so it has its own tag. */
enum {
    AM_TAG_HEADER,
    AM_TAG_PAYLOAD,
    AM_TAG_REPLY,
    AM_TAG_GET_DATA,
    AM_TAG_LOCK_REPLY,
    AM_TAG_COUNT
};

/* This rank's AM state for one other rank. */
struct am_peer {
    struct am_peer *next;
    int rank;

    /* Origin side: */
    struct list outstanding; /* oldest first; excludes lock requests */
    int64_t bulk_count;      /* unfinished AM_PUT and AM_GET among them */
    int64_t backlog_bytes;   /* of the sends since `bulk_count` was last 0 */
    bool needs_flush;        /* operations may be incomplete at the target */
    bool has_range_error;    /* not yet reported to the application */

    /* Target side: */
    struct list backlog;
    struct lock_request lock_request;
    struct list lock_wait_node; /* in `lock_waiters` */
    uint32_t *rejected_ids; /* rejected operations with fragments to come; at most one per thread */
    int rejected_count;
    bool must_report_range_error;
};

struct am_context {
    struct win *win;
    struct am_peer *peers;
    uint64_t next_sequence;
    uint32_t next_operation_id;
    int64_t bytes_in_flight;
    int64_t active_request_count; /* excludes `header_receive` */
    int error;                    /* first request error not yet reported */
    struct wait_condition drain_wait;

    struct request *header_receive;
    struct progress_hook progress_hook; /* registered while a lock request waits */
    struct list lock_waiters;
    struct {
        struct am_header header;
        char inline_payload[AM_INLINE_BYTES];
    } incoming;
};

/* Creates the window's AM context. A rank with a control block also serves as a target. */
void am_context_create(struct win *win);

/* Waits until all tracked messages are complete. Call it when no more headers can arrive. */
void am_context_drain(struct am_context *am);

/* Call it after am_context_drain(), or after the session's requests have been reclaimed. */
void am_context_destroy(struct am_context *am);

struct am_peer *am_get_peer(struct am_context *am, int rank);

/* Aborts the job because `am_peer` sent a malformed message. */
_Noreturn void am_abort_on_malformed(const struct am_peer *am_peer);

/* Calls `on_complete` when `request` completes, possibly at once. The callback passes the request
 * to am_reap_request(), which frees it and returns false if it was cancelled by finalization. */
void am_track_request(struct am_context *am, struct request *request,
                      void (*on_complete)(struct request *request), void *owner);
bool am_reap_request(struct am_context *am, struct request *request);

/* The target side. */
void am_target_init(struct am_context *am);
void am_target_finalize(struct am_context *am);

/* The origin side. A non-NULL `request` stays pending while the operation is in progress. */
void am_issue(struct am_context *am, int rank, const struct rma_operation *operation,
              struct request *request);

/* Sends a header without data. The reply to a lock request updates the target's `lock_request`. */
void am_send_control(struct am_context *am, int rank, enum am_kind kind, int64_t timeout_ns);

/* See win_complete_operations(). A NULL `only_peer` means all peers. */
int am_flush(struct am_context *am, struct am_peer *only_peer, bool is_remote);

/* A user request completes with the last of its `pending_count` parts. */
static inline void rma_request_complete_part(struct request *request)
{
    if (--request->pending_count == 0)
        request_complete(request, MPI_SUCCESS);
}
