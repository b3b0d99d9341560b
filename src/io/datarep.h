/* Data representations (datareps): native, external32 and user-registered. These functions may run
 * user callbacks, so no VCI lock may be held. */
#pragma once

#include "core/callback.h"
#include "datatype/datatype.h"

struct datarep {
    char name[MPI_MAX_DATAREP_STRING];
    enum { DATAREP_NATIVE, DATAREP_EXTERNAL32, DATAREP_USER } kind;
    struct callback read, write, extent;
    void *state;
    struct datarep *next;
};

int datarep_find(const char *name, const struct datarep **match);

/* MPI_Register_datarep, and the release of all registered datareps. */
int datarep_register(const char *name, struct callback read, struct callback write,
                     struct callback extent, void *state);
void datarep_reclaim_all(void);

/* The size of a sequence of whole basic types. */
struct datarep_size {
    int64_t basic_count, native_bytes, file_bytes;
};

/* Measures `bytes` from `offset` of the packed stream of `type`, or the longest prefix that takes
 * at most `capacity` bytes in the file. */
int datarep_measure(const struct datarep *datarep, const struct datatype *type, int64_t offset,
                    int64_t bytes, int64_t capacity, struct datarep_size *measured);

/* Returns a reference to a datatype whose memory layout equals the layout of `type` in the file. */
int datarep_create_file_type(const struct datarep *datarep, struct datatype *type,
                             struct datatype **file_type);
