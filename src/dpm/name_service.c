/* Published names are files in a per-user directory. A publisher holds a lock on a file named by a
 * random token, and each name is a file TOKEN.HASH. The kernel releases the lock however the
 * process exits, and the next process to find its files removes them. */
#include "dpm/name_service.h"

#include "bootstrap/bootstrap.h"
#include "core/error.h"
#include "os/io/name_directory.h"
#include "os/process/process.h"
#include "os/thread/lock.h"
#include "util/memory.h"
#include "util/string.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKEN_LENGTH = 16, FILE_NAME_SIZE = 2 * TOKEN_LENGTH + 2 };

/* The header of a name's file; the service name follows. */
struct published_name {
    uint64_t job;
    char port[MPI_MAX_PORT_NAME];
};

static struct lock lock;
static char token[TOKEN_LENGTH + 1];
static int token_lock_file = -1;

struct name_search {
    const char *service;
    const char *port;          /* NULL for any */
    char file[FILE_NAME_SIZE]; /* best match so far, or empty */
    struct published_name record;
    int64_t modification_time;
};

static int make_directory_error(int error_class, const char *action)
{
    return error_new(error_class, "cannot %s the directory of published names, %s: %s", action,
                     name_directory_get_path(), strerror(errno));
}

/* Among several matches, prefers this job's, and then the newest. Removes `file` if its publisher
 * has exited. */
static void update_best_match(const char *file, void *argument)
{
    struct name_search *search = argument;
    char owner[TOKEN_LENGTH + 1], suffix[FILE_NAME_SIZE];
    snprintf(owner, sizeof owner, "%.*s", TOKEN_LENGTH, file);
    if (!name_directory_is_locked(owner)) {
        name_directory_remove(file);
        return;
    }
    snprintf(suffix, sizeof suffix, ".%016" PRIx64, hash_string(search->service));
    size_t size;
    int64_t modification_time;
    struct published_name *record = strcmp(file + strlen(owner), suffix)
                                        ? NULL
                                        : name_directory_read(file, &size, &modification_time);
    if (record && size >= sizeof *record && !strcmp((char *)(record + 1), search->service) &&
        !record->port[sizeof record->port - 1] &&
        (!search->port || !strcmp(record->port, search->port))) {
        int job_preference = (record->job == job.id) - (search->record.job == job.id);
        if (!*search->file || job_preference > 0 ||
            (job_preference == 0 && modification_time > search->modification_time)) {
            snprintf(search->file, sizeof search->file, "%s", file);
            search->record = *record;
            search->modification_time = modification_time;
        }
    }
    free(record);
}

static int search_directory(struct name_search *search, int error_class)
{
    return name_directory_list(update_best_match, search)
               ? MPI_SUCCESS
               : make_directory_error(error_class, "read");
}

static int publish_name(const char *service, const char *port)
{
    struct name_search search = {.service = service};
    TRY(search_directory(&search, MPI_ERR_SERVICE));
    if (*search.file && search.record.job == job.id)
        return error_new(MPI_ERR_SERVICE, "this job has already published \"%.64s\"", service);
    if (token_lock_file < 0) {
        uint64_t number;
        random_fill(&number, sizeof number);
        snprintf(token, sizeof token, "%016" PRIx64, number);
        token_lock_file = name_directory_lock(token);
    }
    char file[FILE_NAME_SIZE];
    snprintf(file, sizeof file, "%s.%016" PRIx64, token, hash_string(service));
    size_t size = sizeof(struct published_name) + strlen(service);
    struct published_name *record = allocate(1, size + 1);
    record->job = job.id;
    memcpy(record->port, port, strlen(port) + 1);
    memcpy(record + 1, service, strlen(service) + 1);
    bool is_written = token_lock_file >= 0 && name_directory_write(file, record, size);
    int error = is_written ? MPI_SUCCESS : make_directory_error(MPI_ERR_SERVICE, "write in");
    free(record);
    return error;
}

int name_service_publish(const char *service, const char *port)
{
    if (strlen(port) >= MPI_MAX_PORT_NAME)
        return error_new(MPI_ERR_PORT, "port_name has %d characters, expected fewer than %d",
                         (int)strlen(port), MPI_MAX_PORT_NAME);
    lock_acquire(&lock);
    int error = publish_name(service, port);
    lock_release(&lock);
    return error;
}

int name_service_lookup(const char *service, char *port)
{
    struct name_search search = {.service = service};
    TRY(search_directory(&search, MPI_ERR_NAME));
    if (!*search.file)
        return error_new(MPI_ERR_NAME, "no running job of this user has published \"%.64s\"",
                         service);
    memcpy(port, search.record.port, strlen(search.record.port) + 1);
    return MPI_SUCCESS;
}

int name_service_unpublish(const char *service, const char *port)
{
    struct name_search search = {.service = service, .port = port};
    TRY(search_directory(&search, MPI_ERR_SERVICE));
    if (!*search.file)
        return error_new(MPI_ERR_SERVICE,
                         "service_name \"%.64s\" is not published with this port_name", service);
    name_directory_remove(search.file);
    return MPI_SUCCESS;
}

static void remove_if_owned(const char *file, void *unused)
{
    (void)unused;
    if (!strncmp(file, token, TOKEN_LENGTH))
        name_directory_remove(file);
}

void name_service_finalize(void)
{
    if (token_lock_file < 0)
        return;
    name_directory_list(remove_if_owned, NULL);
    name_directory_unlock(token_lock_file);
    token_lock_file = -1;
}
