#include "io/access.h"

#include "coll/coll.h"
#include "core/cvar.h"

#include <stdlib.h>

/* The stages, in order. Each needs the VCI lock held. */
static enum io_progress start_info_allgather(struct file_access *access);
static enum io_progress select_strategy(struct file_access *access);
static enum io_progress acquire_atomic_lock(struct file_access *access);
static enum io_progress transfer_independent(struct file_access *access);
static enum io_progress release_atomic_lock(struct file_access *access);
static enum io_progress transfer_two_phase(struct file_access *access);
static enum io_progress start_completion(struct file_access *access);
static enum io_progress poll_error_allreduce(struct file_access *access);

static enum io_progress set_stage(struct file_access *access,
                                  enum io_progress (*stage)(struct file_access *))
{
    access->stage = stage;
    return PROGRESS_SOME;
}

void file_access_set_start(struct file_access *access, int64_t etype_offset)
{
    struct io_transfer *transfer = &access->transfer;
    if (!transfer->error)
        transfer->error = view_get_position(&transfer->file->view, etype_offset,
                                            transfer->stream.size, &transfer->start);
    access->has_argument_error = transfer->error != MPI_SUCCESS;
}

static enum io_progress start_info_allgather(struct file_access *access)
{
    struct file *file = access->transfer.file;
    if (file->collective_sequencer.current_ticket != access->collective_ticket ||
        (access->flags & ACCESS_SHARED &&
         file->shared_sequencer.current_ticket != access->shared_ticket))
        return PROGRESS_NONE;
    access->rank_infos[file->comm->rank] = (struct collective_access_info){
        access_pattern_describe(&access->transfer, !(access->flags & ACCESS_SHARED)),
        access->etype_count, file->shared_increments, access->has_argument_error,
        !file->disk.is_local};
    int error = coll_start_allgather_bytes(file->comm, MPI_IN_PLACE, sizeof *access->rank_infos,
                                           access->rank_infos, &access->allgather_request);
    io_transfer_record_error(&access->transfer, error);
    return set_stage(access, select_strategy);
}

/* Assigns positions in rank order from the shared pointer, and advances it past all of them. */
static void assign_ordered_position(struct file_access *access)
{
    struct file *file = access->transfer.file;
    uint64_t start = file->shared_base;
    for (int rank = 0; rank < file->comm->size && !access->has_argument_error; rank++) {
        const struct collective_access_info *rank_info = &access->rank_infos[rank];
        start += rank_info->shared_increments +
                 (uint64_t)(rank < file->comm->rank ? rank_info->etype_count : 0);
        file->shared_base += (uint64_t)rank_info->etype_count;
    }
    ticket_sequencer_advance(&file->shared_sequencer);
    if (!access->has_argument_error)
        file_access_set_start(access, (int64_t)start);
}

static enum io_progress select_strategy(struct file_access *access)
{
    struct file *file = access->transfer.file;
    if (!io_try_reap_request(&access->allgather_request, &access->transfer.error))
        return PROGRESS_NONE;
    struct access_pattern pattern = {0};
    for (int rank = 0; rank < file->comm->size; rank++) {
        access_pattern_add(&pattern, &access->rank_infos[rank].pattern);
        pattern.is_remote |= access->rank_infos[rank].is_remote;
        access->has_argument_error |= access->rank_infos[rank].has_argument_error;
    }
    bool has_argument_error = access->has_argument_error;
    if (access->flags & ACCESS_SHARED)
        assign_ordered_position(access);
    /* An argument error restores every rank's pointer, unless a later call has advanced it. */
    if (has_argument_error && access->pointer_after &&
        file->individual_pointer == access->pointer_after)
        file->individual_pointer -= access->etype_count;
    if (has_argument_error)
        return set_stage(access, start_completion);
    if (!access_pattern_favors_two_phase(file, &pattern))
        return set_stage(access, acquire_atomic_lock);
    two_phase_start(&access->transfer, &pattern);
    access->is_two_phase_write = access->flags & ACCESS_WRITE;
    return set_stage(access, transfer_two_phase);
}

