/* The individual and shared file pointers. */
#include "io/file.h"

#include "coll/coll.h"
#include "util/numeric.h"

int file_allreduce_shared_counter(struct file *file, uint64_t *counter)
{
    file_wait_for_accesses(file);
    *counter = file->shared_increments;
    return coll_allreduce_values(file->comm, counter, 1, MPI_UINT64_T, MPI_SUM);
}

/* The first etype of the view that starts at or after the end of the file. */
static int find_eof_position(struct file *file, int64_t *end)
{
    MPI_Offset size = 0;
    TRY(file_resolve_view_layout(file));
    TRY(file_get_size(file, &size));
    int64_t etype_size = file->view.layout.etype_size;
    *end = round_up(view_count_bytes_before(&file->view, size), etype_size) / etype_size;
    return MPI_SUCCESS;
}

/* Leaves `*pointer` unchanged on error. */
static int move_pointer(struct file *file, int64_t offset, int whence, int64_t *pointer)
{
    int64_t origin = whence == MPI_SEEK_CUR ? *pointer : 0, target = 0;
    if (whence == MPI_SEEK_END)
        TRY(find_eof_position(file, &origin));
    else if (whence != MPI_SEEK_SET && whence != MPI_SEEK_CUR)
        return error_new(MPI_ERR_ARG,
                         "whence is %d, expected MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END",
                         whence);
    if (add_overflows(origin, offset, &target) || target < 0)
        return error_new(MPI_ERR_ARG, "offset %lld from position %lld is outside the view",
                         (long long)offset, (long long)origin);
    *pointer = target;
    return MPI_SUCCESS;
}

int file_seek(struct file *file, int64_t offset, int whence)
{
    MPI_Offset current = 0;
    TRY(file_get_position(file, &current));
    int64_t pointer = current;
    TRY(move_pointer(file, offset, whence, &pointer));
    vci_lock(file->comm->vci);
    file->individual_pointer = pointer;
    vci_unlock(file->comm->vci);
    return MPI_SUCCESS;
}

int file_get_position(struct file *file, MPI_Offset *offset)
{
    TRY(file_check_mode(file, NEEDS_SEEKING));
    vci_lock(file->comm->vci);
    *offset = file->individual_pointer;
    vci_unlock(file->comm->vci);
    return MPI_SUCCESS;
}

int file_seek_shared(struct file *file, int64_t offset, int whence)
{
    uint64_t counter = 0;
    TRY(file_check_mode(file, NEEDS_SEEKING));
    TRY(file_allreduce_shared_counter(file, &counter));
    struct error_allreduce_args args = {.argument_name = "offset", .argument_value = offset};
    if (file->comm->rank == 0) {
        args.max_values[0] = (int64_t)(file->shared_base + counter);
        args.error = move_pointer(file, offset, whence, &args.max_values[0]);
    }
    TRY(error_allreduce_run(file->comm, &args));
    file->shared_base = (uint64_t)args.max_values[0] - counter;
    return MPI_SUCCESS;
}

static bool is_current_ticket(struct file *file, void *ticket)
{
    return file->shared_sequencer.current_ticket == *(uint64_t *)ticket;
}

int file_advance_shared_pointer(struct file *file, int64_t etype_count, int64_t *old_position)
{
    uint64_t counter = 0, ticket = file->shared_sequencer.next_ticket++;
    file_wait_until(file, is_current_ticket, &ticket);
    int error = root_window_fetch_add(file->root_window, (uint64_t)etype_count, &counter);
    *old_position = (int64_t)(file->shared_base + counter);
    file->shared_increments += (uint64_t)etype_count;
    ticket_sequencer_advance(&file->shared_sequencer);
    return error;
}

int file_get_position_shared(struct file *file, MPI_Offset *offset)
{
    TRY(file_check_mode(file, NEEDS_SEEKING));
    int64_t position = 0;
    vci_lock(file->comm->vci);
    int error = file_advance_shared_pointer(file, 0, &position);
    vci_unlock(file->comm->vci);
    file_charge_call(file);
    *offset = position;
    return error;
}
