/* Trace events, through which MPI_T and the profiler observe communication. While no listener is
 * set, emitting an event costs one load and branch. */
#pragma once

#include "util/compiler.h"

struct vci;

enum trace_event {
    TRACE_SEND_EAGER,      /* an eager message is sent */
    TRACE_SEND_RENDEZVOUS, /* an RTS is sent */
    TRACE_UNEXPECTED,      /* a message arrives before its receive */
    TRACE_MATCH,           /* a receive matches a message */
    TRACE_SHM_BYTES,       /* payload is written to shared memory for a peer */
    TRACE_CMA_BYTES,       /* data is copied to or from a peer by CMA */
    TRACE_NETWORK_BYTES,   /* payload is sent to another host */
    TRACE_SLEEP,           /* a wait wakes up; `amount` is in nanoseconds */
    TRACE_IDLE,            /* a wait was idle on peer `rank` or NO_PEER; in nanoseconds */
    TRACE_SEND_DIRECT,     /* data reaches a peer in shared memory without a message */
    TRACE_EVENT_COUNT
};

enum trace_listener {
    TRACE_LISTENER_PVARS,
    TRACE_LISTENER_EVENTS,
    TRACE_LISTENER_PROFILER,
    TRACE_LISTENER_COUNT
};

/* `rank` and `tag` are the message's, or 0. `vci` is locked by the caller, or NULL. */
typedef void trace_callback(enum trace_event event, struct vci *vci, int rank, int tag,
                            int64_t amount);

/* Sets `listener`, or removes it if `callback` is NULL. A listener never blocks or calls user code,
 * and may add a progress hook to `vci`. A concurrent event may still reach it after it has been
 * removed. */
void trace_set_listener(enum trace_listener listener, trace_callback *callback);

extern atomic_uint trace_listener_mask;
ALWAYS_INLINE bool trace_is_enabled(void) { return unlikely(load_relaxed(&trace_listener_mask)); }

COLD trace_callback trace_notify_listeners;

ALWAYS_INLINE void emit_trace_event(enum trace_event event, struct vci *vci, int rank, int tag,
                                    int64_t amount)
{
    if (trace_is_enabled())
        trace_notify_listeners(event, vci, rank, tag, amount);
}
