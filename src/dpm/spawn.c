#include "dpm/spawn.h"

#include "bootstrap/mpiexec/spawn_request.h"
#include "coll/coll.h"
#include "comm/comm_internal.h"
#include "core/cvar.h"
#include "core/info.h"
#include "core/name.h"
#include "dpm/socket_rendezvous.h"
#include "progress/engine.h"
#include "progress/wait.h"
#include "pt2pt/message.h"

#include <stdio.h>
#include <stdlib.h>

/* The application may free this intercommunicator. Handles are reused, but contexts are not. */
static struct {
    MPI_Comm handle;
    uint64_t context;
} parent_comm = {.handle = MPI_COMM_NULL};

struct spawn_leader_channel {
    struct leader_channel channel;
    struct spawn_request request;
};

static int exchange_through_mpiexec(struct leader_channel *channel, const struct byte_buffer *out,
                                    struct byte_buffer *in, bool is_last)
{
    struct spawn_request *request = &((struct spawn_leader_channel *)channel)->request;
    spawn_request_send(request, out, is_last);
    for (int sleep_interval_ms = 0;;) {
        bool has_reply;
        TRY(spawn_request_poll(request, in, &has_reply));
        if (has_reply)
            return MPI_SUCCESS;
        rendezvous_poll_and_sleep(&(struct poll_entry){.fd = request->fd}, 1, &sleep_interval_ms);
    }
}

/* Parses the triplet at `*cursor` and returns its largest member up to `max_size`, 0 if there is
 * none, or -1 on a syntax error. */
static int64_t parse_triplet(char **cursor, int max_size)
{
    int64_t fields[] = {0, 0, 1};
    int count = 0;
    do {
        char *start = *cursor + (count > 0);
        fields[count] = max64(INT_MIN, min64(strtoll(start, cursor, 10), INT_MAX));
        if (*cursor == start)
            return -1;
        *cursor += strspn(*cursor, " ");
    } while (++count < 3 && **cursor == ':');
    int64_t first = fields[0], last = count > 1 ? fields[1] : first, step = fields[2];
    if (step == 0 || (last - first) * step < 0)
        return -1;
    if (step < 0)
        first -= (first - last) / -step * -step;
    step = llabs(step);
    int64_t limit = min64(max64(last, fields[0]), max_size);
    return first > limit ? 0 : max64(0, first + (limit - first) / step * step);
}

/* Hosts can always be oversubscribed, so the largest size that "soft" allows is available. */
static int select_soft_size(struct info *info, int max_size, int *size)
{
    char allowed[MPI_MAX_INFO_VAL + 1];
    *size = max_size;
    if (!info_lookup(info, "soft", allowed))
        return MPI_SUCCESS;
    *size = 0;
    for (char *cursor = allowed;; cursor++) {
        int64_t largest = parse_triplet(&cursor, max_size);
        if (largest < 0 || (*cursor && *cursor != ','))
            return error_new(
                MPI_ERR_INFO_VALUE,
                "info key \"soft\" is \"%.64s\", expected a list such as 1,4:8,16:64:16", allowed);
        *size = (int)max64(*size, largest);
        if (!*cursor)
            return MPI_SUCCESS;
    }
}

static void forward_info_as_variable(struct info *info, const char *key, const atomic_int *cvar,
                                     struct app_context *app_context)
{
    char value[MPI_MAX_INFO_VAL + 1];
    if (info_lookup(info, key, value))
        string_list_set_variable_format(&app_context->environment, "%s=%s", cvar_find(cvar)->name,
                                        value);
}

static int build_app_context(struct spawn_app *app, const char *command, char *const *arguments,
                             int max_size, struct info *info)
{
    struct app_context *app_context = &app->app;
    char value[MPI_MAX_INFO_VAL + 1];
    if (!command)
        return error_new(MPI_ERR_ARG, "command is a null pointer");
    string_list_add(&app_context->arguments, command);
    while (arguments && *arguments)
        string_list_add(&app_context->arguments, *arguments++);
    app->hosts = duplicate_string(info_lookup(info, "host", value) ? value : "");
    app_context_set_directory(app_context, info_lookup(info, "wdir", value) ? value : "");
    if (info_lookup(info, "path", value))
        environment_prepend_path(&app_context->environment, value);
    forward_info_as_variable(info, "mpi_initial_errhandler", &cvars.initial_errhandler,
                             app_context);
    forward_info_as_variable(info, "mpi_memory_alloc_kinds", &cvars.memory_kinds, app_context);
    return select_soft_size(info, max_size, &app_context->size);
}

/* The root's parsed arguments. `errcodes` has an error class for each requested process. */
struct spawn_args {
    struct spawn_app *apps;
    int count;
    int *errcodes;
    int process_count;
};

