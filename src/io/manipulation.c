/* Calls on a whole file: sync, size and atomicity. */
#include "io/file.h"

int file_sync(struct file *file)
{
    file_wait_for_accesses(file);
    return error_allreduce_code(file->comm,
                                file_make_error("sync", file->name, disk_sync(&file->disk)));
}

/* The address `error` also serves as the lock owner. */
static bool poll_lock(struct file *file, void *error)
{
    return root_window_try_lock(file->root_window, error, error);
}

static bool poll_unlock(struct file *file, void *unused)
{
    (void)unused;
    return root_window_try_unlock(file->root_window);
}

/* In atomic mode this counts as an access, and must not see half of a write. */
int file_get_size(struct file *file, MPI_Offset *size)
{
    bool is_atomic = file->is_atomic;
    int64_t bytes = 0;
    int error = MPI_SUCCESS;
    if (is_atomic)
        file_wait_until(file, poll_lock, &error);
    int system_error = disk_get_size(&file->disk, &bytes);
    if (is_atomic)
        file_wait_until(file, poll_unlock, NULL);
    file_charge_call(file);
    *size = bytes;
    return error ? error : file_make_error("get the size of", file->name, system_error);
}

int file_set_size(struct file *file, int64_t size, bool is_preallocation)
{
    TRY(file_check_mode(file, NEEDS_WRITING | NEEDS_SEEKING));
    struct error_allreduce_args args = {.argument_name = "size", .argument_value = size};
    if (size < 0)
        args.error = error_new(MPI_ERR_ARG, "size is %lld, expected at least 0", (long long)size);
    file_wait_for_accesses(file);
    TRY(error_allreduce_run(file->comm, &args)); /* also waits for all ranks' accesses */
    int error = MPI_SUCCESS;
    if (file->comm->rank == 0 && is_preallocation)
        error = file_make_error("preallocate", file->name, disk_preallocate(&file->disk, size));
    else if (file->comm->rank == 0)
        error = file_make_error("resize", file->name, disk_resize(&file->disk, size));
    return error_allreduce_code(file->comm, error);
}

int file_set_atomicity(struct file *file, bool is_atomic)
{
    file_wait_for_accesses(file);
    struct error_allreduce_args args = {.argument_name = "flag", .argument_value = is_atomic};
    TRY(error_allreduce_run(file->comm, &args));
    file->is_atomic = is_atomic;
    return MPI_SUCCESS;
}
