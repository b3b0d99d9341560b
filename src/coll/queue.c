#include "coll/queue.h"

#include "coll/schedule/fast_path.h"
#include "core/cvar.h"
#include "progress/poll_budget.h"
#include "progress/wait.h"

#include <stdlib.h>

enum { MAX_PERSISTENT_ID = INT32_MAX / PERSISTENT_TAG_STRIDE };

struct coll_queue_entry {
    struct list node;
    struct coll_call *call;
    struct request *request; /* NULL for a blocking call */
    bool is_complete;
    int error;
};

struct coll_shm_setup {
    struct coll_queue_entry entry;
    struct coll_call call;
    struct buffer buffers[BUFFER_FIRST_BLOCK];
    shm_offset_t shm_offset;
};

static struct coll_queue_entry *get_head_entry(const struct coll_queue *queue)
{
    return CONTAINER_OF(queue->entries.next, struct coll_queue_entry, node);
}

static COLD void start_shm_setup(struct coll_queue *queue)
{
    const struct node_map *node_map = queue->node_map;
    struct coll_shm_setup *setup = queue->shm_setup = allocate(1, sizeof *setup);
    if (node_map_get_local_index(node_map, node_map->rank) == 0)
        setup->shm_offset = coll_shm_create(node_map->local_size);
    struct schedule_key key = {.kind = COLL_HOST_BROADCAST, .bytes = sizeof setup->shm_offset};
    setup->buffers[BUFFER_RECEIVE] =
        buffer_from_bytes(&setup->shm_offset, sizeof setup->shm_offset);
    setup->call =
        (struct coll_call){.schedule = schedule_build(&key, node_map),
                           .buffers = setup->buffers,
                           .sequence_number = get_head_entry(queue)->call->sequence_number};
    setup->call.signature = signature_make(setup->call.schedule, NULL, 0);
    setup->entry.call = &setup->call;
    list_append(queue->entries.next, &setup->entry.node);
    /* If no segment is available now, retry with exponential backoff. */
    queue->shm_setup_threshold = 2 * queue->iteration_count;
}

static void free_shm_setup(struct coll_queue *queue)
{
    if (queue->shm_setup)
        schedule_release(queue->shm_setup->call.schedule);
    free(queue->shm_setup);
    queue->shm_setup = NULL;
}

static COLD void finish_shm_setup(struct coll_queue *queue)
{
    struct executor *executor = &queue->executor;
    if (queue->shm_setup->shm_offset && !executor->error)
        executor->shm =
            coll_shm_attach(queue->shm_setup->shm_offset, executor->comm, queue->node_map);
    list_remove(&queue->shm_setup->entry.node);
    free_shm_setup(queue);
    executor_start(executor, get_head_entry(queue)->call);
}

ALWAYS_INLINE void start_head_entry(struct coll_queue *queue)
{
    if (unlikely(!queue->executor.shm) && queue->node_map->local_size > 1) {
        queue->iteration_count += get_head_entry(queue)->call->schedule->iteration_count;
        if (queue->iteration_count >= queue->shm_setup_threshold && !queue->executor.is_aborted)
            start_shm_setup(queue);
    }
    executor_start(&queue->executor, get_head_entry(queue)->call);
    queue->head_is_started = true;
}

static void remove_progress_hook(struct coll_queue *queue)
{
    if (queue->has_progress_hook)
        progress_hook_remove(queue->executor.comm->vci, &queue->progress_hook);
    queue->has_progress_hook = false;
}

/* Advances the head entry and returns whether it made progress. If that completes a request, the
 * queue may have been freed on return. */
ALWAYS_INLINE bool progress_queue(struct coll_queue *queue)
{
    if (unlikely(queue->is_executing))
        return false;
    if (!queue->head_is_started)
        start_head_entry(queue);
    struct executor *executor = &queue->executor;
    executor->made_progress = false;
    queue->is_executing = true;
    bool is_complete;
    while ((is_complete = executor_progress(executor)) && unlikely(queue->shm_setup))
        finish_shm_setup(queue);
    queue->is_executing = false;
    if (!is_complete)
        return executor->made_progress;

    struct coll_queue_entry *entry = get_head_entry(queue);
    list_remove(&entry->node);
    queue->head_is_started = false;
    entry->is_complete = true;
    entry->error = executor->error;
    if (unlikely(queue->has_progress_hook)) {
        wake_waiters();
        if (list_is_empty(&queue->entries))
            remove_progress_hook(queue);
    }
    if (entry->request)
        request_complete(entry->request, entry->error);
    return true;
}

static bool poll_progress_hook(struct progress_hook *hook)
{
    return progress_queue(CONTAINER_OF(hook, struct coll_queue, progress_hook));
}