static enum io_progress acquire_atomic_lock(struct file_access *access)
{
    struct file *file = access->transfer.file;
    if (file->is_atomic && !io_transfer_is_complete(&access->transfer)) {
        if (!root_window_try_lock(file->root_window, access, &access->transfer.error))
            return PROGRESS_NONE;
        access->is_locked = true;
    }
    return set_stage(access, transfer_independent);
}

static enum io_progress transfer_independent(struct file_access *access)
{
    struct lock *lock = &access->request->vci->lock;
    if (!io_transfer_is_complete(&access->transfer)) {
        int depth = lock_suspend(lock);
        io_transfer_progress(&access->transfer);
        lock_resume(lock, depth);
    }
    return set_stage(access, io_transfer_is_complete(&access->transfer) ? release_atomic_lock
                                                                        : transfer_independent);
}

static enum io_progress release_atomic_lock(struct file_access *access)
{
    if (access->is_locked && !root_window_try_unlock(access->transfer.file->root_window))
        return PROGRESS_NONE;
    return set_stage(access, start_completion);
}

static enum io_progress transfer_two_phase(struct file_access *access)
{
    enum io_progress progress = two_phase_progress(access->transfer.file->two_phase);
    return progress == PROGRESS_DONE ? set_stage(access, start_completion) : progress;
}

static void finish_transfer(struct file_access *access)
{
    struct lock *lock = &access->request->vci->lock;
    int depth = lock_suspend(lock);
    access->request->transferred_bytes = io_transfer_finish(&access->transfer);
    lock_resume(lock, depth);
}

/* The byte count of a two-phase write is known only after the error allreduce. */
static enum io_progress start_completion(struct file_access *access)
{
    struct file *file = access->transfer.file;
    if (!access->is_two_phase_write)
        finish_transfer(access);
    if (!(access->flags & ACCESS_COLLECTIVE))
        return PROGRESS_DONE;
    struct error_allreduce_args args = {access->transfer.error,
                                        .max_values = {-access->transfer.failed_offset}};
    error_allreduce_start(&access->error_allreduce, file->comm, args);
    return set_stage(access, poll_error_allreduce);
}

static enum io_progress poll_error_allreduce(struct file_access *access)
{
    struct io_transfer *transfer = &access->transfer;
    if (!error_allreduce_poll(&access->error_allreduce))
        return PROGRESS_NONE;
    transfer->error = access->error_allreduce.args.error;
    if (access->is_two_phase_write) {
        if (transfer->error && transfer->transferred_bytes > 0) {
            int64_t written_position = view_count_bytes_before(
                &transfer->file->view, -access->error_allreduce.args.max_values[0]);
            transfer->transferred_bytes =
                min64(transfer->transferred_bytes, max64(written_position - transfer->start, 0));
        }
        finish_transfer(access);
    }
    ticket_sequencer_advance(&transfer->file->collective_sequencer);
    return PROGRESS_DONE;
}

/* Removes the progress hook of `access` if its queue is full. */
static void enqueue_access(struct file_access *access)
{
    struct file *file = access->transfer.file;
    access->queue =
        access->flags & ACCESS_COLLECTIVE ? &file->collective_queue : &file->independent_queue;
    if (access->queue->active_count < CVAR_VALUE(io_active_accesses)) {
        access->queue->active_count++;
        return;
    }
    progress_hook_remove(access->request->vci, &access->progress_hook);
    list_append(&access->queue->deferred, &access->deferred_node);
}

/* Replaces a completed access of `queue` with the oldest deferred one. */
static void activate_next_access(struct access_queue *queue)
{
    if (list_is_empty(&queue->deferred)) {
        queue->active_count--;
        return;
    }
    struct file_access *next =
        CONTAINER_OF(queue->deferred.next, struct file_access, deferred_node);
    list_remove(&next->deferred_node);
    progress_hook_add(next->request->vci, &next->progress_hook);
}

