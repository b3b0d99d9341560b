/* The info hints of a file. */
#include "io/two_phase/two_phase.h"

#include "core/cvar.h"
#include "core/info.h"
#include "core/memory_kinds.h"

#include <stdlib.h>

enum {
    MIN_BLOCK_BYTES = 64,
    DEFAULT_BLOCK_BYTES = MiB, /* the stripe size of most parallel file systems */
    MAX_BLOCK_BYTES = 16 * MiB,
    DEFAULT_PERMISSIONS = 0666,
    ALL_PERMISSIONS = 07777
};

int file_hints_get_permissions(struct info *info)
{
    char value[MPI_MAX_INFO_VAL + 1], *end = NULL;
    if (!info_lookup(info, "file_perm", value))
        return DEFAULT_PERMISSIONS;
    long permissions = strtol(value, &end, 8);
    bool is_valid = end != value && !*end && permissions >= 0 && permissions <= ALL_PERMISSIONS;
    return is_valid ? (int)permissions : DEFAULT_PERMISSIONS;
}

void file_hints_init(struct file *file, struct info *info)
{
    file->hints[HINT_BUFFERING] = true;
    file->hints[HINT_BLOCK_SIZE] = DEFAULT_BLOCK_BYTES;
    file->hints[HINT_AGGREGATORS] =
        min64(file->comm->size, (int64_t)CVAR_VALUE(io_host_aggregators) * file->host_count);
    file->open_info = info ? info_copy(info) : NULL;
}

static void update_hint(int64_t *hint, struct info *info, const char *key, int minimum, int maximum)
{
    int64_t requested = info_get_int64(info, key, *hint);
    if (requested > 0)
        *hint = min64(max64(requested, minimum), maximum);
}

void file_hints_propose(const struct file *file, struct info *info, int64_t *hints)
{
    memcpy(hints, file->hints, sizeof file->hints);
    hints[HINT_BUFFERING] = info_get_bool(info, "collective_buffering", hints[HINT_BUFFERING]);
    update_hint(&hints[HINT_BLOCK_SIZE], info, "cb_buffer_size", MIN_BLOCK_BYTES, MAX_BLOCK_BYTES);
    update_hint(&hints[HINT_AGGREGATORS], info, "cb_nodes", 1, file->comm->size);
}

void file_hints_apply(struct file *file, const int64_t *hints)
{
    if (memcmp(file->hints, hints, sizeof file->hints) == 0)
        return;
    memcpy(file->hints, hints, sizeof file->hints);
    two_phase_free(file->two_phase);
    file->two_phase = NULL;
}

int file_set_info(struct file *file, struct info *info)
{
    struct error_allreduce_args args = {0};
    file_wait_for_accesses(file);
    file_hints_propose(file, info, args.max_values);
    TRY(error_allreduce_run(file->comm, &args));
    file_hints_apply(file, args.max_values);
    return MPI_SUCCESS;
}

int file_fail_set_info(struct file *file, int error)
{
    file_wait_for_accesses(file);
    return error_allreduce_code(file->comm, error);
}

int file_get_info(struct file *file, struct info **info_used)
{
    int permissions = file_hints_get_permissions(file->open_info);
    *info_used = info_new();
    if (file->name[0] && strlen(file->name) < MPI_MAX_INFO_VAL)
        info_set_format(*info_used, "filename", "%s", file->name);
    if (permissions != DEFAULT_PERMISSIONS)
        info_set_format(*info_used, "file_perm", "%04o", permissions);
    info_set_format(*info_used, "collective_buffering", "%s",
                    file->hints[HINT_BUFFERING] ? "true" : "false");
    info_set_format(*info_used, "cb_buffer_size", "%d", (int)file->hints[HINT_BLOCK_SIZE]);
    info_set_format(*info_used, "cb_nodes", "%d", (int)file->hints[HINT_AGGREGATORS]);
    memory_kinds_fill_info(*info_used, file->errhandler_owner.session, file->open_info);
    return MPI_SUCCESS;
}
