/* The read and write calls: each validates its arguments, updates its file pointer and starts a
 * file access. */
#include "io/access.h"

#include <stdlib.h>

static int prepare_access(struct file_access *access, const void *base, int64_t count,
                          struct datatype *type)
{
    struct file *file = access->transfer.file;
    struct io_stream *stream = &access->transfer.stream;
    TRY(io_stream_open(stream, file->view.datarep, access->flags & ACCESS_WRITE, base, count,
                       type));
    TRY(file_resolve_view_layout(file));
    int64_t etype_size = file->view.layout.etype_size;
    if (stream->size % etype_size != 0)
        return error_new(MPI_ERR_TYPE,
                         "data size is %lld bytes, expected a multiple of the etype size %lld",
                         (long long)stream->size, (long long)etype_size);
    access->etype_count = stream->size / etype_size;
    return view_get_position(&file->view, 0, stream->size, &access->transfer.start);
}

/* Needs the VCI lock held. An ordered access gets its position later, from its allgather. */
static void resolve_position(struct file_access *access, int64_t offset)
{
    struct io_transfer *transfer = &access->transfer;
    bool uses_individual_pointer = !(access->flags & (ACCESS_EXPLICIT_OFFSET | ACCESS_SHARED));
    if (uses_individual_pointer)
        offset = transfer->file->individual_pointer;
    else if ((access->flags & ACCESS_ORDERED) == ACCESS_SHARED && !transfer->error)
        transfer->error = file_advance_shared_pointer(transfer->file, access->etype_count, &offset);
    file_access_set_start(access, offset);
    if (uses_individual_pointer && !transfer->error)
        access->pointer_after = transfer->file->individual_pointer += access->etype_count;
}

static int create_access(struct file *file, int flags, struct file_access **access)
{
    TRY(file_check_mode(file, (flags & ACCESS_WRITE ? NEEDS_WRITING : NEEDS_READING) |
                                  (flags & ACCESS_SHARED ? 0 : NEEDS_SEEKING)));
    size_t info_count = flags & ACCESS_COLLECTIVE ? (size_t)file->comm->size : 0;
    *access = allocate(1, sizeof **access + info_count * sizeof(struct collective_access_info));
    (*access)->flags = flags;
    (*access)->transfer.file = file;
    return MPI_SUCCESS;
}

/* A collective access with invalid local arguments still starts, to propagate the error. */
int file_read_write(struct file *file, int flags, int64_t offset, const void *base, int64_t count,
                    struct datatype *type, MPI_Status *status, struct request **request)
{
    status_fill(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    struct file_access *access = NULL;
    TRY(create_access(file, flags, &access));
    access->transfer.error = prepare_access(access, base, count, type);

    struct vci *vci = file->comm->vci;
    vci_lock(vci);
    resolve_position(access, offset);
    int error = flags & ACCESS_COLLECTIVE ? MPI_SUCCESS : access->transfer.error;
    struct request *started = error ? NULL : file_access_start(access, !request);
    vci_unlock(vci);
    if (error) {
        io_transfer_finish(&access->transfer);
        free(access);
        return error;
    }
    if (request_is_complete(started)) /* waiting for it would not drive progress */
        file_charge_call(file);
    if (!request)
        return request_wait_and_free(started, status);
    *request = started;
    return MPI_SUCCESS;
}

int file_fail_read_write(struct file *file, int flags, bool is_blocking, int error)
{
    struct file_access *access = NULL;
    TRY(create_access(file, flags, &access));
    access->transfer.error = error;
    access->has_argument_error = true;
    vci_lock(file->comm->vci);
    struct request *request = file_access_start(access, is_blocking);
    if (is_blocking)
        error = request_wait_and_free(request, MPI_STATUS_IGNORE);
    else
        request_detach(request);
    vci_unlock(file->comm->vci);
    return error;
}

int file_begin_split_collective(struct file *file, int flags, int64_t offset, const void *base,
                                int64_t count, struct datatype *type)
{
    if (file->split_request)
        return file_fail_read_write(
            file, flags, false,
            error_new(MPI_ERR_OTHER, "a split collective access is already active"));
    file->split_flags = flags;
    return file_read_write(file, flags, offset, base, count, type, MPI_STATUS_IGNORE,
                           &file->split_request);
}

int file_end_split_collective(struct file *file, int flags, MPI_Status *status)
{
    struct request *request = file->split_request;
    if (!request || file->split_flags != flags)
        return error_new(MPI_ERR_OTHER, "no matching split collective access is active");
    file->split_request = NULL;
    return request_wait_and_free(request, status);
}
