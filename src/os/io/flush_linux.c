/* The C and Fortran runtime libraries of the application. */
#include "os/io/flush.h"

#include "util/string.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>

/* fflush(NULL) locks every stream, so it blocks while any thread waits for input. */
void flush_c_streams(void)
{
    FILE **first_stream = (FILE **)dlsym(RTLD_DEFAULT, "_IO_list_all");
    void (*lock_list)(void) = dlsym(RTLD_DEFAULT, "_IO_list_lock");
    void (*unlock_list)(void) = dlsym(RTLD_DEFAULT, "_IO_list_unlock");
    if (!first_stream || !lock_list || !unlock_list) {
        fflush(NULL);
        return;
    }
    lock_list();
    for (FILE *stream = *first_stream; stream; stream = stream->_chain)
        if (__fpending(stream) > 0)
            fflush(stream);
    unlock_list();
}

static void find_destructors(const struct link_map *library, struct fortran_runtime *runtime)
{
    for (const ElfW(Dyn) *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_FINI_ARRAY)
            runtime->destructors = (void (*const *)(void))(library->l_addr + entry->d_un.d_ptr);
        else if (entry->d_tag == DT_FINI_ARRAYSZ)
            runtime->destructor_count = entry->d_un.d_val / sizeof *runtime->destructors;
}

struct library_paths {
    const char *paths[MAX_FORTRAN_RUNTIMES];
    int count;
};

static int add_fortran_library(struct dl_phdr_info *library, size_t size, void *context)
{
    (void)size;
    struct library_paths *found = context;
    if (string_starts_with(basename(library->dlpi_name), "libgfortran"))
        found->paths[found->count++] = library->dlpi_name;
    return found->count == MAX_FORTRAN_RUNTIMES;
}

int find_fortran_runtimes(struct fortran_runtime runtimes[MAX_FORTRAN_RUNTIMES])
{
    static const char flush_symbol[] = "_gfortran_flush_i4";
    struct library_paths found = {0};
    dl_iterate_phdr(add_fortran_library, &found);
    int count = 0;
    for (int i = 0; i < found.count; i++) {
        void *handle = dlopen(found.paths[i], RTLD_LAZY | RTLD_NOLOAD);
        struct link_map *library;
        runtimes[count] =
            (struct fortran_runtime){.flush_unit = handle ? dlsym(handle, flush_symbol) : NULL};
        if (runtimes[count].flush_unit && !dlinfo(handle, RTLD_DI_LINKMAP, (void *)&library))
            find_destructors(library, &runtimes[count++]);
    }
    if (count > 0)
        return count;
    /* With -static-libgfortran, mpifort exports the symbol from the executable. */
    runtimes[0] = (struct fortran_runtime){.flush_unit = dlsym(RTLD_DEFAULT, flush_symbol)};
    return runtimes[0].flush_unit != NULL;
}
