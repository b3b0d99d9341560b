/* Translation between another MPI library's ABI and the native one. This directory is compiled once
 * per ABI, against the values.h that is generated from its description in api/spec/abi. That header
 * defines the types abi_KIND, the constants ABI_NAME, and KIND_to_native and KIND_from_native
 * for every kind of handle and constant. ABI_SYMBOL(name) is a symbol name unique to this ABI's
 * library. */
#pragma once

#include "abi/values.h"
#include "core/callback.h"
#include "core/status.h"

#include <limits.h>

/* Stored in an output before a call, to detect afterwards whether the core wrote it. */
#define UNSET_VALUE ((intptr_t)INT_MIN)

int ABI_SYMBOL(code_to_native)(int code);
COLD int ABI_SYMBOL(code_from_native)(int code);

ALWAYS_INLINE int error_to_native(int code) { return code ? ABI_SYMBOL(code_to_native)(code) : 0; }

ALWAYS_INLINE int error_from_native(int code)
{
    return likely(!code) ? 0 : ABI_SYMBOL(code_from_native)(code);
}

/* This ABI's status. It is the same in C and in Fortran, where it has only integer alignment. */
typedef struct {
    int field[ABI_F_STATUS_SIZE];
} abi_status;

ALWAYS_INLINE bool status_is_requested(const abi_status *status)
{
    return (uintptr_t)status > ABI_STATUS_IGNORE;
}

/* Sets each field to UNSET_VALUE. Returns `native`. */
ALWAYS_INLINE MPI_Status *status_mark_unset(MPI_Status *native)
{
    native->MPI_SOURCE = native->MPI_TAG = native->MPI_ERROR = UNSET_VALUE;
    native->MPI_internal[STATUS_CANCELLED_INDEX] = UNSET_VALUE;
    status_set_bytes(native, UNSET_VALUE);
    return native;
}

/* Sets MPI_ERROR to MPI_SUCCESS in a status that was filled in without an error. Returns
 * `native`. */
ALWAYS_INLINE MPI_Status *status_default_to_success(MPI_Status *native)
{
    if (native->MPI_SOURCE != UNSET_VALUE && native->MPI_ERROR == UNSET_VALUE)
        native->MPI_ERROR = MPI_SUCCESS;
    return native;
}

/* Stores the fields of `native` that are not UNSET_VALUE. */
ALWAYS_INLINE void status_from_native(const MPI_Status *native, abi_status *status)
{
    int *field = status->field;
    int64_t bytes = status_get_bytes(native);
    int cancelled = native->MPI_internal[STATUS_CANCELLED_INDEX];
    /* If the count's high word is shifted, the cancelled flag is the bit below it. */
    const unsigned flag_bits = (1U << ABI_STATUS_COUNT_SHIFT) - 1;
    if (native->MPI_SOURCE != UNSET_VALUE)
        field[ABI_F_SOURCE] = rank_from_native(native->MPI_SOURCE);
    if (native->MPI_TAG != UNSET_VALUE)
        field[ABI_F_TAG] = tag_from_native(native->MPI_TAG);
    if (native->MPI_ERROR != UNSET_VALUE)
        field[ABI_F_ERROR] = error_from_native(native->MPI_ERROR);
    if (bytes != UNSET_VALUE) {
        field[ABI_STATUS_COUNT_LOW] = (int)bytes;
        field[ABI_STATUS_COUNT_HIGH] = (int)((unsigned)(bytes >> 32) << ABI_STATUS_COUNT_SHIFT |
                                             (field[ABI_STATUS_COUNT_HIGH] & flag_bits));
    }
    if (cancelled != UNSET_VALUE)
        field[ABI_STATUS_CANCELLED] =
            cancelled | (flag_bits ? field[ABI_STATUS_CANCELLED] & ~1 : 0);
}

/* Omits MPI_ERROR, which is uninitialized in most statuses. Returns `native`. */
ALWAYS_INLINE MPI_Status *status_to_native(const abi_status *status, MPI_Status *native)
{
    const int *field = status->field;
    uint64_t high = (unsigned)field[ABI_STATUS_COUNT_HIGH] >> ABI_STATUS_COUNT_SHIFT;
    native->MPI_SOURCE = rank_to_native(field[ABI_F_SOURCE]);
    native->MPI_TAG = tag_to_native(field[ABI_F_TAG]);
    native->MPI_internal[STATUS_CANCELLED_INDEX] = field[ABI_STATUS_CANCELLED] & 1;
    status_set_bytes(native, (int64_t)(high << 32 | (unsigned)field[ABI_STATUS_COUNT_LOW]));
    return native;
}

ALWAYS_INLINE void status_error_to_native(const abi_status *status, MPI_Status *native)
{
    native->MPI_ERROR = error_to_native(status->field[ABI_F_ERROR]);
}

/* Conversions before and after the query function of a generalized request. */
static inline void status_before_query(const MPI_Status *native, abi_status *status)
{
    MPI_Status without_error = *native;
    without_error.MPI_ERROR = UNSET_VALUE;
    *status = (abi_status){0};
    status_from_native(&without_error, status);
}

static inline void status_after_query(const abi_status *status, MPI_Status *native)
{
    status_to_native(status, native);
    if (status->field[ABI_F_ERROR])
        status_error_to_native(status, native);
}

/* Exports the pointer by which C code identifies one of Fortran's ignored statuses. */
#define STATUS_SENTINEL(name, status) abi_status *pointer_##name __asm__(#name) = &(status)
