/* Schedule steps that use point-to-point messages. */
#include "coll/schedule/step.h"
#include "core/cvar.h"
#include "pt2pt/message.h"

#include <stdlib.h>

/* Nonpersistent calls run one at a time, so their messages match in order and the tag can carry the
 * signature. Persistent calls may start in any order, so each has its own tag. */
struct step_context {
    struct comm *comm;
    enum context_offset context_offset;
};

static struct step_context get_step_context(const struct executor *executor,
                                            const struct step *step)
{
    struct comm *comm = executor->comm;
    bool uses_local_comm = comm_is_inter(comm) && step->slot != REMOTE_GROUP;
    enum context_offset default_offset = uses_local_comm            ? CONTEXT_LOCAL_COLL
                                         : executor->is_nonblocking ? CONTEXT_STARTED_COLL
                                                                    : CONTEXT_COLL;
    return (struct step_context){uses_local_comm ? comm->local_comm : comm,
                                 executor->persistent_tag ? CONTEXT_PERSISTENT_COLL
                                                          : default_offset};
}

static struct step_message *get_step_message(const struct executor *executor,
                                             const struct step *step)
{
    return &executor->messages[step - executor->call->schedule->steps];
}

static bool is_in_flight(const struct executor *executor, const struct step *step)
{
    return executor->in_flight_count && get_step_message(executor, step)->request;
}

static void add_message(struct executor *executor, const struct step *step,
                        struct step_message message)
{
    ARRAY_RESERVE(executor->messages, executor->message_capacity,
                  executor->call->schedule->step_count);
    *get_step_message(executor, step) = message;
    executor->in_flight_count++;
}

static void free_message(struct executor *executor, struct step_message *message)
{
    request_free(message->request);
    scratch_free(message->staging_buffer);
    *message = (struct step_message){0};
    executor->in_flight_count--;
    executor->made_progress = true;
}

void executor_reap_messages(struct executor *executor)
{
    const struct step *oldest = executor->call->schedule->steps + executor->oldest_message;
    for (; executor->in_flight_count && oldest < executor->step;
         oldest++, executor->oldest_message++) {
        struct step_message *message = get_step_message(executor, oldest);
        if (!message->request)
            continue;
        if (!request_is_complete(message->request))
            return;
        executor_record_error(executor, message->request->error);
        free_message(executor, message);
    }
}

/* Describes `bytes` at `ref` in `*buffer`. Returns whether a message can use it without a copy. */
static bool make_message_buffer(struct resolved_ref ref, int64_t bytes, struct buffer *buffer)
{
    *buffer =
        (struct buffer){ref.buffer->base + ref.offset, bytes, ref.buffer->layout, ref.buffer->gpu};
    return buffer_is_contiguous(buffer) || ref.offset == 0;
}

void step_send_message(struct executor *executor, const struct step *step, int64_t bytes)
{
    struct step_context context = get_step_context(executor, step);
    int tag = executor->persistent_tag ? executor->persistent_tag : (int)executor->call->signature;
    struct resolved_ref source = resolve_ref(executor, step->source);
    struct buffer buffer;
    bool is_usable = make_message_buffer(source, bytes, &buffer);
    if (is_usable &&
        message_try_send(context.comm, context.context_offset, &buffer, step->peer, tag))
        return;
    executor_reap_messages(executor);
    char *staging_buffer = NULL;
    if (!is_usable || step->is_overwritten) {
        staging_buffer = executor_pack_copy(executor, source, bytes);
        buffer = buffer_from_bytes(staging_buffer, staging_buffer ? bytes : 0);
    }
    struct request *request =
        message_send(context.comm, context.context_offset, &buffer, step->peer, tag, SEND_STANDARD);
    add_message(executor, step, (struct step_message){request, staging_buffer});
}

static void post_receive(struct executor *executor, const struct step *step, int64_t bytes)
{
    struct step_context context = get_step_context(executor, step);
    struct buffer buffer = buffer_from_bytes(NULL, 0);
    char *staging_buffer = NULL;
    if (!executor->error && bytes > 0 &&
        (step->reduce_mode != REDUCE_NONE ||
         !make_message_buffer(resolve_ref(executor, step->destination), bytes, &buffer))) {
        staging_buffer = executor_allocate(executor, bytes);
        buffer = buffer_from_bytes(staging_buffer, staging_buffer ? bytes : 0);
    }
    struct request *request =
        message_receive(context.comm, context.context_offset, &buffer, step->peer,
                        executor->persistent_tag ? executor->persistent_tag : MPI_ANY_TAG);
    add_message(executor, step, (struct step_message){request, staging_buffer});
}

/* Consecutive receives are independent, so they can all be posted at once. */
static void prepost_receives(struct executor *executor, const struct step *step)
{
    const struct step *later = executor->prepost_end > step ? executor->prepost_end : step + 1;
    for (; later < executor->end && later - step < CVAR_VALUE(coll_prepost_count); later++) {
        if (later->kind != STEP_RECEIVE || step_uses_shm(executor, later))
            break;
        int64_t bytes = step_get_bytes(executor, later);
        if (later->reduce_mode != REDUCE_NONE && bytes > CVAR_VALUE(coll_prepost_operand_bytes))
            break;
        if (!step_is_skipped(later, bytes))
            post_receive(executor, later, bytes);
    }
    executor->prepost_end = later;
}

bool step_receive_message(struct executor *executor, const struct step *step, int64_t bytes)
{
    if (!is_in_flight(executor, step))
        post_receive(executor, step, bytes);
    prepost_receives(executor, step);
    struct step_message *message = get_step_message(executor, step);
    struct request *request = message->request;
    if (!request_is_complete(request))
        return false;

    bool is_truncated = request->error && error_get_class(request->error) == MPI_ERR_TRUNCATE;
    uint32_t signature =
        executor->persistent_tag ? executor->call->signature : (uint32_t)request->tag;
    if (request->error && !is_truncated)
        executor_record_error(executor, request->error);
    else if ((signature != executor->call->signature || request->transferred_bytes != bytes ||
              is_truncated) &&
             !mismatch_handle_transfer(executor, step, signature,
                                       request->transferred_bytes + is_truncated))
        return false;
    if (message->staging_buffer)
        step_store_data(executor, executor->call, step, message->staging_buffer, bytes, false);
    free_message(executor, message);
    return true;
}

int step_get_peer(const struct executor *executor, const struct step *step)
{
    return group_get_peer(get_step_context(executor, step).comm->remote_group, step->peer);
}

void executor_destroy_messages(struct executor *executor)
{
    for (int i = 0; executor->in_flight_count; i++)
        if (executor->messages[i].request)
            free_message(executor, &executor->messages[i]);
    free(executor->messages);
}