static void coll_queue_init(struct coll_queue *queue, struct comm *comm,
                            const struct node_map *node_map, int persistent_tag)
{
    *queue =
        (struct coll_queue){.executor = {.comm = comm, .persistent_tag = persistent_tag},
                            .node_map = node_map,
                            .spin_count = job.is_oversubscribed ? 0 : CVAR_VALUE(coll_spin_count),
                            .shm_setup_threshold = CVAR_VALUE(coll_shm_setup_iterations),
                            .progress_hook.poll = poll_progress_hook};
    list_init(&queue->entries);
}

/* Also used on a queue with a call that the application never completed. */
static void coll_queue_destroy(struct coll_queue *queue)
{
    remove_progress_hook(queue);
    struct executor *executor = &queue->executor;
    if (executor->shm && !executor->is_aborted && !comm_is_inter(executor->comm))
        coll_shm_compare_history(executor->shm, &queue->history);
    executor_destroy(executor);
    free_shm_setup(queue);
    list_init(&queue->entries);
    queue->head_is_started = false;
}

static int coll_queue_get_awaited_peer(const struct coll_queue *queue)
{
    return queue->head_is_started && !queue->is_executing
               ? executor_get_awaited_peer(&queue->executor)
               : NO_PEER;
}

/* Assigns the sequence number and signature, and tries the fast path. Returns the number of steps
 * that it executed. */
ALWAYS_INLINE int begin_call(struct coll_queue *queue, struct coll_call *call, int spin_count)
{
    call->sequence_number = queue->history.count;
    coll_history_add(&queue->history, &call->schedule->key);
    call->signature = signature_make(call->schedule, call->reduction.op, call->sequence_number);
    bool uses_fast_path =
        list_is_empty(&queue->entries) && fast_path_is_usable(&queue->executor, call);
    return uses_fast_path ? fast_path_execute(&queue->executor, call, spin_count) : 0;
}

ALWAYS_INLINE bool is_completed_by_fast_path(const struct coll_call *call, int executed_steps)
{
    return executed_steps > 0 && executed_steps == call->schedule->step_count;
}

ALWAYS_INLINE void enqueue_entry(struct coll_queue *queue, struct coll_queue_entry *entry,
                                 int executed_steps)
{
    entry->is_complete = false;
    list_append(&queue->entries, &entry->node);
    if (executed_steps) {
        start_head_entry(queue);
        queue->executor.step += executed_steps;
    }
}

struct coll_wait {
    struct wait_condition wait;
    struct coll_queue *queue;
    struct coll_queue_entry entry;
};

static bool coll_wait_is_complete(struct wait_condition *wait)
{
    struct coll_wait *waiter = CONTAINER_OF(wait, struct coll_wait, wait);
    if (!waiter->entry.is_complete)
        wait->made_progress |= progress_queue(waiter->queue);
    return waiter->entry.is_complete;
}

static int coll_wait_get_awaited_peer(struct wait_condition *wait)
{
    return coll_queue_get_awaited_peer(CONTAINER_OF(wait, struct coll_wait, wait)->queue);
}

static NOINLINE int enqueue_and_wait(struct coll_queue *queue, struct coll_call *call,
                                     int executed_steps, int spin_count)
{
    struct coll_wait waiter = {.wait = {.is_complete = coll_wait_is_complete,
                                        .get_awaited_peer = coll_wait_get_awaited_peer},
                               .queue = queue,
                               .entry = {.call = call}};
    call->schedule->reference_count++;
    enqueue_entry(queue, &waiter.entry, executed_steps);
    queue->executor.spin_count = spin_count;
    progress_queue(queue);
    queue->executor.spin_count = 0;
    if (!waiter.entry.is_complete)
        wait_until(queue->executor.comm->vci, &waiter.wait);
    schedule_release(call->schedule);
    return waiter.entry.error;
}

ALWAYS_INLINE int run_blocking(struct coll_queue *queue, struct coll_call *call)
{
    int spin_count = queue->spin_count, executed_steps = begin_call(queue, call, spin_count);
    return is_completed_by_fast_path(call, executed_steps)
               ? MPI_SUCCESS
               : enqueue_and_wait(queue, call, executed_steps, executed_steps ? 0 : spin_count);
}

/* Owned by a request: a copy of the call, with references to its schedule, datatypes and
 * operation. */
struct coll_request_state {
    struct coll_queue_entry entry;
    struct coll_queue *queue;
    struct coll_call call;
    struct buffer buffers[];
};

