#include "os/thread/clock.h"

#include "os/win32_windows.h"

static int64_t get_counter_frequency(void)
{
    LARGE_INTEGER frequency;
    QueryPerformanceFrequency(&frequency);
    return frequency.QuadPart;
}

int64_t clock_now_ns(void)
{
    enum { COMMON_FREQUENCY = 10 * 1000 * 1000 };
    LARGE_INTEGER counter;
    QueryPerformanceCounter(&counter);
    int64_t count = counter.QuadPart, frequency = get_counter_frequency();
    if (likely(frequency == COMMON_FREQUENCY))
        return count * (SECOND / COMMON_FREQUENCY);
    return count / frequency * SECOND + count % frequency * SECOND / frequency;
}

int64_t clock_resolution_ns(void) { return max64(SECOND / get_counter_frequency(), 1); }

int64_t clock_realtime_ns(void)
{
    FILETIME now;
    GetSystemTimePreciseAsFileTime(&now);
    return filetime_to_unix_ns(now);
}
