#include "os/loader/library.h"

#include <string.h>

#if defined(_WIN32)
#include "os/win32_windows.h"

/* The working directory and PATH are not searched, since anyone may have put a file there. */
static void *load_library(const char *file)
{
    return LoadLibraryExA(file, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}
void *library_find_symbol(void *library, const char *name)
{
    return (void *)GetProcAddress(library, name);
}
void library_close(void *library) { FreeLibrary(library); }
#else
#include "os/io/descriptor_posix.h"

#include <dlfcn.h>

/* These libraries open descriptors at any time, and do not avoid the standard numbers. */
static void *load_library(const char *file)
{
    descriptors_reserve_standard();
    return dlopen(file, RTLD_NOW | RTLD_LOCAL);
}
void *library_find_symbol(void *library, const char *name) { return dlsym(library, name); }
void library_close(void *library) { dlclose(library); }
#endif

void *library_open(const char *file, const struct library_import *symbols, size_t count)
{
    void *library = load_library(file);
    for (size_t i = 0; library && i < count; i++) {
        void *address = library_find_symbol(library, symbols[i].name);
        if (!address) {
            library_close(library);
            return NULL;
        }
        memcpy(symbols[i].destination, (const void *)&address, sizeof address);
    }
    return library;
}
