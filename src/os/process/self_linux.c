#include "os/process/self.h"

#include "os/io/ipc_stream.h"
#include "os/memory/cma.h"
#include "os/process/process.h"
#include "util/string.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/single_threaded.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

bool self_is_single_threaded(void) { return __libc_single_threaded; }

void self_get_architecture(char *string, size_t capacity)
{
    struct utsname names;
    snprintf(string, capacity, "%s", uname(&names) == 0 ? names.machine : "");
}

uint64_t self_get_namespace_id(void)
{
    char *boot_id = read_whole_file(NULL, "/proc/sys/kernel/random/boot_id");
    if (!boot_id)
        return 0;
    uint64_t hash = hash_mix64(hash_string(boot_id) + geteuid());
    free(boot_id);
    static const char *const namespace_paths[] = {"/proc/self/ns/pid", "/proc/self/ns/net",
                                                  "/proc/self/ns/user"};
    struct stat status;
    for (size_t i = 0; i < ARRAY_LENGTH(namespace_paths); i++)
        hash = hash_mix64(hash + (stat(namespace_paths[i], &status) ? 0 : status.st_ino));
    return hash;
}

/* The loader may know the library by a relative path, so it is resolved before any chdir. */
static char library_path[PATH_MAX];

__attribute__((constructor)) static void find_library(void)
{
    Dl_info library;
    if (!dladdr(library_path, &library) || !realpath(library.dli_fname, library_path))
        *library_path = '\0';
}

void self_get_installed_path(const char *file, char *path, size_t capacity)
{
    const char *name = strrchr(library_path, '/');
    snprintf(path, capacity, "%.*s/../%s", name ? (int)(name - library_path) : 0, library_path,
             file);
}

int self_start_server(char *const *arguments)
{
    int fds[2], pid;
    if (!ipc_stream_create_pair(fds))
        return NO_FD;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fds[1], STDIN_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t no_signals;
    sigemptyset(&no_signals);
    posix_spawnattr_setsigmask(&attributes, &no_signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int spawn_error = posix_spawn(&pid, *arguments, &actions, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    ipc_stream_close(fds[1]);
    if (spawn_error)
        ipc_stream_close(fds[0]);
    else
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    errno = spawn_error;
    return spawn_error ? NO_FD : fds[0];
}

int self_connect_to_process(const char *name, int pid)
{
    struct ucred peer = {0};
    int fd = ipc_stream_connect(name);
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    if (peer.pid == pid)
        return fd;
    ipc_stream_close(fd);
    return NO_FD;
}

void self_set_default_variable(const char *name, const char *value) { setenv(name, value, false); }

bool self_probe_cma(void)
{
    int parent_pid = process_get_pid(), copy, status;
    process_allow_cma(parent_pid);
    pid_t child = fork();
    if (child == 0)
        _exit(cma_read(parent_pid, (uintptr_t)&parent_pid, &copy, sizeof copy) ? 0 : errno);
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return false;
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
    return errno == 0;
}

static void (*final_exit_handler)(int status);

void self_set_final_exit_handler(void (*function)(int status)) { final_exit_handler = function; }

void self_enable_exit_status(void) {}

static void call_final_exit_handler(int status, void *unused)
{
    (void)unused;
    final_exit_handler(status);
}

/* Destructors run inside one exit handler, and a handler registered during exit runs next. The
 * library is never unloaded, so this runs only at exit. */
__attribute__((destructor)) static void register_final_exit_handler(void)
{
    if (final_exit_handler)
        on_exit(call_final_exit_handler, NULL);
}
