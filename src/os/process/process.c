#include "os/process/process.h"

#include "os/process/exec.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *read_to_end(int fd, size_t *size)
{
    char *content = NULL, *resized;
    for (size_t used = 0, capacity = (size_t)4 * KiB;; capacity *= used == capacity ? 2 : 1) {
        errno = EFBIG;
        if (capacity > MAX_WHOLE_FILE_SIZE || !(resized = realloc(content, capacity)))
            break;
        content = resized;
        int64_t read_bytes = read(fd, content + used, (unsigned)(capacity - used));
        if (read_bytes == 0) {
            content[ *size = used] = '\0';
            return content;
        }
        if (read_bytes < 0 && errno != EINTR)
            break;
        used += (size_t)max64(read_bytes, 0);
    }
    free(content);
    return NULL;
}

char *read_whole_file(size_t *size, const char *path_format, ...)
{
    char path[4 * KiB];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    int fd = file_open_for_reading(path);
    if (fd < 0)
        return NULL;
    char *content = read_to_end(fd, size ? size : &(size_t){0});
    close(fd);
    return content;
}

char *exec_get_install_prefix(void)
{
    char *path = process_get_executable();
    for (int level = 0; path && level < 2 && strchr(path, '/'); level++)
        *strrchr(path, '/') = '\0';
    return path;
}