static int parse_spawn_args(struct spawn_args *args, int count, char *const *commands,
                            char **const *arguments, const int *sizes, struct info *const *infos)
{
    int64_t process_count = 0;
    for (int i = 0; i < count; i++) {
        if (sizes[i] < 0 || (process_count += sizes[i]) > MAX_JOB_SIZE)
            return error_new(MPI_ERR_ARG,
                             "maxprocs is %d, expected a total over all commands from 1 to %d",
                             sizes[i], MAX_JOB_SIZE);
    }
    if (process_count == 0 || !commands)
        return error_new(
            MPI_ERR_ARG,
            "no process to spawn: maxprocs is 0 or array_of_commands is a null pointer");
    args->process_count = (int)process_count;
    args->apps = allocate(count, sizeof *args->apps);
    int *errcode = args->errcodes = allocate(process_count, sizeof *errcode), started_count = 0;
    for (int i = 0; i < count; i++) {
        struct spawn_app *app = &args->apps[args->count++];
        TRY(build_app_context(app, commands[i], arguments ? arguments[i] : NULL, sizes[i],
                              infos ? infos[i] : NULL));
        for (int process = 0; process < sizes[i]; process++)
            *errcode++ = process < app->app.size ? MPI_SUCCESS : MPI_ERR_SPAWN;
        started_count += app->app.size;
    }
    return started_count
               ? MPI_SUCCESS
               : error_new(MPI_ERR_SPAWN, "info key \"soft\" allows no count from 1 to maxprocs");
}

_Thread_local int spawn_errcode_count;

static int broadcast_errcodes(struct spawn_args *args, int root, struct comm *comm, bool has_failed,
                              int *errcodes)
{
    TRY(coll_broadcast_bytes(comm, &args->process_count, sizeof args->process_count, root));
    if (!args->errcodes)
        args->errcodes = allocate(args->process_count, sizeof(int));
    TRY(coll_broadcast_bytes(comm, args->errcodes, args->process_count * (int64_t)sizeof(int),
                             root));
    for (int i = 0; errcodes && i < args->process_count; i++)
        errcodes[i] = has_failed ? MPI_ERR_SPAWN : args->errcodes[i];
    spawn_errcode_count = args->process_count;
    return MPI_SUCCESS;
}

int spawn_processes(int count, char *const *commands, char **const *arguments, const int *sizes,
                    struct info *const *infos, int root, struct comm *comm, struct comm **new_comm,
                    int *errcodes)
{
    progress_mark_external_peers();
    TRY(comm_require_intra(comm));
    struct spawn_leader_channel channel = {.channel = {exchange_through_mpiexec}};
    struct spawn_args args = {0};
    bool is_root = comm->rank == root;
    int error =
        is_root ? parse_spawn_args(&args, count, commands, arguments, sizes, infos) : MPI_SUCCESS;
    if (is_root && !error)
        error = spawn_request_start(&channel.request, args.apps, args.count);
    bool has_request = is_root && !error;
    error = intercomm_connect(error, comm, root, &channel.channel, new_comm);
    if (has_request)
        spawn_request_free(&channel.request);
    int broadcast_error = broadcast_errcodes(&args, root, comm, error, errcodes);
    for (int i = 0; i < args.count; i++) {
        app_context_free(&args.apps[i].app);
        free(args.apps[i].hosts);
    }
    free(args.apps);
    free(args.errcodes);
    return error ? error : broadcast_error;
}

int spawn_connect_to_parent(void)
{
    if (!job.is_spawned)
        return MPI_SUCCESS;
    struct spawn_leader_channel channel = {.channel = {exchange_through_mpiexec}};
    struct comm *comm;
    if (job.rank == 0)
        spawn_request_start_child(&channel.request);
    int error = intercomm_connect(MPI_SUCCESS, object_find(&comm_pool, MPI_COMM_WORLD), 0,
                                  &channel.channel, &comm);
    if (job.rank == 0)
        spawn_request_free(&channel.request);
    TRY(error);
    parent_comm.context = comm->context;
    parent_comm.handle = object_publish(comm);
    return name_set(&comm->details->name, "MPI_COMM_PARENT");
}

static struct comm *find_parent_comm(void)
{
    struct comm *comm = object_find(&comm_pool, parent_comm.handle);
    return comm && comm->context == parent_comm.context ? comm : NULL;
}

int spawn_get_parent(MPI_Comm *handle)
{
    *handle = find_parent_comm() ? parent_comm.handle : MPI_COMM_NULL;
    return MPI_SUCCESS;
}

void spawn_free_parent_comm(void)
{
    struct comm *comm = find_parent_comm();
    if (!comm)
        return;
    bsend_buffer_drop(&comm->bsend_buffer);
    store_relaxed(&comm->errhandler_owner.object.user_handle_count, 0);
    comm_release(comm);
}
