/* Window creation: the ranks exchange their memory descriptions and select a path to each target.
 * It usually takes one allgather and no system call. */
#include "coll/coll.h"
#include "coll/error_allreduce.h"
#include "core/cvar.h"
#include "core/info.h"
#include "progress/progress_thread.h"
#include "rma/am/am.h"
#include "util/numeric.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* Allgathered from each rank. */
struct win_rank_info {
    int64_t size, displacement_unit;
    uint64_t address, probe_address; /* `probe_address`: a byte for peers to test CMA on */
    shm_offset_t control_offset;
    shm_offset_t memory_offset; /* of the op queue if the user owns the memory */
    bool has_failed;
    bool can_use_cma;          /* also true if it needs no CMA */
    bool allows_noncontiguous; /* alloc_shared_noncontig */
    bool is_on_gpu;            /* only the owner can access GPU memory */
};

static atomic_bool cma_is_verified;

/* Allocates `bytes` of window memory and records the address and offset in `rank_info`. */
static int allocate_memory(struct win *win, int64_t bytes, struct win_rank_info *rank_info)
{
    int64_t alignment = info_get_int64(win->hints, "mpi_minimum_memory_alignment", 1), padded_bytes;
    if (alignment <= 0 || (alignment & (alignment - 1)))
        return error_new(MPI_ERR_INFO_VALUE,
                         "mpi_minimum_memory_alignment is %" PRId64 ", expected a power of two",
                         alignment);
    if (bytes == 0)
        return MPI_SUCCESS;
    bool overflows =
        add_overflows(bytes, alignment > CACHE_LINE_PAIR ? alignment : 0, &padded_bytes);
    shm_offset_t shm_offset = 0;
    uintptr_t block = overflows ? 0 : (uintptr_t)shm_heap_allocate(padded_bytes, true, &shm_offset);
    if (!block)
        return error_no_memory(bytes,
                               !overflows && errno == EFBIG
                                   ? "the window, which exceeds the file size limit (ulimit -f)"
                                   : "the window");
    win->self->control->memory = (struct shm_heap_block){shm_offset, padded_bytes};
    uint64_t padding = -block & (alignment - 1);
    rank_info->address = block + padding;
    rank_info->memory_offset = shm_offset + padding;
    return MPI_SUCCESS;
}

int win_check_memory(const void *base, int64_t size, bool needs_base)
{
    if (size < 0)
        return error_new(MPI_ERR_SIZE, "size is %" PRId64 ", expected at least 0", size);
    if (needs_base && !base && size > 0)
        return error_new(MPI_ERR_BASE, "base is a null pointer, but size is %" PRId64, size);
    return MPI_SUCCESS;
}

static int init_local_window(struct win *win, void *base, struct win_rank_info *rank_info)
{
    TRY(win_check_memory(base, rank_info->size, win->flavor == MPI_WIN_FLAVOR_CREATE));
    if (rank_info->displacement_unit <= 0)
        return error_new(MPI_ERR_DISP, "disp_unit is %" PRId64 ", expected at least 1",
                         rank_info->displacement_unit);
    if (win->flavor == MPI_WIN_FLAVOR_SHARED && win->local_count < win->size)
        return error_new(MPI_ERR_RMA_SHARED,
                         "comm spans several hosts: split it with MPI_COMM_TYPE_SHARED");

    int64_t control_bytes = win_get_control_bytes(win->size);
    if (!(win->self->control = shm_heap_allocate(control_bytes, true, &win->control_offset)))
        return error_no_memory(control_bytes, "the window's control block");
    rank_info->control_offset = win->control_offset;
    if (win->flavor == MPI_WIN_FLAVOR_ALLOCATE)
        return allocate_memory(win, rank_info->size, rank_info);
    if (win->flavor == MPI_WIN_FLAVOR_SHARED)
        return MPI_SUCCESS;
    rank_info->address = (uintptr_t)base;
    rank_info->is_on_gpu = gpu_may_be_in_use() && rank_info->size > 0 && gpu_find_by_address(base);
    if (win->local_count > 1 && !(win->op_queue = op_queue_acquire(&rank_info->memory_offset)))
        return error_new(MPI_ERR_NO_MEM, "no shared memory for the window's operation queue");
    return MPI_SUCCESS;
}

/* Collective. Fails on every rank if any passes an `error`. */
static int allgather_rank_info(struct comm *comm, int error, struct win_rank_info *rank_infos)
{
    rank_infos[comm->rank].has_failed = error;
    TRY(coll_allgather_bytes(comm, MPI_IN_PLACE, sizeof *rank_infos, rank_infos));
    for (int rank = 0; rank < comm->size; rank++) {
        if (rank_infos[rank].has_failed) {
            int common_error = error_allreduce_code(comm, error);
            return error ? error : common_error;
        }
    }
    return MPI_SUCCESS;
}

/* Allocates a shared window's memory once all sizes are known. Unless every rank allows a
 * noncontiguous layout, the first rank with a nonzero size allocates all of it. */
