/* The loader appends each new object to its public link map, so `l_next` of the last object is the
 * word to watch. That object must never be unloaded, which the application may do to those that it
 * opened. After such an object, this file therefore loads an empty marker object of its own. */
#include "os/loader/dl_monitor.h"

#include "os/process/self.h"
#include "os/thread/clock.h"
#include "os/thread/thread.h"
#include "util/string.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_MARKERS = 1024 }; /* each costs a page and a link map entry */

static int read_load_count(struct dl_phdr_info *object, size_t size, void *count)
{
    (void)size;
    *(uint64_t *)count = object->dlpi_adds;
    return true;
}

static uint64_t get_load_count(void)
{
    uint64_t count = 0;
    dl_iterate_phdr(read_load_count, &count);
    return count;
}

static int copy_driver_path(struct dl_phdr_info *object, size_t size, void *path)
{
    (void)size;
    return string_starts_with(basename(object->dlpi_name), "libcuda.so") &&
           snprintf(path, PATH_MAX, "%s", object->dlpi_name);
}

/* Scans the loaded objects first, because dlopen() would search the disk. dlopen() then waits for a
 * load in progress. The count is read before the scan, so a driver that the scan misses raises it.
 */
void *dl_monitor_find_cuda_driver(void)
{
    static _Atomic uint64_t count_without_driver;
    uint64_t count = get_load_count();
    char path[PATH_MAX];
    if (count != count_without_driver && dl_iterate_phdr(copy_driver_path, path))
        return dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    count_without_driver = count;
    return NULL;
}

/* The last object loaded with the program; empty if this library was opened later. */
static char last_startup_path[PATH_MAX];

/* Only objects loaded with the program precede the loader's own entry. */
__attribute__((constructor)) static void find_last_startup_object(void)
{
    struct link_map *map = NULL;
    dladdr1(last_startup_path, &(Dl_info){0}, (void **)&map, RTLD_DL_LINKMAP);
    while (map && map->l_addr != _r_debug.r_ldbase)
        map = map->l_next;
    while (map && map->l_next)
        map = map->l_next;
    snprintf(last_startup_path, PATH_MAX, "%s", map ? map->l_name : "");
}

/* Loads a shared object that has no code and no symbols. */
static void *load_marker(int index)
{
    extern const ElfW(Ehdr) own_header __asm__("__ehdr_start");
    struct marker {
        ElfW(Ehdr) header;
        ElfW(Phdr) segments[3];
        ElfW(Dyn) dynamic[3];
        ElfW(Sym) null_symbol; /* also the empty string table */
    } image = {.header = own_header};
    size_t dynamic = offsetof(struct marker, dynamic),
           symbol = offsetof(struct marker, null_symbol);
    image.header.e_type = ET_DYN;
    image.header.e_phoff = offsetof(struct marker, segments);
    image.header.e_phnum = ARRAY_LENGTH(image.segments);
    image.header.e_entry = image.header.e_shoff = image.header.e_shnum = image.header.e_shstrndx =
        0;
    image.segments[0] =
        (ElfW(Phdr)){PT_LOAD, PF_R | PF_W, 0, 0, 0, sizeof image, sizeof image, getpagesize()};
    image.segments[1] =
        (ElfW(Phdr)){PT_DYNAMIC,           PF_R | PF_W,          dynamic, dynamic, dynamic,
                     sizeof image.dynamic, sizeof image.dynamic, 8};
    /* Without this entry the loader would make the stacks executable. */
    image.segments[2] = (ElfW(Phdr)){.p_type = PT_GNU_STACK, .p_flags = PF_R | PF_W};
    image.dynamic[0] = (ElfW(Dyn)){DT_SYMTAB, {symbol}};
    image.dynamic[1] = (ElfW(Dyn)){DT_STRTAB, {symbol}};
    /* The loader identifies objects by name, so `index` extra slashes make each name unique. The
     * thread id keeps a debugger from resolving the name to a descriptor of its own. */
    char slashes[MAX_MARKERS + 1] = "", path[MAX_MARKERS + 64];
    memset(slashes, '/', index);
    int fd = memfd_create("tutti-marker", MFD_CLOEXEC);
    snprintf(path, sizeof path, "/proc/self/task/%ld/fd/%s%d", syscall(SYS_gettid), slashes, fd);
    void *handle = write(fd, &image, sizeof image) == sizeof image ? dlopen(path, RTLD_LAZY) : NULL;
    close(fd);
    return handle;
}

static _Atomic(const atomic_uintptr_t *) armed_word;
static atomic_int is_arming;
static int attempt_count; /* guarded by `is_arming` */

/* Requires `is_arming`, and clears it. No handle is ever closed, because other threads may still
 * read its word. */
static void *update_armed_word(void *unused)
{
    void *handle = attempt_count == 1 && *last_startup_path
                       ? dlopen(last_startup_path, RTLD_LAZY | RTLD_NOLOAD)
                       : load_marker(attempt_count);
    struct link_map *map;
    if (handle && !dlinfo(handle, RTLD_DI_LINKMAP, (void *)&map))
        armed_word = (void *)&map->l_next;
    is_arming = false;
    futex_wake(&is_arming, 1);
    return unused;
}

/* dlopen() blocks while another thread runs a library's constructors, and those may wait for the
 * caller or for a lock that it holds. A temporary thread therefore calls it. After a timeout the
 * previous word is returned, which is nonzero. */
const atomic_uintptr_t *dl_monitor_arm(void)
{
    enum { DLOPEN_TIMEOUT_NS = 10 * MILLISECOND };
    const atomic_uintptr_t *word = armed_word;
    if ((word && !load_relaxed(word)) || is_arming || atomic_exchange(&is_arming, true))
        return word;
    if (attempt_count++ >= MAX_MARKERS)
        return word; /* `is_arming` stays set, which ends all attempts */
    if (self_is_single_threaded())
        update_armed_word(NULL);
    else if (thread_start_detached(update_armed_word, NULL))
        futex_wait(&is_arming, true, DLOPEN_TIMEOUT_NS);
    else
        is_arming = false;
    return armed_word;
}
