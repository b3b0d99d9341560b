/* MPI_Comm_spawn in the controller: places the children, and relays the handshake between parents
 * and children until they can communicate directly. */
#include "core/error.h"
#include "os/process/process.h"
#include "programs/mpiexec/controller/controller.h"

#include <stdlib.h>
#include <string.h>

/* The two sides of a spawn, parents first. When both have sent a payload, the two are swapped. */
struct spawn_handshake {
    struct spawn_side {
        struct control_header origin;
        int64_t request_id;
        bool has_payload, is_last;
        struct byte_buffer payload;
    } sides[2];
};

static int spawn_count;

bool spawn_has_occurred(void) { return spawn_count > 0; }
int spawn_get_parent_job_index(const struct spawn_handshake *handshake)
{
    return handshake->sides[0].origin.job_index;
}

static void send_spawn_reply(const struct spawn_side *side, bool has_failed, const char *bytes,
                             size_t size)
{
    struct byte_buffer out =
        CONTROL_FRAME(CONTROL_SPAWN_REPLY, side->origin, side->request_id, has_failed);
    control_put_blob(&out, bytes, size);
    (is_singleton_client(side->origin.job_index) ? singleton_client_send : tree_send)(out);
}

void spawn_fail_parents(const struct spawn_handshake *handshake, const char *reason)
{
    send_spawn_reply(handshake->sides, true, reason, strlen(reason) + 1);
}

void spawn_free_handshake(struct job_state *children)
{
    for (int i = 0; children->handshake && i < 2; i++)
        byte_buffer_free(&children->handshake->sides[i].payload);
    free(children->handshake);
    children->handshake = NULL;
}

/* Prefers a free slot on `parent_host`, then any free slot, then all slots round-robin. */
static int choose_host(int parent_host, int *free_slots, int *cursor)
{
    int count = options.hosts.count;
    while (*cursor < count && free_slots[*cursor] <= 0)
        ++*cursor;
    int host = free_slots[parent_host] > 0 ? parent_host
               : *cursor < count           ? *cursor
                                           : slots_assign_next(options.slots);
    free_slots[host]--;
    return host;
}

static int place_ranks(struct job_spec *spec, int size, const char *list, int parent_host)
{
    struct host_table *hosts = &options.hosts;
    struct slot_list listed_slots = {0};
    int error = *list ? slots_parse_list(&listed_slots, hosts, list) : MPI_SUCCESS, cursor = 0;
    int *free_slots = allocate((size_t)hosts->count, sizeof *free_slots);
    const struct slot_list *all_slots = options.slots;
    for (int i = 0; i < all_slots->count; i++)
        free_slots[all_slots->runs[i].host] += all_slots->runs[i].count;
    for (int host = 0; host < hosts->count; host++) {
        free_slots[host] -= hosts->entries[host].running_count;
        hosts->entries[host].is_local |= spec->has_simulated_hosts;
    }
    for (int rank = 0; rank < spec->size; rank++)
        free_slots[spec->rank_hosts[rank]]--;
    spec->rank_hosts = reallocate(spec->rank_hosts, (size_t)spec->size + size, sizeof(int));
    for (int remaining = size; remaining && !error; remaining--)
        spec->rank_hosts[spec->size++] = *list ? slots_assign_next(&listed_slots)
                                               : choose_host(parent_host, free_slots, &cursor);
    free(free_slots);
    free(listed_slots.runs);
    return error;
}

static int decode_spawn_request(struct control_frame *frame, struct job_spec *spec)
{
    const struct job_spec *initial_spec = &options.spec;
    *spec = (struct job_spec){.index = ++spawn_count,
                              .root_job_id = initial_spec->root_job_id,
                              .binding = {.kind = BIND_NONE, .width = 1},
                              .stdin_rank = NO_RANK,
                              .is_stdout_terminal = initial_spec->is_stdout_terminal,
                              .has_simulated_hosts = initial_spec->has_simulated_hosts};
    random_fill(&spec->id, sizeof spec->id);
    random_fill(spec->secret, SECRET_SIZE);
    struct string_list environment = control_get_string_list(frame);
    environment_inherit(&spec->environment, environment.items);
    string_list_free(&environment);
    int count = control_get_int(frame, 1, (int)frame->header.size);
    spec->apps = allocate((size_t)count, sizeof *spec->apps);
    while (spec->app_count < count && !frame->is_malformed) {
        struct app_context *app = &spec->apps[spec->app_count++];
        app_context_decode(frame, app, MAX_JOB_SIZE - spec->size);
        TRY(place_ranks(spec, app->size, control_get_string(frame), frame->header.host));
    }
    frame->is_malformed |= !spec->size;
    int64_t running_count = spec->size;
    for_each_job (job)
        running_count += job->running_count;
    spec->universe_size = (int)max64(initial_spec->universe_size, running_count);
    return frame->is_malformed
               ? error_new(MPI_ERR_SPAWN, "mpiexec received a malformed spawn request")
               : MPI_SUCCESS;
}

void spawn_handle_request(struct job_state *job, struct control_frame *frame)
{
    struct spawn_side parents = {.origin = frame->header,
                                 .request_id = control_get_int64(frame, 1, INT64_MAX)};
    job->job_id = (uint64_t)control_get_int64(frame, INT64_MIN, INT64_MAX);
    struct job_spec spec;
    int error = decode_spawn_request(frame, &spec);
    if (error || job->health != JOB_HEALTHY || controller.is_terminating) {
        char message[MPI_MAX_ERROR_STRING] = "the job is terminating";
        if (error)
            error_get_message(error, message);
        send_spawn_reply(&parents, true, message, strlen(message) + 1);
        job_spec_free(&spec);
        return;
    }
    struct job_state *children = job_state_new(&spec);
    children->handshake = allocate(1, sizeof *children->handshake);
    children->handshake->sides[0] = parents;
    job_state_launch(children);
}

static struct job_state *find_children(const struct control_header *parent, int64_t request_id)
{
    for_each_job (job) {
        const struct spawn_side *side = job->handshake ? job->handshake->sides : NULL;
        if (side && side->request_id == request_id && side->origin.job_index == parent->job_index &&
            side->origin.rank == parent->rank)
            return job;
    }
    return NULL;
}

void spawn_handle_exchange(struct job_state *job, struct control_frame *frame)
{
    int64_t request_id = control_get_int64(frame, 0, INT64_MAX);
    struct job_state *children = request_id ? find_children(&frame->header, request_id) : job;
    if (!children || !children->handshake)
        return;
    struct spawn_side *sides = children->handshake->sides, *sender = &sides[request_id == 0];
    size_t size;
    sender->origin = frame->header;
    sender->has_payload = true;
    sender->is_last = control_get_int(frame, 0, 1);
    const void *payload = control_get_blob(frame, &size);
    byte_buffer_append(&sender->payload, payload, size);
    if (!sides[0].has_payload || !sides[1].has_payload)
        return;
    for (int i = 0; i < 2; i++) {
        send_spawn_reply(&sides[1 - i], false, byte_buffer_front(&sides[i].payload),
                         byte_buffer_size(&sides[i].payload));
        byte_buffer_free(&sides[i].payload);
        sides[i].has_payload = false;
    }
    if (sides[0].is_last && sides[1].is_last)
        spawn_free_handshake(children);
}
