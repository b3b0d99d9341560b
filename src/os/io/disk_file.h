/* File access for MPI-IO. Functions return 0 or an errno value, and are thread-safe. */
#pragma once

#include "os/thread/lock.h"

#include <errno.h>

#if !defined(EDQUOT)
#define EDQUOT (-1) /* Windows reports an exceeded quota as a full disk */
#endif

enum disk_mode {
    DISK_READ = 1,
    DISK_WRITE = 2,
    DISK_CREATE = 4,
    DISK_EXCLUSIVE = 8,
    DISK_MULTI_HOST = 16 /* processes on other hosts use the file at the same time */
};

struct disk_file {
    int fd;
    int64_t size_limit; /* RLIMIT_FSIZE when it was opened, on Linux */
    bool is_local;      /* on a local file system, where requests are cheap */
    bool is_nfs;
    bool needs_locks;             /* client caches are coherent only under range locks */
    atomic_bool is_dirty;         /* since the last sync */
    struct lock range_lock_mutex; /* range locks are per fd, so threads serialize */
};

/* `file` must be zeroed. `permissions`, masked by the umask, apply to a new file. */
int disk_open(struct disk_file *file, const char *path, int mode, int permissions);

/* Flushes written data to storage, and closes the file even if that fails. */
int disk_close(struct disk_file *file);

/* Adds to `*done`, which starts at 0, even on failure. On success, a read is short only at end of
 * file, and a write is never short. */
int disk_transfer(struct disk_file *file, bool is_write, int64_t offset, char *buffer,
                  int64_t bytes, int64_t *done);

static inline int disk_read(struct disk_file *file, int64_t offset, void *destination,
                            int64_t bytes, int64_t *done)
{
    *done = 0;
    return disk_transfer(file, false, offset, destination, bytes, done);
}

static inline int disk_write(struct disk_file *file, int64_t offset, const void *source,
                             int64_t bytes, int64_t *done)
{
    *done = 0;
    int error = disk_transfer(file, true, offset, (char *)source, bytes, done);
    store_relaxed(&file->is_dirty, true);
    return error;
}

/* Flushes this process's writes, and makes writes flushed by other processes visible. */
int disk_sync(struct disk_file *file);

int disk_get_size(struct disk_file *file, int64_t *size);
int disk_resize(struct disk_file *file, int64_t size);

/* Allocates storage for the first `size` bytes, extending the file if it is shorter. */
int disk_preallocate(struct disk_file *file, int64_t size);

int disk_delete(const char *path);

/* Makes a network file system see `path`, which another host has just created. */
void disk_revalidate_directory(const char *path);

/* Returns an absolute form of `path`, which the caller frees; or NULL. */
char *disk_make_absolute_path(const char *path);
