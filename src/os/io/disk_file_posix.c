#include "os/io/disk_file.h"

#include "os/io/descriptor_posix.h"

#include <fcntl.h>
#include <libgen.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static int result_to_errno(long result) { return result < 0 ? errno : 0; }

/* Without O_NONBLOCK, opening a FIFO would block. With it, opening a file leased by a file server
 * fails with EWOULDBLOCK, so retry without it. */
static int open_descriptor(const char *path, int flags, int permissions)
{
    int descriptor = open(path, flags | O_NONBLOCK, permissions);
    while (descriptor < 0 && (errno == EWOULDBLOCK || errno == EINTR))
        descriptor = open(path, flags, permissions);
    return descriptor_avoid_standard(descriptor);
}

static int detect_file_system(struct disk_file *file)
{
    struct stat status;
    struct statfs system;
    if (fstat(file->fd, &status) < 0 || fstatfs(file->fd, &system) < 0)
        return errno;
    if (S_ISDIR(status.st_mode))
        return EISDIR;
    if (S_ISFIFO(status.st_mode))
        return ESPIPE;
    file->size_limit = S_ISREG(status.st_mode) ? get_resource_limit(RLIMIT_FSIZE) : INT64_MAX;
    if (!S_ISREG(status.st_mode))
        return result_to_errno(fcntl(file->fd, F_SETFL, 0));
    uint32_t type = (uint32_t)system.f_type;
    file->is_nfs = type == NFS_SUPER_MAGIC;
    file->is_local = type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == TMPFS_MAGIC ||
                     type == OVERLAYFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC;
    return 0;
}

int disk_open(struct disk_file *file, const char *path, int mode, int permissions)
{
    int flags = !(mode & DISK_WRITE) ? O_RDONLY : mode & DISK_READ ? O_RDWR : O_WRONLY;
    if (mode & DISK_CREATE)
        flags |= O_CREAT | (mode & DISK_EXCLUSIVE ? O_EXCL : 0);
    file->fd = open_descriptor(path, flags | O_CLOEXEC | O_NOCTTY, permissions);
    if (file->fd < 0)
        return errno;
    int error = detect_file_system(file);
    if (error)
        close(file->fd);
    file->needs_locks = file->is_nfs && mode & DISK_WRITE && mode & DISK_MULTI_HOST;
    return error;
}

/* Devices that do not support syncing return EINVAL. */
static int flush_if_dirty(struct disk_file *file)
{
    if (!atomic_exchange(&file->is_dirty, false))
        return 0;
    return fdatasync(file->fd) < 0 && errno != EINVAL ? errno : 0;
}

int disk_close(struct disk_file *file)
{
    int error = flush_if_dirty(file), cleanup_error = result_to_errno(close(file->fd));
    return error ? error : cleanup_error;
}

static int set_range_lock(struct disk_file *file, short type, int64_t offset, int64_t bytes)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = offset, .l_len = bytes};
    return result_to_errno(TEMP_FAILURE_RETRY(fcntl(file->fd, F_OFD_SETLKW, &range)));
}

static int transfer_range(struct disk_file *file, bool is_write, int64_t offset, char *buffer,
                          int64_t bytes, int64_t *done)
{
    while (*done < bytes) {
        if (is_write && offset + *done >= file->size_limit) /* the kernel would send SIGXFSZ */
            return EFBIG;
        size_t remaining = (size_t)(bytes - *done);
        ssize_t count = is_write ? pwrite(file->fd, buffer + *done, remaining, offset + *done)
                                 : pread(file->fd, buffer + *done, remaining, offset + *done);
        if (count == 0)
            return is_write ? ENOSPC : 0;
        if (count < 0 && errno != EINTR)
            return errno;
        *done += max64(count, 0);
    }
    return 0;
}

/* The Linux NFS client invalidates its cache when it takes a range lock. Without the lock it would
 * also extend a write to a whole page, overwriting another host's changes with stale bytes. */
int disk_transfer(struct disk_file *file, bool is_write, int64_t offset, char *buffer,
                  int64_t bytes, int64_t *done)
{
    if (!file->needs_locks)
        return transfer_range(file, is_write, offset, buffer, bytes, done);
    lock_acquire(&file->range_lock_mutex);
    int error = set_range_lock(file, is_write ? F_WRLCK : F_RDLCK, offset, bytes);
    if (!error)
        error = transfer_range(file, is_write, offset, buffer, bytes, done);
    if (!error && is_write && fdatasync(file->fd) < 0) {
        error = errno;
        *done = 0;
    }
    int cleanup_error = set_range_lock(file, F_UNLCK, offset, bytes);
    lock_release(&file->range_lock_mutex);
    return error ? error : cleanup_error;
}

/* Locking a byte beyond any real access invalidates the NFS client's cache. If locks are
 * unsupported, the file was not opened for multi-host writing, and the cache expires by itself. */
static void invalidate_nfs_cache(struct disk_file *file)
{
    bool can_read = (fcntl(file->fd, F_GETFL) & O_ACCMODE) != O_WRONLY;
    if (can_read && set_range_lock(file, F_RDLCK, INT64_MAX - 1, 1) == 0)
        set_range_lock(file, F_UNLCK, INT64_MAX - 1, 1);
}

int disk_sync(struct disk_file *file)
{
    int error = flush_if_dirty(file);
    if (file->is_nfs)
        invalidate_nfs_cache(file);
    return error;
}

int disk_get_size(struct disk_file *file, int64_t *size)
{
    struct statx status;
    if (statx(file->fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &status) < 0)
        return errno;
    *size = (int64_t)status.stx_size;
    return 0;
}

/* The limit does not apply to sizes that the file has already reached. */
static bool exceeds_size_limit(struct disk_file *file, int64_t size)
{
    int64_t old_size = 0;
    return size > file->size_limit && (disk_get_size(file, &old_size) != 0 || size > old_size);
}

int disk_resize(struct disk_file *file, int64_t size)
{
    if (exceeds_size_limit(file, size))
        return EFBIG;
    store_relaxed(&file->is_dirty, true);
    return result_to_errno(TEMP_FAILURE_RETRY(ftruncate(file->fd, size)));
}

int disk_preallocate(struct disk_file *file, int64_t size)
{
    if (exceeds_size_limit(file, size))
        return EFBIG;
    store_relaxed(&file->is_dirty, true);
    int error = size > 0 ? EINTR : 0;
    while (error == EINTR)
        error = posix_fallocate(file->fd, 0, size);
    return error;
}

int disk_delete(const char *path) { return result_to_errno(unlink(path)); }

void disk_revalidate_directory(const char *path)
{
    struct statx status;
    char *copy = strdup(path);
    if (copy)
        statx(AT_FDCWD, dirname(copy), AT_STATX_FORCE_SYNC, STATX_MTIME, &status);
    free(copy);
}

char *disk_make_absolute_path(const char *path)
{
    if (path[0] == '/')
        return strdup(path);
    char *directory = getcwd(NULL, 0), *absolute_path = NULL;
    if (directory && asprintf(&absolute_path, "%s/%s", directory, path) < 0)
        absolute_path = NULL;
    free(directory);
    return absolute_path;
}
