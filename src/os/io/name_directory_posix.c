#include "os/io/name_directory.h"

#include "os/io/descriptor_posix.h"
#include "os/process/process.h"
#include "os/thread/clock.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DIRECTORY_PATH_SIZE = PATH_MAX - NAME_MAX - 8 };

static char directory_path[DIRECTORY_PATH_SIZE];

/* Verifies owner and mode, because another user may have created the directory first. */
static bool ensure_private_directory(void)
{
    struct stat status;
    if ((mkdir(directory_path, S_IRWXU) && errno != EEXIST) || lstat(directory_path, &status))
        return false;
    errno = EACCES;
    return S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IRWXG | S_IRWXO));
}

/* Falls back to /tmp, because containers often have no writable home directory. */
static void choose_directory(void)
{
    const char *home = getenv("HOME");
    snprintf(directory_path, sizeof directory_path, "%s/.tutti-names", home ? home : "");
    if (!home || *home != '/' || !ensure_private_directory())
        snprintf(directory_path, sizeof directory_path, "/tmp/tutti-names-%u", (unsigned)geteuid());
}

const char *name_directory_get_path(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_directory);
    return directory_path;
}

static const char *format_path(const char *prefix, const char *file_name, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s%s", name_directory_get_path(), prefix, file_name);
    return path;
}

bool name_directory_list(void (*visit)(const char *file_name, void *argument), void *argument)
{
    const char *path = name_directory_get_path();
    DIR *directory = ensure_private_directory() ? opendir(path) : NULL;
    if (!directory)
        return false;
    for (struct dirent *entry; (entry = readdir(directory));)
        if (*entry->d_name != '.')
            visit(entry->d_name, argument);
    closedir(directory);
    return true;
}

void *name_directory_read(const char *file_name, size_t *size, int64_t *mtime_ns)
{
    char path[PATH_MAX];
    struct stat status;
    if (stat(format_path("", file_name, path), &status))
        return NULL;
    *mtime_ns = (int64_t)status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec;
    return read_whole_file(size, "%s", path);
}

void name_directory_remove(const char *file_name)
{
    unlink(format_path("", file_name, (char[PATH_MAX]){0}));
}

/* Locks and fills the file under a dot-prefixed name, then renames it. Returns the open fd. */
static int create_locked_file(const char *file_name, const void *content, size_t size)
{
    char hidden_path[PATH_MAX], path[PATH_MAX];
    int fd = descriptor_avoid_standard(open(format_path(".", file_name, hidden_path),
                                            O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (fd < 0)
        return -1;
    errno = ENOSPC;
    if (!fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) &&
        write(fd, content, size) == (ssize_t)size &&
        !rename(hidden_path, format_path("", file_name, path)))
        return fd;
    int saved_errno = errno;
    unlink(hidden_path);
    errno = saved_errno;
    return descriptor_close(fd);
}

bool name_directory_write(const char *file_name, const void *content, size_t size)
{
    int fd = create_locked_file(file_name, content, size);
    return fd >= 0 && !close(fd);
}

int name_directory_lock(const char *file_name) { return create_locked_file(file_name, "", 0); }
void name_directory_unlock(int lock_fd) { close(lock_fd); }

/* Reports the file as locked on error, so that it is not removed by mistake. */
bool name_directory_is_locked(const char *file_name)
{
    int fd = open(format_path("", file_name, (char[PATH_MAX]){0}), O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno != ENOENT;
    struct flock lock = {.l_type = F_RDLCK};
    bool is_locked = fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK;
    close(fd);
    return is_locked;
}
