/* MPI_File_open and MPI_File_delete. */
#include "io/file.h"

#include "coll/coll.h"
#include "comm/comm.h"
#include "core/errhandler.h"

#include <errno.h>

/* Other libraries choose a driver by these prefixes. Any other colon is part of the path. */
static const char *strip_driver_prefix(const char *name)
{
    static const char *const prefixes[] = {"ufs:", "nfs:", "lustre:", "gpfs:", "xfs:", "panfs:",
                                           "UFS:", "NFS:", "LUSTRE:", "GPFS:", "XFS:", "PANFS:"};
    for (size_t i = 0; i < ARRAY_LENGTH(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return name + strlen(prefixes[i]);
    return name;
}

int file_delete(const char *name)
{
    return file_make_error("delete", name, disk_delete(strip_driver_prefix(name)));
}

static int check_amode(int amode)
{
    enum {
        ACCESS_MODES = MPI_MODE_RDONLY | MPI_MODE_RDWR | MPI_MODE_WRONLY,
        OPTIONS = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_DELETE_ON_CLOSE |
                  MPI_MODE_UNIQUE_OPEN | MPI_MODE_SEQUENTIAL | MPI_MODE_APPEND
    };
    int access_mode = amode & ACCESS_MODES;
    if (amode & ~(ACCESS_MODES | OPTIONS))
        return error_new(MPI_ERR_AMODE, "amode has the unknown bits %#x",
                         amode & ~(ACCESS_MODES | OPTIONS));
    if (access_mode == 0 || access_mode & (access_mode - 1))
        return error_new(MPI_ERR_AMODE, "amode needs exactly one of MPI_MODE_RDONLY, "
                                        "MPI_MODE_RDWR and MPI_MODE_WRONLY");
    if (access_mode == MPI_MODE_RDONLY && amode & (MPI_MODE_CREATE | MPI_MODE_EXCL))
        return error_new(MPI_ERR_AMODE, "amode has MPI_MODE_RDONLY with MPI_MODE_CREATE or _EXCL");
    if (access_mode == MPI_MODE_RDWR && amode & MPI_MODE_SEQUENTIAL)
        return error_new(MPI_ERR_AMODE, "amode has MPI_MODE_SEQUENTIAL with MPI_MODE_RDWR");
    return MPI_SUCCESS;
}

static struct file *create_file(struct comm *comm, const char *name, int amode, struct info *info)
{
    struct file *file = object_new(&file_pool);
    errhandler_owner_inherit(&file->errhandler_owner, file_get_errhandler_owner(NULL));
    file->errhandler_owner.session = comm->errhandler_owner.session;
    file->comm = comm_dup_private(comm);
    file->name = duplicate_string(name);
    file->amode = amode;
    file->host_count = coll_get_host_count(file->comm);
    struct datatype *byte = datatype_get_predefined(MPI_BYTE);
    file->view = (struct file_view){.etype = byte, .filetype = byte, .layout = {byte, 1, false}};
    datarep_find("native", &file->view.datarep);
    file_hints_init(file, info);
    list_init(&file->independent_queue.deferred);
    list_init(&file->collective_queue.deferred);
    return file;
}

static int open_disk_file(struct file *file, int create_flags, int permissions)
{
    int mode = (file->amode & MPI_MODE_WRONLY ? 0 : DISK_READ) |
               (file->amode & MPI_MODE_RDONLY ? 0 : DISK_WRITE) | create_flags |
               (file->host_count > 1 ? DISK_MULTI_HOST : 0);
    const char *path = strip_driver_prefix(file->name);
    int system_error = disk_open(&file->disk, path, mode, permissions);
    if (system_error == ENOENT && file->comm->rank > 0) {
        disk_revalidate_directory(path);
        system_error = disk_open(&file->disk, path, mode, permissions);
    }
    file->is_disk_open = !system_error;
    return file_make_error("open", file->name, system_error);
}

static int open_on_root(struct file *file, struct info *info, int64_t *initial_position)
{
    int create_flags = (file->amode & MPI_MODE_CREATE ? DISK_CREATE : 0) |
                       (file->amode & MPI_MODE_EXCL ? DISK_EXCLUSIVE : 0);
    TRY(open_disk_file(file, create_flags, file_hints_get_permissions(info)));
    if (file->amode & MPI_MODE_APPEND)
        TRY(file_make_error("get the size of", file->name,
                            disk_get_size(&file->disk, initial_position)));
    if (file->amode & MPI_MODE_DELETE_ON_CLOSE &&
        !(file->delete_on_close_path = disk_make_absolute_path(strip_driver_prefix(file->name))))
        return file_make_error("resolve", file->name, errno);
    return MPI_SUCCESS;
}

/* Rank 0 opens the file first, so that it alone creates the file. The first allreduce distributes
 * the hints and the key of its window, and the second the initial position. */
static int open_collectively(struct file *file, struct comm *comm, struct info *info)
{
    struct error_allreduce_args root_args = {check_amode(file->amode), "amode",
                                             .argument_value = file->amode},
                                final_args = {0};
    struct root_window_key key = {0};
    if (comm->rank == 0 && !root_args.error)
        root_args.error = open_on_root(file, info, final_args.max_values);
    if (comm->rank == 0 && !root_args.error)
        root_args.error = root_window_open(file->comm, &key, &file->root_window);
    file_hints_propose(file, info, root_args.max_values);
    _Static_assert(sizeof file->hints + sizeof key <= sizeof root_args.max_values,
                   "too few values");
    memcpy(&root_args.max_values[HINT_COUNT], &key, sizeof key);
    TRY(error_allreduce_run(comm, &root_args));
    file_hints_apply(file, root_args.max_values);
    memcpy(&key, &root_args.max_values[HINT_COUNT], sizeof key);
    if (comm->rank > 0 && !(final_args.error = open_disk_file(file, 0, 0)))
        final_args.error = root_window_open(file->comm, &key, &file->root_window);
    TRY(error_allreduce_run(comm, &final_args));
    file->shared_base = (uint64_t)(file->individual_pointer = final_args.max_values[0]);
    return MPI_SUCCESS;
}

int file_open(struct comm *comm, const char *name, int amode, struct info *info,
              struct file **new_file)
{
    if (comm_is_inter(comm))
        return error_new(MPI_ERR_COMM,
                         "comm is an intercommunicator, expected an intracommunicator");
    struct file *file = create_file(comm, name, amode, info);
    int error = open_collectively(file, comm, info);
    if (!error) {
        *new_file = file;
        return MPI_SUCCESS;
    }
    if (file->is_disk_open)
        disk_close(&file->disk);
    root_window_close(file->root_window);
    object_release(file);
    return error;
}

int file_fail_open(struct comm *comm, int error)
{
    if (comm_is_inter(comm))
        return error;
    comm_release(comm_dup_private(comm)); /* matches create_file() on the other ranks */
    return error_allreduce_code(comm, error);
}
