#include "os/process/exec.h"

#include "util/memory.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define AUDIT_LIBRARY "lib/tutti/libtutti_swap.so" /* see ld_audit/ld_audit.h */
#define LIBRARY "libmpi_abi.so.1"

bool path_is_same_file(const char *first_path, const char *second_path)
{
    struct stat first, second;
    return !stat(first_path, &first) && !stat(second_path, &second) && S_ISREG(first.st_mode) &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/* Reads the start of an executable ELF file, and terminates it. Returns its size, or 0. */
static size_t read_executable(const char *path, char *header, size_t capacity)
{
    /* Opening a FIFO or a device could have side effects. */
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || !(status.st_mode & S_IXUSR))
        return 0;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t size = read(fd, header, capacity - 1);
    close(fd);
    if (size < SELFMAG || memcmp(header, ELFMAG, SELFMAG) != 0)
        return 0;
    header[size] = '\0';
    return (size_t)size;
}

/* Whether the loader might find a LIBRARY other than `own_library` first in `search_path`. */
static bool may_find_other_library(const char *search_path, const char *own_library)
{
    for (const char *entry = search_path; entry && *entry;) {
        int length = (int)strcspn(entry, ":;");
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s/" LIBRARY, length, entry);
        if (*entry != '/' || strchr(path, '$'))
            return true;
        if (!access(path, F_OK))
            return !path_is_same_file(path, own_library);
        entry += length + (entry[length] != '\0');
    }
    return false;
}

/* Searches only the first 64 KiB, so it may miss LIBRARY in a large executable. */
static bool is_linked_with_installation(const char *path, const char *own_library)
{
    static char header[64 * KiB];
    size_t size = read_executable(path, header, sizeof header);
    if (!memmem(header, size, LIBRARY, sizeof LIBRARY))
        return false;
    const char *run_path = memmem(header, size, own_library, strlen(own_library) - sizeof LIBRARY);
    if (!run_path)
        return false;
    while (run_path > header && run_path[-1])
        run_path--;
    return !may_find_other_library(run_path, own_library);
}

/* Whether a word before the program leaves the loader's search as it is: it names a known tool, or
 * is an option or an assignment that does not concern the loader. */
static bool is_transparent_argument(const char *word)
{
    static const char *const tools[] = {"env", "gdb", "lldb", "valgrind"};
    for (size_t i = 0; i < ARRAY_LENGTH(tools); i++)
        if (!strcmp(basename(word), tools[i]))
            return true;
    return (*word == '-' || strchr(word, '=')) && !strstr(word, "LD_");
}

/* Whether the command is certain to load this installation's library without LD_AUDIT. */
static bool is_standard_abi_command(char *const *command, const struct environment_ops *environment)
{
    char *install_prefix = exec_get_install_prefix(), own_library[PATH_MAX + sizeof LIBRARY];
    if (!install_prefix)
        return false;
    snprintf(own_library, sizeof own_library, "%s/lib/" LIBRARY, install_prefix);
    free(install_prefix);
    while (*command && is_transparent_argument(*command))
        command++;
    const char *preload = environment->get(environment->state, "LD_PRELOAD");
    return *command && is_linked_with_installation(*command, own_library) &&
           !(preload && strstr(preload, "libmpi")) &&
           !may_find_other_library(environment->get(environment->state, "LD_LIBRARY_PATH"),
                                   own_library);
}

/* Prepends `item` to the list in variable `name`, dropping items that contain `pattern`. */
static void prepend_to_variable(const struct environment_ops *environment, const char *name,
                                const char *separator, const char *item, const char *pattern)
{
    const char *current_value = environment->get(environment->state, name);
    char *others = duplicate_string(current_value ? current_value : "");
    char *list = allocate(strlen(item) + strlen(others) + 2, 1), *end = stpcpy(list, item);
    for (char *other = strtok(others, separator); other; other = strtok(NULL, separator))
        if (!strstr(other, pattern))
            end = stpcpy(stpcpy(end, separator), other);
    environment->set(environment->state, name, list);
    free(list);
    free(others);
}

/* Under LD_AUDIT, LeakSanitizer misreads TLS blocks and crashes, and glibc's cleanup for Valgrind
 * frees memory that it never allocated. The user's own options follow these and override them. */
static void set_audit_variables(const char *path, const struct environment_ops *environment)
{
    const char *lsan_option = "intercept_tls_get_addr=0",
               *valgrind_option = "--run-libc-freeres=no";
    prepend_to_variable(environment, "LD_AUDIT", ":", path, "/" AUDIT_LIBRARY);
    prepend_to_variable(environment, "LSAN_OPTIONS", ":", lsan_option, lsan_option);
    prepend_to_variable(environment, "VALGRIND_OPTS", " ", valgrind_option, valgrind_option);
}

const char *exec_redirect_mpi_libraries(char *const *command,
                                        const struct environment_ops *environment)
{
    static char error_message[128];
    if (is_standard_abi_command(command, environment))
        return NULL;
    char *install_prefix = exec_get_install_prefix(), path[PATH_MAX + sizeof AUDIT_LIBRARY];
    bool is_found = install_prefix;
    snprintf(path, sizeof path, "%s/" AUDIT_LIBRARY, is_found ? install_prefix : "");
    free(install_prefix);
    bool has_colon = strchr(path, ':'); /* where the loader would split it */
    if (is_found && !has_colon && !access(path, R_OK)) {
        set_audit_variables(path, environment);
        return NULL;
    }
    snprintf(error_message, sizeof error_message,
             "cannot use this installation's " AUDIT_LIBRARY ": %s",
             has_colon ? "its path has a colon" : strerror(errno));
    return error_message;
}

void exec_set_variable(const char *name, const char *value) { setenv(name, value, true); }
void exec_replace_process(char *const *arguments) { execvp(arguments[0], arguments); }
