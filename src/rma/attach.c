/* MPI_Win_attach and MPI_Win_detach. */
#include "rma/api.h"

static int check_dynamic(const struct win *win)
{
    if (win->flavor != MPI_WIN_FLAVOR_DYNAMIC)
        return error_new(MPI_ERR_RMA_FLAVOR, "win was not created with MPI_Win_create_dynamic");
    return MPI_SUCCESS;
}

int win_attach(struct win *win, void *base, int64_t size)
{
    TRY(check_dynamic(win));
    TRY(win_check_memory(base, size, true));
    if (size > 0)
        return region_tree_insert(&win->self->control->regions, (uintptr_t)base, size);
    atomic_fetch_add(&win->empty_attachment_count, 1);
    return MPI_SUCCESS;
}

/* Empty attachments are only counted, since many may have the same address. */
int win_detach(struct win *win, const void *base)
{
    TRY(check_dynamic(win));
    if (region_tree_remove(&win->self->control->regions, (uintptr_t)base) ||
        atomic_fetch_sub(&win->empty_attachment_count, 1) > 0)
        return MPI_SUCCESS;
    atomic_fetch_add(&win->empty_attachment_count, 1);
    return error_new(MPI_ERR_BASE, "no memory is attached at base %p", base);
}
