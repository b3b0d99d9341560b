#include "io/view.h"

#include "util/numeric.h"

/* The order of a dataloop's segments. Offsets are relative to its first byte. */
struct segment_order {
    int64_t last_start, end;
    bool is_decreasing, has_overlap;
};

static void append_order(struct segment_order *order, int64_t distance, struct segment_order next)
{
    order->is_decreasing |= next.is_decreasing || distance < order->last_start;
    order->has_overlap |= next.has_overlap || distance < order->end;
    order->last_start = distance + next.last_start;
    order->end = max64(order->end, distance + next.end);
}

static struct segment_order compute_order(const struct dataloop *dataloop)
{
    struct segment_order order = {0};
    if (dataloop->kind == DATALOOP_CONTIGUOUS)
        return (struct segment_order){.end = dataloop->size};
    if (dataloop->kind == DATALOOP_LIST) {
        for (const struct dataloop_entry *entry = dataloop->entries;
             entry < dataloop->entries + dataloop->count; entry++)
            append_order(&order, entry->displacement,
                         (struct segment_order){.end = entry[1].start - entry->start});
    } else if (dataloop->kind == DATALOOP_SEQUENCE) {
        for (const struct dataloop_part *part = dataloop->parts;
             part < dataloop->parts + dataloop->count; part++)
            append_order(&order, part->dataloop.first_displacement, compute_order(&part->dataloop));
    } else {
        /* The first two repetitions determine the order of all, and the last determines the end. */
        struct segment_order child_order =
            dataloop->child ? compute_order(dataloop->child)
                            : (struct segment_order){.end = dataloop->block_bytes};
        for (int64_t i = 0; i < min64(dataloop->count, 2); i++)
            append_order(&order, i * dataloop->stride, child_order);
        if (dataloop->count > 2)
            append_order(&order, (dataloop->count - 1) * dataloop->stride, child_order);
    }
    return order;
}

static int check_order(const char *name, const struct datatype *type, bool is_writable,
                       bool *has_overlap)
{
    struct segment_order order =
        type->size > 0 ? compute_order(&type->dataloop) : (struct segment_order){0};
    *has_overlap = order.has_overlap;
    if (type->size > 0 && (type->true_lower_bound < 0 || type->extent < 0))
        return error_new(MPI_ERR_IO, "%s has a negative displacement or extent", name);
    if (order.is_decreasing)
        return error_new(MPI_ERR_IO, "the displacements of %s decrease, expected ascending order",
                         name);
    if (order.has_overlap && is_writable)
        return error_new(MPI_ERR_IO, "%s overlaps itself, and the file is writable", name);
    return MPI_SUCCESS;
}

static int check_types(const struct datatype *etype, bool is_writable, struct view_layout *layout)
{
    layout->etype_size = etype->size;
    TRY(check_order("etype", etype, is_writable, &(bool){false}));
    TRY(check_order("filetype", layout->filetype, is_writable, &layout->has_overlap));
    if (etype->size == 0 ? layout->filetype->size > 0 : layout->filetype->size % etype->size != 0)
        return error_new(MPI_ERR_TYPE,
                         "filetype size is %lld, expected a multiple of etype size %lld",
                         (long long)layout->filetype->size, (long long)etype->size);
    layout->etype_size = max64(etype->size, 1);
    return MPI_SUCCESS;
}

int view_compute_layout(const struct file_view *view, bool is_writable, struct view_layout *layout)
{
    struct datatype *etype = NULL;
    struct view_layout new_layout = {0};
    int error = datarep_create_file_type(view->datarep, view->etype, &etype);
    if (!error)
        error = datarep_create_file_type(view->datarep, view->filetype, &new_layout.filetype);
    if (!error)
        error = check_types(etype, is_writable, &new_layout);
    object_release(etype);
    if (error)
        object_release(new_layout.filetype);
    else
        *layout = new_layout;
    return error;
}

void view_destroy(struct file_view *view)
{
    object_release(view->etype);
    object_release(view->filetype);
    object_release(view->layout.filetype);
}

static bool is_addressable(const struct file_view *view, int64_t position)
{
    const struct datatype *filetype = view->layout.filetype;
    int64_t end = 0;
    return !multiply_overflows(position / max64(filetype->size, 1), filetype->extent, &end) &&
           !add_overflows(end, view->displacement, &end) &&
           !add_overflows(end, filetype->true_lower_bound + filetype->true_extent, &end) &&
           end < MAX_FILE_OFFSET && position < MAX_FILE_OFFSET;
}

int view_get_position(const struct file_view *view, int64_t etype_count, int64_t bytes,
                      int64_t *position)
{
    int64_t end = 0;
    if (etype_count < 0)
        return error_new(MPI_ERR_ARG, "offset is %lld, expected at least 0",
                         (long long)etype_count);
    if (multiply_overflows(etype_count, view->layout.etype_size, position) ||
        add_overflows(*position, bytes, &end) || !is_addressable(view, end))
        return error_new(MPI_ERR_ARG, "%lld bytes at offset %lld exceed the file limit of 4 EiB",
                         (long long)bytes, (long long)etype_count);
    if (bytes > 0 && view->layout.filetype->size == 0)
        return error_new(MPI_ERR_TYPE, "the view's filetype has size 0, expected at least 1");
    return MPI_SUCCESS;
}

int view_list_segments(const struct file_view *view, int64_t position, int64_t bytes,
                       struct datatype_segment *segments, int capacity)
{
    int count = datatype_get_segments(view->layout.filetype, position, bytes, segments, capacity);
    for (int i = 0; i < count; i++)
        segments[i].displacement += view->displacement;
    return count;
}

int64_t view_get_file_offset(const struct file_view *view, int64_t position)
{
    struct datatype_segment segment = {view->displacement, 0};
    view_list_segments(view, position, view->layout.filetype->size > 0, &segment, 1);
    return segment.displacement;
}

int64_t view_count_bytes_before(const struct file_view *view, int64_t offset)
{
    int64_t low = 0, high = view->layout.filetype->size > 0 ? MAX_FILE_OFFSET : 0;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (is_addressable(view, middle) && view_get_file_offset(view, middle) < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool view_is_monotonic(const struct file_view *view, int64_t position, int64_t bytes)
{
    const struct datatype *filetype = view->layout.filetype;
    bool are_tiles_disjoint = filetype->extent >= filetype->true_extent;
    return bytes == 0 ||
           (!view->layout.has_overlap &&
            (are_tiles_disjoint || bytes <= filetype->size - position % filetype->size));
}

int64_t view_estimate_segment_count(const struct file_view *view, int64_t bytes)
{
    const struct datatype *filetype = view->layout.filetype;
    if (bytes == 0 || filetype->is_contiguous)
        return bytes > 0;
    return (bytes - 1) / max64(filetype->size / filetype->dataloop.max_segment_count, 1) + 1;
}
