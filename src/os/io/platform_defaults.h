/* Platform conventions for paths, command-line options and default compilers. */
#pragma once

#include "util/compiler.h"

#include <string.h>

#if defined(_WIN32)
#define DIRECTORY_SEPARATORS "/\\:"
#define PATH_LIST_SEPARATOR ";"
#define DEFAULT_PATH ""
#define OPTION_PREFIXES "-/"
#define C_COMPILER "gcc"
#define CXX_COMPILER "g++"
enum { PLATFORM_HAS_RPATH = false, PLATFORM_HAS_REMOTE_LAUNCH = false };
#else
#define DIRECTORY_SEPARATORS "/"
#define PATH_LIST_SEPARATOR ":"
#define DEFAULT_PATH "/usr/bin:/bin"
#define OPTION_PREFIXES "-"
#define C_COMPILER "cc"
#define CXX_COMPILER "c++"
enum { PLATFORM_HAS_RPATH = true, PLATFORM_HAS_REMOTE_LAUNCH = true };
#endif

/* Returns true if `path` starts at a root or names a drive. */
static inline bool path_is_absolute(const char *path)
{
    const char *separator = strpbrk(path, DIRECTORY_SEPARATORS);
    return separator && (separator == path || *separator == ':');
}

static inline const char *path_get_basename(const char *path)
{
    for (const char *separator; (separator = strpbrk(path, DIRECTORY_SEPARATORS));)
        path = separator + 1;
    return path;
}