static struct coll_request_state *create_request_state(const struct coll_call *call,
                                                       struct coll_queue *queue,
                                                       struct request *request)
{
    struct coll_request_state *state =
        reallocate(NULL, 1, sizeof *state + call->buffer_count * sizeof *state->buffers);
    *state = (struct coll_request_state){
        {.call = &state->call, .request = request, .is_complete = true}, queue, *call};
    state->call.buffers = state->buffers;
    for (int buffer_index = BUFFER_SEND; buffer_index < call->buffer_count; buffer_index++) {
        state->buffers[buffer_index] = call->buffers[buffer_index];
        if (call->buffers[buffer_index].layout)
            object_retain(call->buffers[buffer_index].layout);
    }
    object_retain(call->reduction.op);
    object_retain(call->reduction.type);
    call->schedule->reference_count++;
    return state;
}

static void destroy_request(struct request *request)
{
    struct coll_request_state *state = request->owner;
    if (request->is_persistent || !state->entry.is_complete)
        coll_queue_destroy(state->queue);
    if (request->is_persistent)
        free(state->queue);
    for (int buffer_index = BUFFER_SEND; buffer_index < state->call.buffer_count; buffer_index++)
        if (state->buffers[buffer_index].layout)
            object_release(state->buffers[buffer_index].layout);
    object_release(state->call.reduction.op);
    object_release(state->call.reduction.type);
    schedule_release(state->call.schedule);
    free(state);
}

static int start_request(struct request *request)
{
    struct coll_request_state *state = request->owner;
    struct coll_queue *queue = state->queue;
    int executed_steps = begin_call(queue, &state->call, 0);
    if (is_completed_by_fast_path(&state->call, executed_steps)) {
        request_complete(request, MPI_SUCCESS);
        return MPI_SUCCESS;
    }
    enqueue_entry(queue, &state->entry, executed_steps);
    if (!queue->has_progress_hook) {
        queue->has_progress_hook = true;
        progress_hook_add(request->vci, &queue->progress_hook);
    }
    if (!executed_steps)
        progress_queue(queue);
    return MPI_SUCCESS;
}

static int get_request_awaited_peer(const struct request *request)
{
    return coll_queue_get_awaited_peer(((const struct coll_request_state *)request->owner)->queue);
}

static const struct request_ops coll_request_ops = {.start = start_request,
                                                    .destroy = destroy_request,
                                                    .get_awaited_peer = get_request_awaited_peer,
                                                    .forbids_active_free = true};

/* An intercommunicator's local phases share one context, so all of its calls use one queue. */
static struct coll_queue *get_nonblocking_queue(struct comm *comm)
{
    struct coll_state *state = comm->coll_state;
    if (unlikely(!state->nonblocking_queue) && !comm_is_inter(comm)) {
        state->nonblocking_queue = allocate(1, sizeof *state->nonblocking_queue);
        coll_queue_init(state->nonblocking_queue, comm, &state->node_map, 0);
        state->nonblocking_queue->executor.is_nonblocking = true;
    }
    return state->nonblocking_queue ? state->nonblocking_queue : &state->blocking_queue;
}

static struct request *start_nonblocking(struct coll_queue *queue, const struct coll_call *call)
{
    struct request *request = request_new(queue->executor.comm, &coll_request_ops);
    request->owner = create_request_state(call, queue, request);
    start_request(request);
    return request;
}

static struct request *create_persistent_request(struct comm *comm, const struct coll_call *call)
{
    struct coll_state *state = comm->coll_state;
    struct coll_queue *queue = allocate(1, sizeof *queue);
    coll_queue_init(queue, comm, &state->node_map,
                    (int)(state->persistent_count++ % MAX_PERSISTENT_ID + 1) *
                        PERSISTENT_TAG_STRIDE);
    struct request *request = request_new_persistent(comm, &coll_request_ops);
    request->owner = create_request_state(call, queue, request);
    return request;
}

static bool is_on_one_host(const struct group *group)
{
    int last = group_get_peer(group, group->size - 1);
    if (job.host_count == 1 && !group->peers && max64(group->first, last) < job.size)
        return true;
    for (int rank = 0; rank < group->size; rank++)
        if (peer_get_host(group_get_peer(group, rank)) != peer_get_host(last))
            return false;
    return true;
}

static void coll_state_create(struct comm *comm)
{
    struct coll_state *state = comm->coll_state = allocate(1, sizeof *state);
    int *hosts = is_on_one_host(comm->local_group) ? NULL : allocate(comm->size, sizeof *hosts);
    for (int rank = 0; hosts && rank < comm->size; rank++)
        hosts[rank] = peer_get_host(group_get_peer(comm->local_group, rank));
    node_map_init(&state->node_map, comm->size, hosts);
    node_map_set_rank(&state->node_map, comm->rank);
    state->node_map.remote_size = comm_is_inter(comm) ? comm->remote_size : 0;
    coll_queue_init(&state->blocking_queue, comm, &state->node_map, 0);
    coll_providers_attach(&state->providers, &state->node_map);
    free(hosts);
}

