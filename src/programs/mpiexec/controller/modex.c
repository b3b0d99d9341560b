/* The controller's side of the modex, fences and exit notifications of multi-host jobs. */
#include "programs/mpiexec/controller/controller.h"

#include <stdlib.h>

struct modex_entry {
    int fence_count; /* fences it has entered */
    int version;     /* of its address; 0 before the first */
    struct byte_buffer address;
    int *waiters, waiter_count, waiter_capacity; /* ranks that wait for its next address */
};

/* One per generation that has a live rank. */
struct modex {
    struct list node;
    int generation;
    int live_rank_count; /* ranks that have not left */
    int completed_fence_count;
    int fence_cursor; /* lower ranks have entered the next fence or exited */
    struct modex_entry entries[];
};

#define for_each_modex(entry, job) list_for_each_entry (struct modex, entry, &(job)->modexes)

/* Returns NULL if the sender has left the generation in `header`. */
static struct modex *find_or_create_modex(struct job_state *job,
                                          const struct control_header *header)
{
    if (job->ranks[header->rank].exited_generation_count > header->generation)
        return NULL;
    for_each_modex (modex, job)
        if (modex->generation == header->generation)
            return modex;
    struct modex *modex =
        allocate(1, sizeof *modex + (size_t)job->spec.size * sizeof *modex->entries);
    modex->generation = header->generation;
    for (int rank = 0; rank < job->spec.size; rank++)
        modex->live_rank_count += job->ranks[rank].exited_generation_count <= header->generation;
    list_append(&job->modexes, &modex->node);
    return modex;
}

static void advance_fence(const struct job_state *job, struct modex *modex)
{
    while (modex->entries[modex->fence_cursor].fence_count > modex->completed_fence_count ||
           job->ranks[modex->fence_cursor].exited_generation_count > modex->generation) {
        if (++modex->fence_cursor < job->spec.size)
            continue;
        modex->fence_cursor = 0;
        modex->completed_fence_count++;
        struct control_header address = JOB_ADDRESS(job);
        address.generation = modex->generation;
        tree_send(CONTROL_FRAME(CONTROL_FENCE_COMPLETE, address));
    }
}

void modex_handle_fence(struct job_state *job, struct control_frame *frame)
{
    struct modex *modex = find_or_create_modex(job, &frame->header);
    if (!modex)
        return;
    modex->entries[frame->header.rank].fence_count++;
    advance_fence(job, modex);
}

static void send_modex_reply(const struct job_state *job, const struct modex *modex, int rank,
                             int requester_rank)
{
    const struct modex_entry *entry = &modex->entries[rank];
    struct control_header address = {.host = job->spec.rank_hosts[requester_rank],
                                     .job_index = job->spec.index,
                                     .generation = modex->generation,
                                     .rank = requester_rank};
    struct byte_buffer out = CONTROL_FRAME(CONTROL_MODEX_REPLY, address, rank, entry->version);
    control_put_blob(&out, byte_buffer_front(&entry->address), byte_buffer_size(&entry->address));
    tree_send(out);
}

void modex_handle_put(struct job_state *job, struct control_frame *frame)
{
    struct modex *modex = find_or_create_modex(job, &frame->header);
    if (!modex)
        return;
    struct modex_entry *entry = &modex->entries[frame->header.rank];
    size_t size;
    const void *address = control_get_blob(frame, &size);
    byte_buffer_free(&entry->address);
    byte_buffer_append(&entry->address, address, size);
    entry->version++;
    while (entry->waiter_count)
        send_modex_reply(job, modex, frame->header.rank, entry->waiters[--entry->waiter_count]);
}

void modex_handle_get(struct job_state *job, struct control_frame *frame)
{
    struct modex *modex = find_or_create_modex(job, &frame->header);
    int rank = control_get_int(frame, 0, job->spec.size - 1),
        stale_version = control_get_int(frame, 0, INT_MAX);
    if (!modex)
        return;
    struct modex_entry *entry = &modex->entries[rank];
    if (entry->version > stale_version) {
        send_modex_reply(job, modex, rank, frame->header.rank);
        return;
    }
    ARRAY_RESERVE(entry->waiters, entry->waiter_capacity, entry->waiter_count + 1);
    entry->waiters[entry->waiter_count++] = frame->header.rank;
}

static void free_modex(struct modex *modex, int size)
{
    for (int rank = 0; rank < size; rank++) {
        byte_buffer_free(&modex->entries[rank].address);
        free(modex->entries[rank].waiters);
    }
    list_remove(&modex->node);
    free(modex);
}

/* Batched, because job teardown would otherwise cost a frame for each rank and host. */
static void broadcast_rank_exits(struct timer *timer)
{
    struct job_state *job = CONTAINER_OF(timer, struct job_state, exit_batch_timer);
    struct byte_buffer out = CONTROL_FRAME(CONTROL_RANKS_EXITED, JOB_ADDRESS(job));
    for (int first = 0, end; first < job->spec.size; first = end) {
        int generation_limit = job->ranks[first].exited_generation_count;
        enum rank_phase phase = job->ranks[first].last_phase;
        bool has_unreported_exit = false;
        for (end = first;
             end < job->spec.size && job->ranks[end].exited_generation_count == generation_limit &&
             job->ranks[end].last_phase == phase;
             end++) {
            has_unreported_exit |= job->ranks[end].is_exit_unreported;
            job->ranks[end].is_exit_unreported = false;
        }
        if (has_unreported_exit)
            control_put_int64s(&out, first, end - first, generation_limit, phase == RANK_FINALIZED);
    }
    tree_send(out);
}

void modex_record_rank_exit(struct job_state *job, int rank, int exited_generation_count)
{
    struct rank_status *rank_status = &job->ranks[rank];
    int previous_count = rank_status->exited_generation_count;
    if (!job->spans_hosts || exited_generation_count <= previous_count)
        return;
    rank_status->exited_generation_count = exited_generation_count;
    rank_status->is_exit_unreported = true;
    job->exit_batch_timer.on_expire = broadcast_rank_exits;
    timer_start(&job->exit_batch_timer, THRESHOLD_NS(exit_batch_ms));
    for_each_modex (modex, job) {
        if (modex->generation < previous_count || modex->generation >= exited_generation_count)
            continue;
        if (--modex->live_rank_count)
            advance_fence(job, modex);
        else
            free_modex(modex, job->spec.size);
    }
}
