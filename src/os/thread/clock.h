/* Clocks, in nanoseconds. Thread-safe. */
#pragma once

#include "util/compiler.h"

enum { MICROSECOND = 1000, MILLISECOND = 1000 * 1000, SECOND = 1000 * 1000 * 1000 };

/* A monotonic clock that all processes on a host share. */
int64_t clock_now_ns(void);
int64_t clock_resolution_ns(void);

/* Unix time; comparable across hosts only as far as their clocks are synchronized. */
int64_t clock_realtime_ns(void);
