#include "os/thread/clock.h"

#include <time.h>

static int64_t query_clock(int (*query)(clockid_t, struct timespec *), clockid_t clock)
{
    struct timespec time;
    query(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

int64_t clock_now_ns(void) { return query_clock(clock_gettime, CLOCK_MONOTONIC); }
int64_t clock_realtime_ns(void) { return query_clock(clock_gettime, CLOCK_REALTIME); }
int64_t clock_resolution_ns(void) { return query_clock(clock_getres, CLOCK_MONOTONIC); }
