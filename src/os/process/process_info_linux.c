#include "os/process/process_info.h"

#include "os/process/process.h"
#include "os/thread/clock.h"
#include "util/string.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char *find_status_field(const char *status, const char *label)
{
    const char *match = status ? strstr(status, label) : NULL;
    return match ? match + strlen(label) : "0";
}

struct process_info process_get_info(int pid)
{
    char *status = read_whole_file(NULL, "/proc/%d/status", pid);
    char state = *find_status_field(status, "\nState:\t");
    struct process_info info = {
        .thread_count = (int)strtol(find_status_field(status, "\nThreads:\t"), NULL, 10),
        .is_stopped = state == 'T' || state == 't',
        .is_traced = *find_status_field(status, "\nTracerPid:\t") != '0'};
    free(status);
    return info;
}

int64_t process_get_cpu_time_ns(int pid)
{
    clockid_t clock;
    struct timespec time;
    if (clock_getcpuclockid(pid, &clock) || clock_gettime(clock, &time))
        return 0;
    return (int64_t)time.tv_sec * SECOND + time.tv_nsec;
}

/* Matches Tutti's libraries, and sanitizer runtimes, which wrap backtrace(). */
static bool is_runtime_library(const char *path)
{
    static const char *const names[] = {"libmpi", "libtutti", "libasan", "libtsan"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        if (string_starts_with(basename(path), names[i]))
            return true;
    return false;
}

void process_locate_mpi_caller(char *module, size_t capacity, uint64_t *address)
{
    void *frames[48];
    int count = backtrace(frames, ARRAY_LENGTH(frames));
    *module = '\0';
    for (int i = 0; i < count; i++) {
        Dl_info info;
        struct link_map *map;
        if (!dladdr1(frames[i], &info, (void **)&map, RTLD_DL_LINKMAP) ||
            is_runtime_library(map->l_name))
            continue;
        char *path = *map->l_name ? realpath(map->l_name, NULL) : process_get_executable();
        snprintf(module, capacity, "%s", path ? path : map->l_name);
        free(path);
        *address = (uintptr_t)frames[i] - 1 - map->l_addr; /* -1: frames hold return addresses */
        return;
    }
}

void process_for_each_listener(const char *prefix, void (*visit)(int pid))
{
    char *table = read_whole_file(NULL, "/proc/net/unix"), *position;
    for (char *line = table ? strtok_r(table, "\n", &position) : NULL; line;
         line = strtok_r(NULL, "\n", &position)) {
        const char *name = strstr(line, " @"), *listening_flags = " 00010000 ";
        if (name && strstr(line, listening_flags) && string_starts_with(name + 2, prefix))
            visit((int)strtol(name + 2 + strlen(prefix), NULL, 10));
    }
    free(table);
}

/* Returns the bytes and a terminator, for free(); or NULL. */
static void *read_range(int fd, size_t offset, size_t size)
{
    char *bytes = size < (size_t)64 * MiB ? calloc(size + 1, 1) : NULL;
    if (bytes && pread(fd, bytes, size, (off_t)offset) == (ssize_t)size)
        return bytes;
    free(bytes);
    return NULL;
}

static char *read_section(int fd, const char *name, size_t *size)
{
    ElfW(Ehdr) header;
    if (pread(fd, &header, sizeof header, 0) != sizeof header ||
        header.e_shstrndx >= header.e_shnum)
        return NULL;
    ElfW(Shdr) *sections = read_range(fd, header.e_shoff, header.e_shnum * sizeof *sections);
    if (!sections)
        return NULL;
    size_t names_size = sections[header.e_shstrndx].sh_size;
    char *names = read_range(fd, sections[header.e_shstrndx].sh_offset, names_size);
    char *contents = NULL;
    for (int i = 0; names && !contents && i < header.e_shnum; i++)
        if (sections[i].sh_name < names_size && strcmp(names + sections[i].sh_name, name) == 0) {
            *size = sections[i].sh_size;
            contents = read_range(fd, sections[i].sh_offset, *size);
        }
    free(names);
    free(sections);
    return contents;
}

char *executable_read_section(const char *name, size_t *size)
{
    int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    char *contents = read_section(fd, name, size);
    close(fd);
    return contents;
}