static int allocate_shared_window(struct win *win, struct comm *parent,
                                  struct win_rank_info *rank_infos)
{
    int first = 0, error = MPI_SUCCESS;
    int64_t total = 0;
    bool is_noncontiguous = true;
    while (first < win->size - 1 && rank_infos[first].size == 0)
        first++;
    for (int rank = 0; rank < win->size; rank++) {
        is_noncontiguous &= rank_infos[rank].allows_noncontiguous;
        if (add_overflows(total, rank_infos[rank].size, &total))
            total = INT64_MAX;
    }
    struct win_rank_info *local_info = &rank_infos[parent->rank];
    if (is_noncontiguous || parent->rank == first)
        error = allocate_memory(win, is_noncontiguous ? local_info->size : total, local_info);
    TRY(allgather_rank_info(parent, error, rank_infos));
    win->is_noncontiguous = is_noncontiguous;
    if (is_noncontiguous || total == 0)
        return MPI_SUCCESS;
    char *next = shm_heap_map(win_get_peer(win, first), rank_infos[first].memory_offset);
    for (int rank = 0; rank < win->size && next; next += rank_infos[rank++].size)
        win->targets[rank].base = next;
    return MPI_SUCCESS;
}

/* False if the target's shared memory cannot be mapped. */
static bool select_path(struct win *win, int rank, const struct win_rank_info *rank_info)
{
    struct rma_target *target = &win->targets[rank];
    int peer = win_get_peer(win, rank);
    target->size = rank_info->size;
    target->displacement_unit = rank_info->displacement_unit;
    if (!target->rank_state) {
        target->base = (char *)(uintptr_t)rank_info->address;
        target->path = PATH_AM;
        return true;
    }
    if (target != win->self && !(target->control = shm_heap_map(peer, rank_info->control_offset)))
        return false;
    target->atomic_lock = &target->control->atomic_lock;
    if (win_is_allocated(win)) {
        if (rank_info->memory_offset &&
            (win->flavor == MPI_WIN_FLAVOR_ALLOCATE || win->is_noncontiguous))
            target->base = target == win->self ? (char *)(uintptr_t)rank_info->address
                                               : shm_heap_map(peer, rank_info->memory_offset);
        return target->base || target->size == 0;
    }
    target->base = (char *)(uintptr_t)rank_info->address;
    if (target == win->self) {
        if (win->op_queue)
            target->atomic_lock = &win->op_queue->apply_lock;
        return true;
    }
    target->path = PATH_OP_QUEUE;
    target->queue_origin.peer = peer;
    target->queue_origin.queue = shm_heap_map(peer, rank_info->memory_offset);
    return target->queue_origin.queue != NULL;
}

/* Tests CMA by reading the probe byte of the next rank on this host. */
static bool probe_cma(const struct win *win, const struct win_rank_info *rank_infos)
{
    int index = 0;
    while (win->local_ranks[index] != win->comm->rank)
        index++;
    int next = win->local_ranks[(index + 1) % win->local_count];
    char byte;
    bool is_readable =
        shm_transport.get(win_get_peer(win, next), rank_infos[next].probe_address, &byte, 1);
    store_relaxed(&cma_is_verified, is_readable);
    return is_readable;
}

/* Selects the paths. A second allgather confirms them if CMA is unverified or the window large. */
static int connect_targets(struct win *win, struct comm *parent, struct win_rank_info *rank_infos)
{
    static const char map_failure[] = "no address space to map the other ranks' window memory";
    bool is_mapped = true, needs_probe = false, is_large = false, needs_am = false;
    for (int rank = 0; rank < win->size; rank++) {
        is_mapped &= select_path(win, rank, &rank_infos[rank]);
        needs_probe |= !rank_infos[rank].can_use_cma;
        is_large |= win_is_allocated(win) &&
                    rank_infos[rank].size >= CVAR_VALUE(rma_large_window_bytes) / win->size;
    }
    if (needs_probe || is_large) {
        rank_infos[parent->rank].can_use_cma = !win->op_queue || probe_cma(win, rank_infos);
        int error = is_mapped ? MPI_SUCCESS : error_new(MPI_ERR_NO_MEM, "%s", map_failure);
        TRY(allgather_rank_info(parent, error, rank_infos));
    } else if (!is_mapped) {
        error_fatal("%s", map_failure);
    }
    for (int i = 0; i < win->local_count; i++)
        needs_am |= !rank_infos[win->local_ranks[i]].can_use_cma ||
                    (rank_infos[win->local_ranks[i]].is_on_gpu && win->op_queue);
    for (int i = 0; i < win->local_count && needs_am; i++)
        if (win->local_ranks[i] != parent->rank)
            win->targets[win->local_ranks[i]].path = PATH_AM;
    if (needs_am || win->local_count < win->size) {
        am_context_create(win);
        progress_thread_start();
    }
    return MPI_SUCCESS;
}

/* The allgathers use `parent`, whose collective state already exists. */
int win_set_up(struct win *win, void *base, int64_t size, int64_t displacement_unit,
               struct comm *parent)
{
    static const char probe_byte;
    struct win_rank_info *rank_infos = allocate(parent->size, sizeof *rank_infos);
    struct win_rank_info *local_info = &rank_infos[parent->rank];
    local_info->size = size;
    local_info->displacement_unit = displacement_unit;
    int error = init_local_window(win, base, local_info);
    local_info->probe_address = (uintptr_t)&probe_byte;
    local_info->can_use_cma = !win->op_queue || (CVAR_VALUE(cma) && load_relaxed(&cma_is_verified));
    local_info->allows_noncontiguous =
        win->hints && info_get_bool(win->hints, "alloc_shared_noncontig", false);
    error = allgather_rank_info(parent, error, rank_infos);
    if (!error && win->flavor == MPI_WIN_FLAVOR_SHARED)
        error = allocate_shared_window(win, parent, rank_infos);
    if (!error)
        error = connect_targets(win, parent, rank_infos);
    free(rank_infos);
    return error;
}
