/* The payloads in which a rank sends its profile and trace to the controller; the profile file uses
 * the same fields. Times are in nanoseconds.
 *
 *   CONTROL_PROFILE: start (Unix time), duration, bin width;
 *     function count, and for each: name, call count, time, wait time, bytes;
 *     peer count, and for each: rank, message count, bytes, time waiting for it;
 *     SIZE_CLASS_COUNT message counts; TIME_BIN_COUNT pairs of MPI time and wait time.
 *   CONTROL_TRACE: start (Unix time), dropped call count; then for each call:
 *     function index, thread, begin (relative to start), time, wait time, bytes. */
#pragma once

enum {
    PROFILE_VERSION = 1,
    SIZE_CLASS_COUNT = 41, /* class c: [2^(c-1), 2^c); the last is unbounded */
    TIME_BIN_COUNT = 256
};

/* mpiexec sets this variable to RECORD_PROFILE or RECORD_TRACE. */
#define PROFILE_VARIABLE "TUTTI_RECORD"
enum { RECORD_PROFILE = '1', RECORD_TRACE = '2' };