struct coll_state *coll_get_state(struct comm *comm)
{
    vci_lock(comm->vci);
    if (!comm->coll_state)
        coll_state_create(comm);
    vci_unlock(comm->vci);
    return comm->coll_state;
}

void coll_state_destroy(struct comm *comm)
{
    struct coll_state *state = comm->coll_state;
    mismatch_check_unmatched(comm, state ? &state->blocking_queue.history : NULL);
    if (!state)
        return;
    coll_providers_detach(&state->providers);
    coll_queue_destroy(&state->blocking_queue);
    if (state->nonblocking_queue)
        coll_queue_destroy(state->nonblocking_queue);
    free(state->nonblocking_queue);
    for (int i = 0; i < SCHEDULE_CACHE_SIZE && state->schedule_cache[i]; i++)
        schedule_release(state->schedule_cache[i]);
    node_map_destroy(&state->node_map);
    free(state);
    comm->coll_state = NULL;
}

bool coll_get_blocked_call(struct comm *comm, struct coll_call_info *call_info)
{
    vci_lock(comm->vci);
    struct coll_queue *queue = comm->coll_state ? &comm->coll_state->blocking_queue : NULL;
    bool is_blocked = queue && !list_is_empty(&queue->entries) && !get_head_entry(queue)->request;
    if (is_blocked) {
        const struct coll_call *call = get_head_entry(queue)->call;
        const struct schedule_key *key = &call->schedule->key;
        bool is_comparable = !comm_is_inter(comm) && key->kind != COLL_HOST_BROADCAST;
        *call_info = (struct coll_call_info){
            .call_id = is_comparable
                           ? hash_mix64(comm->context + hash_mix64(call->sequence_number)) | 1
                           : 0,
            .signature = call->signature,
            .operation = signature_get_operation_name(call->signature),
            .bytes = is_comparable ? key->bytes : 0};
    }
    vci_unlock(comm->vci);
    return is_blocked;
}

void coll_finalize(void)
{
    coll_shm_finalize();
    scratch_cache_trim(0);
}

int coll_get_host_count(struct comm *comm) { return coll_get_state(comm)->node_map.host_count; }

void coll_set_neighbors(struct comm *comm, const struct neighbors *neighbors)
{
    struct node_map *node_map = &coll_get_state(comm)->node_map;
    node_map->neighbors = *neighbors;
    node_map->has_topology = true;
}

ALWAYS_INLINE bool schedule_matches_key(const struct schedule *schedule,
                                        const struct schedule_key *key)
{
    const struct schedule_key *cached_key = &schedule->key;
    if (cached_key->kind != key->kind || cached_key->bytes != key->bytes ||
        cached_key->root != key->root || cached_key->unit_bytes != key->unit_bytes ||
        cached_key->in_place != key->in_place ||
        cached_key->is_noncommutative != key->is_noncommutative)
        return false;
    return !key->sizes ||
           memcmp(cached_key->sizes, key->sizes, schedule->size_count * sizeof *key->sizes) == 0;
}

ALWAYS_INLINE struct schedule *schedule_cache_find(struct coll_state *state,
                                                   const struct schedule_key *key)
{
    struct schedule **cache = state->schedule_cache, *schedule = cache[0];
    /* Move to front: each schedule that does not match shifts back by one entry. */
    for (int i = 1; schedule && !schedule_matches_key(schedule, key); i++) {
        if (i == SCHEDULE_CACHE_SIZE) {
            schedule_release(schedule);
            schedule = NULL;
            break;
        }
        struct schedule *next = cache[i];
        cache[i] = schedule;
        schedule = next;
    }
    return cache[0] = schedule ? schedule : schedule_build(key, &state->node_map);
}

int coll_run(struct comm *comm, const struct schedule_key *key, struct coll_call *call,
             enum coll_form form, struct request **request)
{
    int error = MPI_SUCCESS;
    vci_lock(comm->vci);
    call->schedule = schedule_cache_find(comm->coll_state, key);
    if (form == FORM_BLOCKING)
        error = run_blocking(&comm->coll_state->blocking_queue, call);
    else if (form == FORM_NONBLOCKING)
        *request = start_nonblocking(get_nonblocking_queue(comm), call);
    else
        *request = create_persistent_request(comm, call);
    vci_unlock(comm->vci);
    if (form == FORM_BLOCKING) /* a call that did not wait has not driven progress */
        poll_budget_charge(comm->vci, POLL_COST_MIN, false);
    return error;
}