static void complete_access(struct file_access *access)
{
    struct file *file = access->transfer.file;
    int error = access->transfer.error;
    if (error && access->flags & ACCESS_WRITE && !access->has_argument_error && !file->write_error)
        file->write_error = error_record_create(error);
    file->active_access_count--;
    progress_hook_remove(access->request->vci, &access->progress_hook);
    if (access->queue)
        activate_next_access(access->queue);
    request_complete(access->request, error);
}

static bool is_transferring(const struct file_access *access)
{
    return access->stage == transfer_independent || access->stage == transfer_two_phase;
}

/* Runs stages until one must wait, or has transferred one step and has more. Unless `may_transfer`,
 * stops before taking the lock or transferring data. Returns whether it made progress. */
static bool run_stages(struct file_access *access, bool may_transfer)
{
    for (bool made_progress = false;; made_progress = true) {
        if (!may_transfer && (access->stage == acquire_atomic_lock || is_transferring(access)))
            return made_progress;
        bool was_transferring = is_transferring(access);
        enum io_progress progress = access->stage(access);
        if (progress == PROGRESS_NONE)
            return made_progress;
        if (progress == PROGRESS_DONE) {
            complete_access(access);
            return true;
        }
        if (was_transferring && is_transferring(access)) {
            wake_waiters(); /* a waiter that skipped the running hook may be asleep */
            return true;
        }
    }
}

static bool poll_access(struct progress_hook *hook)
{
    return run_stages(CONTAINER_OF(hook, struct file_access, progress_hook), true);
}

static int get_awaited_peer(const struct request *request)
{
    const struct file_access *access = request->owner;
    if (access->stage == transfer_two_phase)
        return two_phase_get_awaited_peer(access->transfer.file->two_phase);
    if (access->stage == select_strategy)
        return io_get_awaited_peer(access->allgather_request);
    if (access->stage == poll_error_allreduce)
        return io_get_awaited_peer(access->error_allreduce.pending);
    return root_window_get_awaited_peer(access->transfer.file->root_window);
}

/* A started access cannot be cancelled, which the standard allows. */
static int cancel_request(struct request *request)
{
    (void)request;
    return MPI_SUCCESS;
}

static void destroy_request(struct request *request)
{
    object_release(((struct file_access *)request->owner)->transfer.file);
    free(request->owner);
}

static const struct request_ops access_request_ops = {
    .cancel = cancel_request, .destroy = destroy_request, .get_awaited_peer = get_awaited_peer};

struct request *file_access_start(struct file_access *access, bool is_blocking)
{
    struct file *file = object_retain(access->transfer.file);
    bool is_small = access->transfer.stream.size <= CVAR_VALUE(io_immediate_bytes);
    struct request *request = access->request = request_new(file->comm, &access_request_ops);
    request->owner = access;
    request->errhandler_owner = &file->errhandler_owner;
    access->stage = acquire_atomic_lock;
    if (access->flags & ACCESS_COLLECTIVE) {
        access->collective_ticket = file->collective_sequencer.next_ticket++;
        access->stage = start_info_allgather;
        if (access->flags & ACCESS_SHARED)
            access->shared_ticket = file->shared_sequencer.next_ticket++;
    }
    file->active_access_count++;
    access->progress_hook.poll = poll_access;
    progress_hook_add(request->vci, &access->progress_hook);
    access->progress_hook.is_running = true;
    run_stages(access, is_blocking || (is_small && !file->is_atomic));
    access->progress_hook.is_running = false;
    if (request_is_complete(request))
        return request;
    if (!is_blocking)
        enqueue_access(access);
    wake_waiters(); /* a sleeping waiter may have to progress it */
    return request;
}
