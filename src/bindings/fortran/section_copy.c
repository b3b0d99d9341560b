/* Contiguous copies of array sections, which live as long as their operation. */
#include "bindings/fortran/section.h"
#include "comm/comm.h"
#include "progress/request.h"

#include <stdlib.h>
#include <string.h>

/* The application may modify elements that the operation does not use, so only those that differ
 * from `original` are written back. */
struct section_copy {
    struct section_copy *next;
    struct array_section section;
    size_t element_size;
    char *original;  /* NULL if the operation only reads */
    struct gpu *gpu; /* NULL if the section is in host memory */
    int error;
    alignas(max_align_t) char bytes[];
};

/* Replaces a request's `ops`, and adds copy-in and copy-out around `inner_ops`. */
struct copy_request_ops {
    struct request_ops ops;
    const struct request_ops *inner_ops;
    struct section_copy *copies;
};

static bool has_changed(const struct section_copy *copy, int64_t offset)
{
    return memcmp(copy->bytes + offset, copy->original + offset, copy->element_size) != 0;
}

static void write_changes(struct section_copy *copy, const struct buffer *segment, int64_t offset,
                          int64_t length)
{
    int64_t size = (int64_t)copy->element_size;
    for (int64_t start = 0, end; start < length; start = end + size) {
        for (end = start; end < length && has_changed(copy, offset + end);)
            end += size;
        if (end > start && !copy->error)
            copy->error = buffer_unpack(segment, start, end - start, copy->bytes + offset + start);
    }
}

/* Copies the segments within stride `level`, and returns the next offset in the copy. */
static int64_t copy_segments(struct section_copy *copy, bool is_write_back, int level,
                             char *address, int64_t offset)
{
    struct section_stride stride = copy->section.strides[level];
    if (level > 0) {
        for (int64_t i = 0; i < stride.count; i++)
            offset =
                copy_segments(copy, is_write_back, level - 1, address + i * stride.bytes, offset);
        return offset;
    }
    struct buffer segment = {address, stride.count,
                             copy->gpu ? datatype_get_predefined(MPI_BYTE) : NULL, copy->gpu};
    if (is_write_back)
        write_changes(copy, &segment, offset, stride.count);
    else if (!copy->error)
        copy->error = buffer_pack(&segment, 0, stride.count, copy->bytes + offset);
    return offset + stride.count;
}

static int synchronize_copy(struct section_copy *copy, bool is_write_back)
{
    copy->error = MPI_SUCCESS;
    if (!is_write_back || copy->original)
        copy_segments(copy, is_write_back, copy->section.depth - 1, copy->section.base, 0);
    if (copy->original)
        memcpy(copy->original, copy->bytes, (size_t)copy->section.bytes);
    return copy->error;
}

static int synchronize_all(struct section_copy *copies, bool is_write_back)
{
    for (; copies; copies = copies->next)
        TRY(synchronize_copy(copies, is_write_back));
    return MPI_SUCCESS;
}

static void free_copies(struct section_copy *copies)
{
    while (copies) {
        struct section_copy *next = copies->next;
        free(copies);
        copies = next;
    }
}

void *tutti_section_copy(struct sections *sections, const struct gfortran_descriptor *array,
                         bool is_written)
{
    if (sections->error || descriptor_is_contiguous(array))
        return array->base;
    struct array_section section = section_from_descriptor(array);
    int64_t bytes = section.bytes * (1 + is_written);
    struct section_copy *copy = malloc(sizeof *copy + (size_t)bytes);
    if (!copy) {
        sections->error = error_no_memory(bytes, "a copy of an array section");
        return NULL;
    }
    *copy = (struct section_copy){sections->copies,
                                  section,
                                  array->element_size,
                                  is_written ? copy->bytes + section.bytes : NULL,
                                  gpu_find_by_address(section.base),
                                  MPI_SUCCESS};
    sections->copies = copy;
    sections->error = synchronize_copy(copy, false);
    return copy->bytes;
}

static struct copy_request_ops *get_copy_ops(const struct request *request)
{
    return (struct copy_request_ops *)request->ops;
}

static int start_request(struct request *request)
{
    TRY(synchronize_all(get_copy_ops(request)->copies, false));
    return get_copy_ops(request)->inner_ops->start(request);
}

static int query_request_status(struct request *request, MPI_Status *status)
{
    const struct request_ops *inner_ops = get_copy_ops(request)->inner_ops;
    int error = inner_ops->query_status ? inner_ops->query_status(request, status) : MPI_SUCCESS;
    TRY(synchronize_all(get_copy_ops(request)->copies, true));
    return error;
}

static void destroy_request(struct request *request)
{
    struct copy_request_ops *copy_ops = get_copy_ops(request);
    request->ops = copy_ops->inner_ops;
    if (request->ops->destroy)
        request->ops->destroy(request);
    free_copies(copy_ops->copies);
    free(copy_ops);
}

static void attach_to_request(struct section_copy *copies, struct request *request)
{
    struct copy_request_ops *copy_ops = allocate(1, sizeof *copy_ops);
    vci_lock(request->vci);
    *copy_ops = (struct copy_request_ops){*request->ops, request->ops, copies};
    copy_ops->ops.start = copy_ops->inner_ops->start ? start_request : NULL;
    copy_ops->ops.query_status = query_request_status;
    copy_ops->ops.destroy = destroy_request;
    request->ops = &copy_ops->ops;
    vci_unlock(request->vci);
}

int tutti_sections_end(struct sections *sections, MPI_Request handle, void *errhandler_owner,
                       enum object_kind owner_kind, const char *function_name)
{
    for (int i = 0; i < sections->type_count; i++)
        object_free_handle(sections->types[i]);
    struct request *request = object_find(&request_pool, handle);
    if (request && sections->copies) {
        attach_to_request(sections->copies, request);
    } else {
        if (!sections->error)
            sections->error = synchronize_all(sections->copies, true);
        free_copies(sections->copies);
    }
    if (!sections->error)
        return MPI_SUCCESS;
    const struct object_pool *pool =
        owner_kind == OBJECT_COMM ? &comm_pool : pool_get_by_kind(owner_kind);
    return error_raise(pool ? object_find(pool, errhandler_owner) : NULL, sections->error,
                       function_name);
}
