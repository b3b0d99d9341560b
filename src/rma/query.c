/* Window queries: shared memory, info hints and predefined attributes. */
#include "core/attribute.h"
#include "core/memory_kinds.h"
#include "rma/api.h"

int win_shared_query(struct win *win, int rank, MPI_Aint *size, int64_t *displacement_unit,
                     void *base)
{
    if (win->flavor == MPI_WIN_FLAVOR_DYNAMIC)
        return error_new(MPI_ERR_RMA_FLAVOR, "win is dynamic, so it has no base address");
    if (rank == MPI_PROC_NULL) {
        rank = win->comm->rank;
        for (int i = win->local_count - 1; i >= 0; i--)
            if (win->targets[win->local_ranks[i]].size > 0)
                rank = win->local_ranks[i];
    }
    TRY(win_check_rank(win, rank));
    const struct rma_target *target = &win->targets[rank];
    *size = target->path == PATH_DIRECT ? target->size : 0;
    *displacement_unit = target->displacement_unit;
    *(void **)base = target->path == PATH_DIRECT ? target->base : NULL;
    return MPI_SUCCESS;
}

static struct info *get_hints(struct win *win)
{
    vci_lock(win->vci);
    if (!win->hints)
        win->hints = info_new();
    vci_unlock(win->vci);
    return win->hints;
}

int win_set_info(struct win *win, struct info *info)
{
    info_merge(get_hints(win), info);
    return MPI_SUCCESS;
}

/* The hints are assertions that this implementation does not exploit, so they are only stored. */
int win_get_info(struct win *win, struct info **info_used)
{
    static const struct {
        const char *key, *default_value;
    } known_hints[] = {{"no_locks", "false"},
                       {"accumulate_ordering", "rar,raw,war,waw"},
                       {"accumulate_ops", "same_op_no_op"},
                       {"mpi_accumulate_granularity", "0"},
                       {"same_size", "false"},
                       {"same_disp_unit", "false"}};
    struct info *hints = get_hints(win);
    *info_used = info_new();
    for (size_t i = 0; i < ARRAY_LENGTH(known_hints); i++) {
        char value[MPI_MAX_INFO_VAL + 1];
        info_set_format(
            *info_used, known_hints[i].key, "%s",
            info_lookup(hints, known_hints[i].key, value) ? value : known_hints[i].default_value);
    }
    if (win->flavor == MPI_WIN_FLAVOR_SHARED)
        info_set_format(*info_used, "alloc_shared_noncontig",
                        win->is_noncontiguous ? "true" : "false");
    memory_kinds_fill_info(*info_used, win->errhandler_owner.session, hints);
    return MPI_SUCCESS;
}

static void set_predefined_integer(struct win *win, int keyval, int value)
{
    attribute_set_readonly(&win->attributes, keyval,
                           (struct attribute_value){ATTRIBUTE_INT, .integer = value});
}

/* Most windows are never queried, so the predefined attributes are created on first use. */
struct attributes **win_get_attributes(struct win *win)
{
    vci_lock(win->vci);
    if (!win->has_predefined_attributes) {
        const struct rma_target *self = win->self;
        attribute_set_readonly(&win->attributes, MPI_WIN_BASE, attribute_from_c(self->base));
        attribute_set_readonly(&win->attributes, MPI_WIN_SIZE,
                               (struct attribute_value){ATTRIBUTE_AINT, .aint = self->size});
        set_predefined_integer(win, MPI_WIN_DISP_UNIT,
                               self->displacement_unit <= INT_MAX ? (int)self->displacement_unit
                                                                  : MPI_UNDEFINED);
        set_predefined_integer(win, MPI_WIN_CREATE_FLAVOR, win->flavor);
        set_predefined_integer(win, MPI_WIN_MODEL, MPI_WIN_UNIFIED);
        win->has_predefined_attributes = true;
    }
    vci_unlock(win->vci);
    return &win->attributes;
}
