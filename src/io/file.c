/* The file object, and the errors and waits that this layer shares. */
#include "io/two_phase/two_phase.h"

#include "comm/comm.h"
#include "core/errhandler.h"

#include <errno.h>
#include <stdlib.h>

static struct errhandler_owner null_file = {.object.kind = OBJECT_FILE,
                                            .errhandler = &errors_return};

__attribute__((constructor)) static void init_null_file(void)
{
    null_file.object.handle = (uint32_t)handle_to_bits(MPI_FILE_NULL);
}

struct errhandler_owner *file_get_errhandler_owner(struct file *file)
{
    return file ? &file->errhandler_owner : &null_file;
}

static void destroy_file(struct object *object)
{
    struct file *file = (struct file *)object;
    view_destroy(&file->view);
    two_phase_free(file->two_phase);
    object_release(file->open_info);
    free(file->name);
    free(file->delete_on_close_path);
    free(file->write_error);
    free(file->close_state);
    comm_release(file->comm);
    errhandler_owner_destroy(&file->errhandler_owner);
}

struct object_pool file_pool = {
    .kind = OBJECT_FILE, .object_size = sizeof(struct file), .destroy = destroy_file};

void io_unload(void)
{
    errhandler_set(&null_file, &errors_return);
    datarep_reclaim_all();
    pool_trim(&file_pool);
}

static int get_error_class(int system_error)
{
    static const struct {
        int system_error, class;
    } classes[] = {
        {ENOENT, MPI_ERR_NO_SUCH_FILE}, {EEXIST, MPI_ERR_FILE_EXISTS},
        {ENOSPC, MPI_ERR_NO_SPACE},     {EDQUOT, MPI_ERR_QUOTA},
        {EACCES, MPI_ERR_ACCESS},       {EPERM, MPI_ERR_ACCESS},
        {EROFS, MPI_ERR_READ_ONLY},     {ENOMEM, MPI_ERR_NO_MEM},
        {EBUSY, MPI_ERR_FILE_IN_USE},   {ETXTBSY, MPI_ERR_FILE_IN_USE},
        {EISDIR, MPI_ERR_BAD_FILE},     {ENOTDIR, MPI_ERR_BAD_FILE},
        {ELOOP, MPI_ERR_BAD_FILE},      {ENAMETOOLONG, MPI_ERR_BAD_FILE},
        {ESPIPE, MPI_ERR_BAD_FILE},     {EFAULT, MPI_ERR_BUFFER},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(classes); i++)
        if (classes[i].system_error == system_error)
            return classes[i].class;
    return MPI_ERR_IO;
}

int file_make_error(const char *verb, const char *name, int system_error)
{
    enum { MAX_PRINTED_NAME_LENGTH = 320 }; /* leaves space for strerror() */
    if (!system_error)
        return MPI_SUCCESS;
    int64_t skipped_length = max64((int64_t)strlen(name) - MAX_PRINTED_NAME_LENGTH, 0);
    return error_new(get_error_class(system_error), "cannot %s \"%s%s\": %s", verb,
                     skipped_length ? "..." : "", name + skipped_length, strerror(system_error));
}

int file_check_mode(const struct file *file, int required)
{
    if (required & NEEDS_WRITING && file->amode & MPI_MODE_RDONLY)
        return error_new(MPI_ERR_READ_ONLY, "\"%.320s\" was opened with MPI_MODE_RDONLY",
                         file->name);
    if (required & NEEDS_READING && file->amode & MPI_MODE_WRONLY)
        return error_new(MPI_ERR_ACCESS, "\"%.320s\" was opened with MPI_MODE_WRONLY", file->name);
    if (required & NEEDS_SEEKING && file->amode & MPI_MODE_SEQUENTIAL)
        return error_new(MPI_ERR_UNSUPPORTED_OPERATION,
                         "\"%.320s\" was opened with MPI_MODE_SEQUENTIAL, which allows only "
                         "accesses through the shared file pointer",
                         file->name);
    return MPI_SUCCESS;
}

struct file_wait {
    struct wait_condition wait;
    struct file *file;
    file_poll_function *poll;
    void *argument;
    bool is_complete;
};

static bool file_wait_is_complete(struct wait_condition *wait)
{
    struct file_wait *waiter = (struct file_wait *)wait;
    waiter->is_complete = waiter->is_complete || waiter->poll(waiter->file, waiter->argument);
    return waiter->is_complete;
}

static int file_wait_get_awaited_peer(struct wait_condition *wait)
{
    return root_window_get_awaited_peer(((struct file_wait *)wait)->file->root_window);
}

void file_wait_until(struct file *file, file_poll_function *poll, void *argument)
{
    struct wait_condition wait = {.is_complete = file_wait_is_complete,
                                  .get_awaited_peer = file_wait_get_awaited_peer};
    wait_until(file->comm->vci, &(struct file_wait){wait, file, poll, argument, false}.wait);
}

static bool has_no_active_access(struct file *file, void *unused)
{
    (void)unused;
    return file->active_access_count == 0;
}

void file_wait_for_accesses(struct file *file)
{
    file_wait_until(file, has_no_active_access, NULL);
}
