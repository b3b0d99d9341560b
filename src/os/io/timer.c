#include "os/io/event_loop.h"
#include "os/thread/clock.h"

static struct list timers; /* sorted by deadline */

static struct timer *get_timer(struct list *node) { return CONTAINER_OF(node, struct timer, node); }

void timers_reset(void) { list_init(&timers); }

void timer_start(struct timer *timer, int64_t timeout_ns)
{
    if (timer->deadline_ns)
        return;
    timer->deadline_ns = clock_now_ns() + timeout_ns;
    struct list *successor = &timers;
    while (successor->previous != &timers &&
           get_timer(successor->previous)->deadline_ns > timer->deadline_ns)
        successor = successor->previous;
    list_append(successor, &timer->node);
}

void timer_stop(struct timer *timer)
{
    if (timer->deadline_ns)
        list_remove(&timer->node);
    timer->deadline_ns = 0;
}

int timers_get_timeout_ms(void)
{
    if (list_is_empty(&timers))
        return -1;
    int64_t remaining_ns = get_timer(timers.next)->deadline_ns - clock_now_ns();
    return (int)min64(round_up(max64(remaining_ns, 0), MILLISECOND) / MILLISECOND, INT32_MAX);
}

void timers_run_expired(void)
{
    int64_t now_ns = clock_now_ns();
    while (!list_is_empty(&timers) && get_timer(timers.next)->deadline_ns <= now_ns) {
        struct timer *timer = get_timer(timers.next);
        timer_stop(timer);
        timer->on_expire(timer);
    }
}
