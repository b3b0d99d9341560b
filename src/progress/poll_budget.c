#include "progress/poll_budget.h"

#include "core/cvar.h"
#include "progress/wait.h"

enum { BUDGET_GROWTH_FACTOR = 4 };

FAST_THREAD_LOCAL int poll_budget;
static FAST_THREAD_LOCAL int initial_budget;
static FAST_THREAD_LOCAL int64_t last_poll_ns;

static bool is_never_complete(struct wait_condition *wait)
{
    (void)wait;
    return false;
}

void poll_budget_refill(struct vci *vci, int cost, bool may_yield)
{
    if (cost >= POLL_COST_HIGH) { /* these poll often enough without reading the clock */
        poll_budget = POLL_COST_MAX;
    } else {
        int64_t now_ns = clock_now_ns();
        bool is_tight_loop =
            now_ns - last_poll_ns <= CVAR_VALUE(poll_interval_us) * (int64_t)MICROSECOND;
        initial_budget = is_tight_loop ? (int)min64((int64_t)BUDGET_GROWTH_FACTOR * initial_budget,
                                                    POLL_COST_MAX)
                                       : 0;
        poll_budget = initial_budget = (int)max64(initial_budget, POLL_COST_MIN);
        last_poll_ns = now_ns;
    }
    wait_test(vci, &(struct wait_condition){.is_complete = is_never_complete,
                                            .made_progress = !may_yield});
}
