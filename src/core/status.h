/* Accessors for the private fields of MPI_Status: the byte count and the cancelled flag. */
#pragma once

#include "util/compiler.h"

#include <mpi.h>
#include <string.h>

enum { STATUS_BYTES_INDEX = 0, STATUS_CANCELLED_INDEX = 2 };

static inline int64_t status_get_bytes(const MPI_Status *status)
{
    int64_t bytes;
    memcpy(&bytes, &status->MPI_internal[STATUS_BYTES_INDEX], sizeof bytes);
    return bytes;
}

static inline void status_set_bytes(MPI_Status *status, int64_t bytes)
{
    memcpy(&status->MPI_internal[STATUS_BYTES_INDEX], &bytes, sizeof bytes);
}

/* Accepts MPI_STATUS_IGNORE. Leaves MPI_ERROR unchanged, as the standard requires. */
static inline void status_fill(MPI_Status *status, int source, int tag, int64_t bytes)
{
    if (status == MPI_STATUS_IGNORE)
        return;
    status->MPI_SOURCE = source;
    status->MPI_TAG = tag;
    status->MPI_internal[STATUS_CANCELLED_INDEX] = false;
    status_set_bytes(status, bytes);
}
