/* One shared segment for each generation, so that no MPI program sees a previous one's data. */
#include "os/memory/shm_segment.h"
#include "programs/mpiexec/agent/agent_internal.h"

#include <stdlib.h>

#define for_each_generation(generation, job) \
    list_for_each_entry (struct job_generation, generation, &(job)->generations)

static struct job_generation *create_generation(struct local_job *job, int number)
{
    int shm_fd;
    struct node_state *node_state =
        shm_segment_create_mapped(&shm_fd, node_state_get_size(job->size));
    if (!node_state)
        return NULL;
    struct job_generation *generation = allocate(1, sizeof *generation);
    *generation =
        (struct job_generation){.number = number, .shm_fd = shm_fd, .node_state = node_state};
    for (int i = 0; i < job->size; i++) {
        node_state->ranks[i].rank = job->ranks[i].world_rank;
        if (job->ranks[i].exited_generation_count > number)
            store_relaxed(&node_state->ranks[i].phase, RANK_EXITED);
        else
            generation->live_rank_count++;
    }
    for (int rank = 0; rank < job->spec.size; rank++)
        if (load_relaxed(&job->rank_map[rank].exited_generation_count) > number)
            store_relaxed(&node_state->exit_count, 1);
    list_append(&job->generations, &generation->node);
    return generation;
}

struct job_generation *generation_find(struct local_job *job, int number, bool should_create)
{
    for_each_generation (generation, job)
        if (generation->number == number)
            return generation;
    return should_create ? create_generation(job, number) : NULL;
}

/* A rank that sees `exit_count` increase also sees which rank exited, because both stores are
 * sequentially consistent. */
static void notify_rank_exit(const struct local_job *job, const struct job_generation *generation)
{
    atomic_fetch_add(&generation->node_state->exit_count, 1);
    node_state_ring_doorbells(generation->node_state, job->size);
}

void generation_mark_rank_exited(struct local_rank *rank, int generation_limit)
{
    struct local_job *job = rank->job;
    atomic_store(&job->rank_map[rank->world_rank].exited_generation_count, generation_limit);
    for_each_generation (generation, job) {
        if (generation->number < rank->exited_generation_count ||
            generation->number >= generation_limit)
            continue;
        int phase =
            atomic_exchange(&generation->node_state->ranks[rank->local_rank].phase, RANK_EXITED);
        if (generation->number == rank->generation)
            rank->last_phase =
                phase == RANK_FINALIZED || phase == RANK_UNSTARTED ? phase : RANK_RUNNING;
        notify_rank_exit(job, generation);
        if (--generation->live_rank_count)
            continue;
        list_remove(&generation->node);
        shm_segment_unmap(generation->node_state, node_state_get_size(job->size));
        shm_segment_close(generation->shm_fd);
        free(generation);
    }
    rank->exited_generation_count = generation_limit;
}

void generation_handle_ranks_exited(struct control_frame *frame)
{
    struct local_job *job = agent_find_job(frame->header.job_index);
    if (!job)
        return;
    while (frame->offset < frame->header.size && !frame->is_malformed) {
        int first = control_get_int(frame, 0, job->spec.size - 1);
        int end = first + control_get_int(frame, 0, job->spec.size - first);
        int generation_limit = control_get_int(frame, 0, ALL_GENERATIONS);
        bool has_finalized = control_get_int(frame, 0, 1);
        for (int rank = first; rank < end; rank++) {
            if (load_relaxed(&job->rank_map[rank].exited_generation_count) < generation_limit) {
                atomic_store(&job->rank_map[rank].has_finalized, has_finalized);
                atomic_store(&job->rank_map[rank].exited_generation_count, generation_limit);
            }
        }
    }
    for_each_generation (generation, job)
        notify_rank_exit(job, generation);
}

void generation_handle_fence_complete(struct control_frame *frame)
{
    struct local_job *job = agent_find_job(frame->header.job_index);
    struct job_generation *generation =
        job ? generation_find(job, frame->header.generation, false) : NULL;
    if (!generation)
        return;
    atomic_fetch_add(&generation->node_state->completed_fence_count, 1);
    node_state_ring_doorbells(generation->node_state, job->size);
}
