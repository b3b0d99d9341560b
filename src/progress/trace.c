#include "progress/trace.h"

atomic_uint trace_listener_mask;
static _Atomic(trace_callback *) listeners[TRACE_LISTENER_COUNT];

void trace_set_listener(enum trace_listener listener, trace_callback *callback)
{
    listeners[listener] = callback;
    if (callback)
        trace_listener_mask |= 1u << listener;
    else
        trace_listener_mask &= ~(1u << listener);
}

void trace_notify_listeners(enum trace_event event, struct vci *vci, int rank, int tag,
                            int64_t amount)
{
    for (int i = 0; i < TRACE_LISTENER_COUNT; i++) {
        trace_callback *callback = listeners[i];
        if (callback)
            callback(event, vci, rank, tag, amount);
    }
}
