/* File views. A view selects bytes of a file: a position counts only the selected bytes, and an
 * offset counts all bytes of the file. */
#pragma once

#include "io/datarep.h"

/* No access reaches this offset, so sums of offsets and sizes cannot overflow. */
static const int64_t MAX_FILE_OFFSET = INT64_MAX / 2;

/* A view's datatypes converted to the file's datarep. */
struct view_layout {
    struct datatype *filetype; /* a reference; NULL until the layout is computed */
    int64_t etype_size;
    bool has_overlap; /* `filetype` overlaps itself */
};

struct file_view {
    int64_t displacement;
    struct datatype *etype, *filetype; /* references */
    const struct datarep *datarep;
    struct view_layout layout;
};

/* Validates the datatypes and computes `*layout`. Runs user callbacks: hold no VCI lock. */
int view_compute_layout(const struct file_view *view, bool is_writable, struct view_layout *layout);
void view_destroy(struct file_view *view);

/* The functions below need the view's layout. */

/* Converts `etype_count` to `*position`, and checks that `bytes` from there are addressable. */
int view_get_position(const struct file_view *view, int64_t etype_count, int64_t bytes,
                      int64_t *position);

/* Lists a validated range as at most `capacity` file segments, and returns their count. */
int view_list_segments(const struct file_view *view, int64_t position, int64_t bytes,
                       struct datatype_segment *segments, int capacity);
int64_t view_get_file_offset(const struct file_view *view, int64_t position);

/* The number of the view's bytes before the file offset `offset`. */
int64_t view_count_bytes_before(const struct file_view *view, int64_t offset);

/* Whether file offsets strictly increase over `bytes` from `position`. */
bool view_is_monotonic(const struct file_view *view, int64_t position, int64_t bytes);

/* Estimates the number of file segments in `bytes` of the view. */
int64_t view_estimate_segment_count(const struct file_view *view, int64_t bytes);
