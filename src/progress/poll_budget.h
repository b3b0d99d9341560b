/* Progress in calls that complete locally. An application can poll with such a call, and never
 * enter a wait, while other ranks need this process to serve their RMA and file requests. So each
 * of these calls charges a cost to a per-thread budget, and polls once when that is exhausted.
 * Calls that are more than TUTTI_POLL_INTERVAL_US apart shrink the budget, so that each polls. */
#pragma once

#include "os/process/process_info.h"
#include "progress/vci.h"

/* In a tight loop a call polls once in POLL_COST_MAX / cost calls. */
enum { POLL_COST_MIN = 1, POLL_COST_MEDIUM = 8, POLL_COST_HIGH = 32, POLL_COST_MAX = 256 };

extern FAST_THREAD_LOCAL int poll_budget;

void poll_budget_refill(struct vci *vci, int cost, bool may_yield);

/* Allowed wherever wait_until(vci) is. With `may_yield`, a thread that only polls yields its core,
 * as in MPI_Test. */
ALWAYS_INLINE void poll_budget_charge(struct vci *vci, int cost, bool may_yield)
{
    if (unlikely((poll_budget -= cost) <= 0))
        poll_budget_refill(vci, cost, may_yield);
}
