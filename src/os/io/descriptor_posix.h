/* Shared by the POSIX sources. The library's descriptors must avoid numbers 0 to 2: an application
 * that has closed a standard stream may still print to it, which must fail instead of writing into
 * shared memory, a socket or an MPI file. */
#pragma once

#include "util/compiler.h"

#include <errno.h>
#include <sys/resource.h>

/* Takes the result of a call that opened a descriptor. Returns it, or its close-on-exec duplicate
 * if it is a standard number; or -1 with errno set. */
int descriptor_avoid_standard(int descriptor);

/* Fills each closed standard number with a close-on-exec descriptor on which the stream's reads or
 * writes fail with EBADF. */
void descriptors_reserve_standard(void);

/* Closes `descriptor` unless it is negative, preserves errno, and returns -1. */
int descriptor_close(int descriptor);

/* Converts the result of a read or write: the byte count; 0 if it can be retried, as also after
 * ENOMEM or ENOBUFS; or -1 after an error or the end of the stream. */
static inline int64_t convert_io_result(int64_t result)
{
    if (result == 0)
        errno = ECONNRESET;
    return result > 0                                                                 ? result
           : errno == EAGAIN || errno == EINTR || errno == ENOMEM || errno == ENOBUFS ? 0
                                                                                      : -1;
}

/* Returns the soft limit, or INT64_MAX if there is none. */
static inline int64_t get_resource_limit(int resource)
{
    struct rlimit limit;
    bool is_limited = getrlimit(resource, &limit) == 0 && limit.rlim_cur < (rlim_t)INT64_MAX;
    return is_limited ? (int64_t)limit.rlim_cur : INT64_MAX;
}
