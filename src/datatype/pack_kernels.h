/* Pack kernels: the inner copy loops of packing and unpacking in host memory, specialized by
 * segment length. They access no byte outside the given segments. */
#pragma once

#include "datatype/datatype.h"

/* The byte strides between the segments of a grid, on one side of a copy. */
struct grid_strides {
    int64_t row, column;
};

/* A two-dimensional array of segments of equal length. */
struct segment_grid {
    int64_t rows, columns, length;
    struct grid_strides destination, source;
};

struct pack_kernel {
    void (*copy_grid)(char *destination, const char *source, const struct segment_grid *grid);

    /* Copies the segments from `entry` up to `end`. `stream` is the packed address of `entry`. */
    void (*copy_entries)(const struct dataloop_entry *entry, const struct dataloop_entry *end,
                         char *memory, char *stream, bool is_pack);
};

/* Returns the fastest kernel for segments of `min_length` to `max_length` bytes. */
const struct pack_kernel *pack_kernel_select(int64_t min_length, int64_t max_length);

/* Copies between strided segments at `memory` and their packed bytes at `stream`. */
void pack_copy_strided(struct strided_segments strided, char *memory, char *stream, bool is_pack);

/* Copies a prefix of `count` repetitions with vector shuffles, if there are enough of them and
 * their segments are close together. Returns the number of repetitions copied. */
int64_t pack_copy_shuffled(const struct dataloop *repeat, char *memory, int64_t count, char *stream,
                           bool is_pack);
