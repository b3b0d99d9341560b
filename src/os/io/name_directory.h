/* A private per-user directory of small files, visible from every host that shares the home
 * directory; it backs the name service. Thread-safe. On failure, functions return false, NULL or -1
 * and set errno. */
#pragma once

#include "util/compiler.h"

const char *name_directory_get_path(void);

/* `visit` may remove the file. */
bool name_directory_list(void (*visit)(const char *file_name, void *argument), void *argument);

/* Returns the NUL-terminated content, which the caller frees, and sets `*size` and `*mtime_ns`. */
void *name_directory_read(const char *file_name, size_t *size, int64_t *mtime_ns);

/* Atomic: readers see the complete file or none. */
bool name_directory_write(const char *file_name, const void *content, size_t size);
void name_directory_remove(const char *file_name);

/* Creates a file that stays locked until name_directory_unlock() or the exit of this process. */
int name_directory_lock(const char *file_name);
void name_directory_unlock(int lock_fd);
bool name_directory_is_locked(const char *file_name);
