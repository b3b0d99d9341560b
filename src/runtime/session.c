#include "core/errhandler.h"
#include "core/memory_kinds.h"
#include "core/name.h"
#include "io/api.h"
#include "rma/api.h"
#include "runtime/api.h"

static int read_thread_level(struct info *hints, int *level)
{
    char requested[MPI_MAX_INFO_VAL + 1];
    *level = MPI_THREAD_MULTIPLE;
    if (!info_lookup(hints, "thread_level", requested))
        return MPI_SUCCESS;
    for (size_t i = 0; i < ARRAY_LENGTH(thread_levels); i++) {
        *level = thread_levels[i].value;
        if (info_value_equals(hints, "thread_level", thread_levels[i].name))
            return MPI_SUCCESS;
    }
    return error_new(MPI_ERR_INFO_VALUE,
                     "thread_level is \"%.64s\", expected the name of an MPI_THREAD_ level",
                     requested);
}

int session_init(struct info *hints, struct errhandler *handler, struct session **session)
{
    int level;
    TRY(errhandler_check(handler, OBJECT_SESSION));
    TRY(read_thread_level(hints, &level));
    TRY(runtime_open_session(hints, handler, session));
    (*session)->thread_level = level;
    if (level == MPI_THREAD_MULTIPLE)
        store_relaxed(&wait_has_thread_multiple, true);
    return MPI_SUCCESS;
}

int session_finalize(struct session *session)
{
    if (runtime_is_forked_child())
        return MPI_SUCCESS;
    int error = file_close_session_files(session);
    int windows_error = win_wait_for_session_origins(session);
    error = error ? error : windows_error;
    pt2pt_drain_session(session);
    runtime_close_session(session, "MPI_Session_finalize");
    if (error) /* retains the handler until the error is raised */
        error_redirect(&session->errhandler_owner);
    object_free_handle(session);
    return error;
}

int session_get_info(struct session *session, struct info **info_used)
{
    *info_used = info_new();
    info_set_format(*info_used, "thread_level", "%s", thread_level_get_name(session->thread_level));
    memory_kinds_fill_info(*info_used, session, NULL);
    return MPI_SUCCESS;
}

enum process_set { PSET_WORLD, PSET_SELF, PSET_COUNT };
static const char *const pset_names[PSET_COUNT] = {"mpi://WORLD", "mpi://SELF"};

/* A process set is `*size` consecutive peers from `*first`. Names are case-insensitive, as in
 * URIs. */
static int find_pset(const char *name, int *first, int *size)
{
    bool is_self = string_equals_ignore_case(name, pset_names[PSET_SELF]);
    *first = is_self ? peer_self() : 0;
    *size = is_self ? 1 : job.size;
    if (is_self || string_equals_ignore_case(name, pset_names[PSET_WORLD]))
        return MPI_SUCCESS;
    return error_new(MPI_ERR_ARG, "pset_name is \"%.64s\", expected %s or %s", name,
                     pset_names[PSET_WORLD], pset_names[PSET_SELF]);
}

int session_get_pset_count(int *count)
{
    *count = PSET_COUNT;
    return MPI_SUCCESS;
}

int session_get_pset_name(int index, int *capacity, char *name)
{
    if (index >= PSET_COUNT)
        return error_new(MPI_ERR_ARG, "n is %d, expected less than %d", index, PSET_COUNT);
    TRY(string_check_buffer(name, *capacity));
    string_copy_out(name, capacity, pset_names[index]);
    return MPI_SUCCESS;
}

int session_get_pset_info(const char *name, struct info **info)
{
    int first, size;
    TRY(find_pset(name, &first, &size));
    *info = info_new();
    info_set_format(*info, "mpi_size", "%d", size);
    return MPI_SUCCESS;
}

int session_create_pset_group(struct session *session, const char *name, struct group **group)
{
    int first, size;
    TRY(find_pset(name, &first, &size));
    *group = group_create_from_range(session, size, first, 1);
    return MPI_SUCCESS;
}
